"""Gradients, and the optimisers' steps, which are taken while a gradient is still in registers."""

from collections.abc import Callable

from mlpkit.engines.fused.cpu import sparse
from mlpkit.engines.fused.cpu.functions import rules, sqrt
from mlpkit.engines.fused.cpu.products import (
    BLOCKS,
    LONG_SIDE,
    ROWS,
    SHORT_SIDE,
    Shapes,
    Term,
    cells,
    columns,
    cover,
    down,
    multiply,
    new_block,
    prefetch,
    times,
)
from mlpkit.engines.fused.cpu.records import ADAM, GATHER, GRADIENT, REACH, SGD
from mlpkit.engines.fused.cpu.staging import Count, Record, cases, loop, subroutine, when
from mlpkit.engines.fused.cpu.values import Address, Matrix, Value, now, value, where

SHAPES: dict[str, Shapes] = {
    "weights": BLOCKS,
    "sparse": ROWS,
    "biases": dict.fromkeys(LONG_SIDE, (1,)),
    "centres": dict.fromkeys(SHORT_SIDE, (2, 1)),
}


def count_step(job: Record) -> None:
    """Work out Adam's corrections for the next step."""
    with when(job.optimizer == ADAM):
        job.power1, job.power2 = job.power1 * job.exact_momentum, job.power2 * job.exact_beta2
        root = sqrt(1.0 - job.power2)
        job.size = (job.exact_rate * root / (1.0 - job.power1)).to(now.real)
        job.floor = (job.epsilon * root).to(now.real)


@subroutine
def update(
    job: Record, weights: Matrix, a: Matrix, b: Matrix, first: Count, rows: Count, length: Value, depth: Value,
    action: Value, carried: Value, kind: str,
) -> None:  # fmt: skip
    """Do `action` with the gradient g[i, :] = Σ_k a[k, i] b[k, :], for i from `first` up to `rows`.

    `kind` is "weights", which decay; "sparse" weights, for which most of a is 0; "biases", for which a is 1; or
    "centres", for which a[k, i] is measured from the centres. `carried`: earlier rows have left their gradient.
    """
    plane, decays = job.plane, kind in ("weights", "sparse")

    for i, height, j, width in cover(first, value(rows), length, SHAPES[kind], band=12):
        if kind == "weights":
            prefetch(weights + i, height, j, width, (where(action == GATHER, GRADIENT * plane, 0),))
            with when(action != GATHER):
                prefetch(weights + i, height, j, width, (plane,))
                with when(action == ADAM):
                    prefetch(weights + i, height, j, width, (2 * plane,))
        block = new_block(height, width)
        shown = sparse.rows_with(job, i) if kind == "sparse" else loop(depth)
        multiply(down(a, i), height, b, j, width, shown, _term(kind, weights + i, height, j, width), block)
        with when(carried != 0):
            for place, gradient in cells(weights + i, j, block):
                gradient.add((place + GRADIENT * plane).load(now.lanes))
        for chosen in cases(action, (SGD, ADAM, GATHER)):
            act = taking(job, chosen, plane, decays)
            for place, gradient in cells(weights + i, j, block):
                act(place, gradient.get())


@subroutine
def confine(job: Record, weights: Matrix, first: Count, rows: Value, length: Value) -> None:
    """Undo the step wherever no weight exists. That is the same as a gradient of 0, and spares `update`."""
    plane = job.plane
    for i in loop(rows, first=first):
        for j in loop(length, now.lanes):
            place = weights[i] + j
            exists = (place + REACH * plane).load(now.lanes) > 0.0
            for own in (place + index * plane for index in range(GRADIENT)):
                own.replace(where(exists, own.load(now.lanes), 0.0))


def _term(kind: str, weights: Matrix, height: int, start: Count, width: int) -> Term:
    if kind == "centres":
        centres = [
            [at.load(now.lanes) for at in columns(weights[row] + start, width)] for row in range(height)
        ]
        return lambda a, b, row, column: (a - centres[row][column]) * b
    return (lambda a, b, row, column: b) if kind == "biases" else times


def taking(job: Record, action: int, plane: Value, decays: bool) -> Callable[[Address, Value], Value]:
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
