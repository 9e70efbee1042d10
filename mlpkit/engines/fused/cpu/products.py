"""Matrix products, a block of registers at a time.

Rows are padded with zeros to whole vectors, and `length` is a padded row's. Between them, `spread_product`
and `dot_product` multiply by a layer's weights or their transpose, whichever way the weights lie.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import TypeVar

from mlpkit.engines.fused.cpu.staging import (
    Count,
    Variable,
    blocks,
    loop,
    pieces,
    strips,
    subroutine,
    vectors,
    when,
)
from mlpkit.engines.fused.cpu.values import REGISTERS, Address, Matrix, Value, now, zeros

# A block's sums fill most registers. A single row takes 8 vectors, to hide the adder's latency.
LONG_SIDE = (4, 3, 2, 1)
SHORT_SIDE = (4, 3, 2, 1) if REGISTERS == 32 else (3, 2, 1)
ONE_ROW = 8, 11  # The usual and the most.
Shapes = Mapping[int, Sequence[int]]  # For each width of a block in vectors, its heights.
BLOCKS: Shapes = dict.fromkeys(SHORT_SIDE, LONG_SIDE) | {2: (6, 4, 2, 1), 1: (8, 4, 2, 1)}
ROWS: Shapes = dict.fromkeys((8, 4, 2, 1), (1,))
DEEPEST = 128  # Rows of weights whose columns in one block stay in the nearest cache.

Cell = TypeVar("Cell", Value, Variable)
# Of a number, a vector, and their row and column in a block.
Term = Callable[[Value, Value, int, int], Value]


def times(a: Value, b: Value, row: int, column: int) -> Value:
    return a * b


def _squared_distance(a: Value, b: Value, row: int, column: int) -> Value:
    """Taking each difference, and not expanding the square, keeps it precise on uncentred data."""
    offset = b - a
    return offset * offset


def cover(
    first: Count, stop: Value, length: Value, shapes: Shapes, band: Count
) -> Iterator[tuple[Count, int, Count, int]]:
    """Blocks over the rows from `first` up to `stop`, a `band` of them at a time: (row, height, column, width)."""
    for top, count in pieces(stop, band, first):
        for j, width in blocks(length, vectors(*shapes), even=True):
            for i, height in blocks(top + count, shapes[width // now.lanes], even=True, first=top):
                yield i, height, j, width


def multiply(
    number: Callable[[Count, int], Value], height: int, b: Matrix, start: Count, width: int, ks: Iterable[Count],
    term: Term = times, onto: list[list[Variable]] | None = None,
) -> list[list[Value]]:  # fmt: skip
    """A block of Σ_k number(k, row) b[k, start : start + width], as rows of vectors. `ks` is a loop."""
    sums = onto or new_block(height, width)
    for k in ks:
        right = [place.load(now.lanes) for place in columns(b[k] + start, width)]
        for row in range(height):
            left = number(k, row)
            for column, vector in enumerate(right):
                sums[row][column].add(term(left, vector, row, column))
    return [[one.get() for one in row] for row in sums]


def terms(stop: Value, height: int, width: int, first: Count = 0) -> Iterator[Count]:
    """For `multiply`: a loop, which is unrolled for the blocks that do most of the work."""
    full = height * width >= 12 * now.lanes
    for at, count in blocks(stop, (4, 1) if full else (1,), first=first):
        yield from (at + n for n in range(count))


def along(a: Matrix, start: Count) -> Callable[[Count, int], Value]:
    """For `multiply`: a[start + row, k]."""
    return lambda k, row: a[start + row][k]


def down(a: Matrix, start: Count) -> Callable[[Count, int], Value]:
    """For `multiply`: a[k, start + row]."""
    return lambda k, row: (a[k] + start)[row]


def new_sum() -> Variable:
    return Variable(-zeros(now.lanes))  # Adding to -0 changes nothing, so the compiler can leave it out.


def new_block(height: int, width: int) -> list[list[Variable]]:
    return [[new_sum() for _ in range(0, width, now.lanes)] for _ in range(height)]


def columns(start: Address, width: int) -> list[Address]:
    return [start + offset for offset in range(0, width, now.lanes)]


def cells(c: Matrix, start: Count, block: list[list[Cell]]) -> Iterator[tuple[Address, Cell]]:
    """Each vector of a block, and its place in the first rows of c."""
    for row, sums in enumerate(block):
        yield from zip(columns(c[row] + start, len(sums) * now.lanes), sums, strict=True)


def prefetch(c: Matrix, height: int, start: Count, width: int, shifts: Sequence[Count]) -> None:
    """Ask for a block of c at each shift, so that it is there when its turn comes."""
    for row, shift in product(range(height), shifts):
        for offset in range(0, width, now.line):
            (c[row] + start + shift + offset).prefetch()


@subroutine
def spread_product(
    c: Matrix, a: Matrix, b: Matrix, rows: Count, length: Value, first: Value, stop: Value, radial: bool
) -> None:
    """c[i, :] = Σ_k a[i, k] b[k, :], or if `radial`, Σ_k (a[i, k] - b[k, :])², for k from `first` up to `stop`."""
    term = _squared_distance if radial else times
    if isinstance(rows, int):
        spread_row(c, a, b, length, lambda: loop(stop, first=first), term)
        return

    for start, count in pieces(stop, DEEPEST, first):
        for i, height, j, width in cover(0, rows, length, BLOCKS, band=rows):
            onto = new_block(height, width)
            with when(start > first):
                for place, earlier in cells(c + i, j, onto):
                    earlier.set(place.load(now.lanes))
            ks = loop(start + count, first=start) if radial else terms(start + count, height, width, start)
            block = multiply(along(a, i), height, b, j, width, ks, term, onto)
            for place, one in cells(c + i, j, block):
                place.store(one)


def spread_row(
    c: Matrix, a: Matrix, b: Matrix, length: Value, ks: Callable[[], Iterable[Count]], term: Term = times
) -> None:
    """The first row of `spread_product`, summed over `ks`."""
    for j, width in strips(length, now.lanes, *ONE_ROW):
        for place, one in cells(c, j, multiply(along(a, 0), 1, b, j, width, ks(), term)):
            place.store(one)


@subroutine
def dot_product(
    c: Matrix, a: Matrix, b: Matrix, rows: Count, count: Value, first: Value, stop: Value
) -> None:
    """c[i, j] = a[i, first:stop] · b[j, first:stop], for j below `count`. It may leave anything in c's padding.

    `first` is where a vector begins, and so is `stop` unless only padding follows it.
    """
    single = isinstance(rows, int)
    for j, width in strips(count, 1, *ONE_ROW) if single else blocks(count, LONG_SIDE):
        rights = [b[j + column] for column in range(width)]
        for i, height in blocks(rows, SHORT_SIDE, even=True):
            lefts = [a[i + row] for row in range(height)]
            sums = [[new_sum() for _ in rights] for _ in lefts]
            for k in loop(stop + (now.lanes - 1), now.lanes, first):
                left = [(place + k).load(now.lanes) for place in lefts]
                for column, place in enumerate(rights):
                    right = (place + k).load(now.lanes)
                    for row in range(height):
                        sums[row][column].add(left[row] * right)
            for row in range(height):
                # Loading a whole vector is slow straight after narrower stores to it.
                store_sums(c[i + row] + j, [one.get() for one in sums[row]], whole=single)


def store_sums(place: Address, parts: list[Value], whole: bool) -> None:
    """Store the sum of each vector's lanes, side by side, and then zeros. If `whole`, at least 8 at a time."""
    width = min(now.lanes, 8) if whole else 128 // now.bits
    for start in range(0, len(parts), width):
        some = parts[start : start + width]
        place[start] = fold_each(some + [zeros(now.lanes)] * (width - len(some)), Value.__add__)


def fold_each(parts: list[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """Lane n combines the lanes of `parts[n]`, of which there is a power of two. Shuffles are cheapest in 128 bits."""
    group = 128 // now.bits
    parts = parts * max(group // len(parts), 1)
    for together in range(1, group // 2 + 1):  # Interleave pairs of vectors, that many lanes at a time.
        lower = [
            start + at + side + lane
            for start in range(0, now.lanes, group)
            for at in range(0, group // 2, together)
            for side in (0, now.lanes)
            for lane in range(together)
        ]
        upper, pairs = [lane + group // 2 for lane in lower], zip(parts[::2], parts[1::2], strict=True)
        parts = [combine(a.pick(lower, b), a.pick(upper, b)) for a, b in pairs]
    parts = [part.fold(combine, group) for part in parts]
    while len(parts) > 1:
        parts = [a.pick(range(2 * a.width), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]
