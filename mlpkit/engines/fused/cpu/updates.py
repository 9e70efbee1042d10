"""Gradients, and the optimisers' steps, which are taken while a gradient is still in registers."""

from collections.abc import Callable

from mlpkit.engines.fused.cpu import sparse
from mlpkit.engines.fused.cpu.functions import rules
from mlpkit.engines.fused.cpu.layout import ADAM, GATHER, GRADIENT, REACH, SGD
from mlpkit.engines.fused.cpu.products import (
    LONG_SIDE,
    ONE_ROW,
    SHORT_SIDE,
    Term,
    cells,
    columns,
    down,
    multiply,
    new_block,
    new_sum,
    prefetch,
    store_sums,
    times,
)
from mlpkit.engines.fused.cpu.staging import (
    Count,
    Record,
    blocks,
    cases,
    loop,
    subroutine,
    vectors,
    when,
)
from mlpkit.engines.fused.cpu.values import Address, Matrix, Value, now, where


@subroutine
def update(
    job: Record, weights: Matrix, a: Matrix, b: Matrix, first: Count, rows: Count, length: Value, depth: Count,
    action: Value, carried: Value, kind: str,
) -> None:  # fmt: skip
    """Do `action` with the gradient g[i, :] = Σ_k a[k, i] b[k, :], for i from `first` up to `rows`.

    `kind` is "weights", which decay; "sparse" weights, for which most of a is 0; "biases", for which a is 1; or
    "centres", for which a[k, i] is measured from the centres. `carried`: earlier rows have left their gradient.
    """
    plane, decays = job.plane, kind in ("weights", "sparse")

    if isinstance(depth, int):  # One example has nothing to keep in registers: stream through the weights.
        for chosen in cases(action, (SGD, ADAM)):
            act, numbers, other = _action(job, chosen, plane, decays), a[0], b[0]
            for i in loop(rows):
                number, own = numbers[i], weights[i]
                for j, width in blocks(length, vectors(4, 2, 1)):
                    term = _term(kind, weights + i, 1, j, width)
                    loaded = enumerate(at.load(now.lanes) for at in columns(other + j, width))
                    strip = [term(number, vector, 0, column) for column, vector in loaded]
                    for place, g in zip(columns(own + j, width), strip, strict=True):
                        act(place, g)
        return

    heights = {"weights": LONG_SIDE, "centres": (2, 1)}.get(kind, (1,))
    widths = {"biases": LONG_SIDE, "sparse": ONE_ROW}.get(kind, SHORT_SIDE)
    for i, height in blocks(rows, heights, even=True, first=first):
        for j, width in blocks(length, vectors(*widths), even=True):
            if kind == "weights":
                prefetch(weights + i, height, j, width, (where(action == GATHER, GRADIENT * plane, 0),))
                with when(action != GATHER):
                    prefetch(weights + i, height, j, width, (plane,))
                    with when(action == ADAM):
                        prefetch(weights + i, height, j, width, (2 * plane,))
            block = new_block(height, width)
            shown = sparse.rows_with(job, i) if kind == "sparse" else loop(depth)
            multiply(
                down(a, i), height, b, j, width, shown, _term(kind, weights + i, height, j, width), block
            )
            with when(carried != 0):
                for place, gradient in cells(weights + i, j, block):
                    gradient.add((place + GRADIENT * plane).load(now.lanes))
            for chosen in cases(action, (SGD, ADAM, GATHER)):
                act = _action(job, chosen, plane, decays)
                for place, gradient in cells(weights + i, j, block):
                    act(place, gradient.get())


@subroutine
def update_and_weigh(
    job: Record, layer: Record, x: Address, following: Address, soon: Address, length: Value
) -> None:
    """SGD on one example for a first layer with a row for each unit, and its sums for the `following` example.

    A few long rows are limited by storing them, so the sums come free.
    """
    act, deltas = _action(job, SGD, job.plane, True), layer.deltas[0]
    for i, height in blocks(layer.units, LONG_SIDE):
        own = [(layer.weights[i + row], deltas[i + row], new_sum()) for row in range(height)]
        for k, width in blocks(length, vectors(2, 1)):
            (soon + k).prefetch(level=2)
            for at in range(0, width, now.lanes):
                shown, coming = ((row + k + at).load(now.lanes) for row in (x, following))
                for weights, delta, total in own:
                    total.add(act(weights + k + at, delta * shown) * coming)
        store_sums(layer.values[0] + i, [total.get() for _, _, total in own], whole=True)


@subroutine
def confine(job: Record, weights: Matrix, first: Count, rows: Value, length: Value) -> None:
    """Undo the step wherever no weight exists. That is the same as a gradient of 0, and spares `update`."""
    plane = job.plane
    for i in loop(rows, first=first):
        for j in loop(length, now.lanes):
            place = weights[i] + j
            exists = (place + REACH * plane).load(now.lanes) > 0.0
            for own in (place + index * plane for index in range(GRADIENT)):
                own.store(where(exists, own.load(now.lanes), 0.0))


def _term(kind: str, weights: Matrix, height: int, start: Count, width: int) -> Term:
    if kind == "centres":
        centres = [
            [at.load(now.lanes) for at in columns(weights[row] + start, width)] for row in range(height)
        ]
        return lambda a, b, row, column: (a - centres[row][column]) * b
    return (lambda a, b, row, column: b) if kind == "biases" else times


def _action(job: Record, action: int, plane: Value, decays: bool) -> Callable[[Address, Value], Value]:
    """What to do with the gradient of the weights at a place, giving what is stored there.

    Their moments lie one and two planes on.
    """
    rate, momentum, beta2, rests = job.rate, job.momentum, job.beta2, (job.rest1, job.rest2)
    penalty, shrink = (job.penalty, job.shrink) if decays else (0.0, 1.0)
    size, floor = job.size, job.floor

    def sgd(place: Address, g: Value) -> Value:
        w, m = place.load(now.lanes), (place + plane).load(now.lanes)
        m = g + rules.sgd_start(w, m, momentum, penalty)
        place[0] = w = rules.sgd_step(w, m, rate)
        place[plane] = m
        return w

    def adam(place: Address, g: Value) -> Value:
        w, m, v = ((place + index * plane).load(now.lanes) for index in range(3))
        m, v = rules.adam_moments(g + penalty * w, m, v, momentum, beta2, *rests)
        place[0] = w = rules.adam_step(w, m, v, shrink, size, floor)
        place[plane], place[2 * plane] = m, v
        return w

    def gather(place: Address, g: Value) -> Value:
        place[GRADIENT * plane] = g
        return g

    return {SGD: sgd, ADAM: adam, GATHER: gather}[action]
