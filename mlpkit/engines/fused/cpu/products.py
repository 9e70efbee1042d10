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
            heights = shapes[min(listed for listed in shapes if listed * now.lanes >= width)]
            for i, height in blocks(count, heights, even=True):
                yield top + i, height, j, width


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
    for at, count in blocks(stop, (4, 1) if full else (1,)):
        yield from (first + at + n for n in range(count))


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
            for _ in when(start > first):
                for place, earlier in cells(c + i, j, onto):
                    earlier.set(place.load(now.lanes))
            ks = loop(start + count, first=start) if radial else terms(count, height, width, start)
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
    whole_vectors = (max(sums, now.lanes) for sums in ONE_ROW)
    for j, width in strips(count, 1, *whole_vectors) if single else blocks(count, LONG_SIDE):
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
            store_sums([c[i + row] + j for row in range(height)], sums, whole=single)


def store_sums(places: list[Address], sums: list[list[Variable]], whole: bool) -> None:
    """At each place, the sum of each of its vectors' lanes, and then anything.

    Loading a vector is slow straight after narrower stores to it, so one that is wanted soon is stored `whole`.
    """
    width = now.lanes if whole else 128 // now.bits
    groups = [
        (place + at, [one.get() for one in row[at : at + width]])
        for place, row in zip(places, sums, strict=True)
        for at in range(0, len(row), width)
    ]
    for first in range(0, len(groups), now.lanes // width):
        some = groups[first : first + now.lanes // width]
        parts = [part for _, own in some[:-1] for part in (own * width)[:width]] + some[-1][1]
        totals = fold_each(parts, Value.__add__).split(now.lanes // width)
        for (place, _), total in zip(some, totals, strict=False):
            place.store(total)


def fold_each(parts: list[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """Lane n combines the lanes of `parts[n]`. Shuffles are cheapest within 128 bits, so those come first."""
    group, lanes = 128 // now.bits, now.lanes
    for together in (2**n for n in range(lanes.bit_length() - 1)):  # The lanes that move as one.
        if together < group:
            lower = [
                start + side + at + lane
                for start in range(0, lanes, group)
                for at in range(0, group // 2, together)
                for side in (0, lanes)
                for lane in range(together)
            ]
            upper = [lane + group // 2 for lane in lower]
        else:
            lower, upper = ([n for n in range(2 * lanes) if n // group % 2 == odd] for odd in range(2))
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [combine(a.pick(lower, b), a.pick(upper, b)) for a, b in pairs]
    return parts[0]
