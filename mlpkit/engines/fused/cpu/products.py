"""Matrix products, a block of registers at a time, and the optimisers' steps that end them.

Rows are padded with zeros to whole vectors, and `length` is a padded row's. Between them, `spread_product` and
`dot_product` multiply by a layer's weights or their transpose, whichever way the weights lie.
"""

from collections.abc import Callable, Iterator, Sequence

from mlpkit.engines.fused.cpu.functions import rules
from mlpkit.engines.fused.cpu.layout import ADAM, GATHER, GRADIENT, SGD
from mlpkit.engines.fused.cpu.staging import (
    Count,
    Record,
    Variable,
    blocks,
    cases,
    loop,
    subroutine,
    total,
    vectors,
    when,
)
from mlpkit.engines.fused.cpu.values import REGISTERS, Address, Value, now, zeros

# A block's sums fill most registers: 4 rows by 3 or 4 vectors, or one row by 8 to hide the adder's latency.
LONG_SIDE = (4, 3, 2, 1)
SHORT_SIDE = (4, 3, 2, 1) if REGISTERS == 32 else (3, 2, 1)
ONE_ROW = (8, 4, 2, 1)

Term = Callable[[Value, Value, int, int], Value]


def _times(a: Value, b: Value, row: int, column: int) -> Value:
    return a * b


def _squared_distance(a: Value, b: Value, row: int, column: int) -> Value:
    offset = b - a
    return offset * offset


def widths(rows: Count) -> list[int]:
    return vectors(*(ONE_ROW if isinstance(rows, int) else SHORT_SIDE))


def multiply(
    a: Sequence[Address],
    a_step: Count,
    b: Sequence[Address],
    b_step: Count,
    depth: Count,
    term: Term = _times,
) -> list[list[Value]]:
    """For each a and b, the sum over k below `depth` of the number a[k * a_step] times the vector b[k * b_step]."""
    sums = [[Variable(-zeros(now.lanes)) for _ in b] for _ in a]  # Adding to -0 is free: it changes nothing.
    for k in loop(depth):
        right = [(column + k * b_step).load(now.lanes) for column in b]
        for i, row in enumerate(a):
            left = row[k * a_step]
            for j, vector in enumerate(right):
                sums[i][j].add(term(left, vector, i, j))
    return [[one.get() for one in row] for row in sums]


def columns(start: Address, width: int) -> list[Address]:
    return [start + offset for offset in range(0, width, now.lanes)]


def cells(
    places: Sequence[Sequence[Address]], sums: Sequence[Sequence[Value]]
) -> Iterator[tuple[Address, Value]]:
    for row in zip(places, sums, strict=True):
        yield from zip(*row, strict=True)


@subroutine
def spread_product(
    c: Address, c_pitch: Value, a: Address, a_pitch: Value, b: Address, b_pitch: Value,
    rows: Count, length: Value, depth: Value, radial: bool,
) -> None:  # fmt: skip
    """c[i, :] = Σ_k a[i, k] b[k, :], or if `radial`, Σ_k (a[i, k] - b[k, :])².

    Taking each difference, and not expanding the square, keeps distances precise on uncentred data.
    """
    for j, width in blocks(length, widths(rows), even=not isinstance(rows, int)):
        for i, height in blocks(rows, LONG_SIDE, even=True):
            left = [a + (i + row) * a_pitch for row in range(height)]
            sums = multiply(
                left, 1, columns(b + j, width), b_pitch, depth, _squared_distance if radial else _times
            )
            places = [columns(c + (i + row) * c_pitch + j, width) for row in range(height)]
            for place, one in cells(places, sums):
                place.store(one)


@subroutine
def dot_product(
    c: Address, c_pitch: Value, a: Address, a_pitch: Value, b: Address, b_pitch: Value,
    rows: Count, count: Value, length: Value,
) -> None:  # fmt: skip
    """c[i, j] = a[i, :] · b[j, :], for j below `count`. It may leave anything in c's padding."""
    single = isinstance(rows, int)
    for j, width in blocks(count, range(8, 0, -1) if single else LONG_SIDE):
        for i, height in blocks(rows, SHORT_SIDE, even=True):
            ways = 2 if single and width <= 4 else 1  # Too few sums would each wait for their last addition.
            sums = [
                [[Variable(-zeros(now.lanes)) for _ in range(ways)] for _ in range(width)]
                for _ in range(height)
            ]
            lefts = [a + (i + row) * a_pitch for row in range(height)]
            rights = [b + (j + column) * b_pitch for column in range(width)]
            for k, size in blocks(length, vectors(*range(ways, 0, -1))):
                for way, at in enumerate(range(0, size, now.lanes)):
                    left = [(row + k + at).load(now.lanes) for row in lefts]
                    for column, place in enumerate(rights):
                        right = (place + k + at).load(now.lanes)
                        for row in range(height):
                            sums[row][column][way].add(left[row] * right)
            for row in range(height):
                parts = [total([way.get() for way in one]) for one in sums[row]]
                # A load of a whole vector is slow straight after narrower stores.
                _store_sums(c + (i + row) * c_pitch + j, parts, whole=single)


def _store_sums(place: Address, parts: list[Value], whole: bool) -> None:
    """Store the sum of each vector's lanes, side by side. Shuffles are cheapest within 128 bits."""
    group = 128 // now.bits
    width = min(now.lanes, 8) if whole else group
    parts = parts + [zeros(now.lanes)] * (-len(parts) % width)
    evens = [
        start + side + lane
        for start in range(0, now.lanes, group)
        for side in (0, now.lanes)
        for lane in range(0, group, 2)
    ]
    for _ in range(group // 2):
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [a.pick(evens, b) + a.pick([lane + 1 for lane in evens], b) for a, b in pairs]
    parts = [part.sum(group) for part in parts]
    while parts[0].width < width:
        parts = [a.pick(range(2 * a.width), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    for index, part in enumerate(parts):
        place[index * width] = part


@subroutine
def update(
    job: Record, weights: Address, pitch: Value, a: Address, a_pitch: Count, b: Address, b_pitch: Value,
    rows: Count, length: Value, depth: Count, kind: str,
) -> None:  # fmt: skip
    """Act on the gradient g[i, :] = Σ_k a[k, i] b[k, :] as `job.action` says, while it is in registers.

    `kind` is "weights", which decay; "biases", for which a is 1; or "centres", for which a[k, i] is taken from
    the centres.
    """
    plane, action, carried = job.plane, job.action, job.carried != 0
    for i, height in blocks(rows, LONG_SIDE if kind != "centres" else (2, 1), even=True):
        for j, width in blocks(
            length, vectors(*SHORT_SIDE) if kind != "biases" else vectors(4, 1), even=False
        ):
            places = [columns(weights + (i + row) * pitch + j, width) for row in range(height)]
            left = [a + i + row for row in range(height)]
            sums = multiply(
                left, a_pitch, columns(b + j, width), b_pitch, depth, _gradient_term(kind, places)
            )
            gradients = [(place, Variable(one)) for place, one in cells(places, sums)]
            with when(carried):
                for place, gradient in gradients:
                    gradient.add((place + GRADIENT * plane).load(now.lanes))
            for chosen in cases(action, (SGD, ADAM, GATHER)):
                act = _action(job, chosen, plane, decays=kind == "weights")
                for place, gradient in gradients:
                    act(place, gradient.get())


def _gradient_term(kind: str, places: list[list[Address]]) -> Term:
    if kind == "centres":
        centres = [[place.load(now.lanes) for place in row] for row in places]
        return lambda a, b, row, column: (a - centres[row][column]) * b
    return _times if kind == "weights" else lambda a, b, row, column: b


def _action(job: Record, action: int, plane: Value, decays: bool) -> Callable[[Address, Value], None]:
    """What to do with the gradient of the weights at a place. Their moments lie one and two planes on."""
    rate, momentum, beta2, rests = job.rate, job.momentum, job.beta2, (job.rest1, job.rest2)
    penalty, shrink = (job.penalty, job.shrink) if decays else (-0.0, 1.0)
    size, floor = job.size, job.floor

    def sgd(place: Address, g: Value) -> None:
        w, m = place.load(now.lanes), (place + plane).load(now.lanes)
        m = g + rules.sgd_start(w, m, momentum, penalty)
        place[0], place[plane] = rules.sgd_step(w, m, rate), m

    def adam(place: Address, g: Value) -> None:
        w, m, v = ((place + index * plane).load(now.lanes) for index in range(3))
        m, v = rules.adam_moments(g + penalty * w, m, v, momentum, beta2, *rests)
        place[0], place[plane], place[2 * plane] = rules.adam_step(w, m, v, shrink, size, floor), m, v

    def gather(place: Address, g: Value) -> None:
        place[GRADIENT * plane] = g

    return {SGD: sgd, ADAM: adam, GATHER: gather}[action]
