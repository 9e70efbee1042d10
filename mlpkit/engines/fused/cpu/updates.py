"""Gradients, and the optimisers' steps, which are taken while a gradient is still in registers."""

from collections.abc import Callable

from mlpkit.engines.fused.cpu.functions import rules
from mlpkit.engines.fused.cpu.layout import ADAM, GATHER, GRADIENT, REACH, SGD
from mlpkit.engines.fused.cpu.products import (
    LONG_SIDE,
    SHORT_SIDE,
    Term,
    cells,
    columns,
    down,
    multiply,
    prefetch,
    times,
)
from mlpkit.engines.fused.cpu.staging import (
    Count,
    Record,
    Variable,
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
    job: Record, weights: Matrix, a: Matrix, b: Matrix, rows: Count, length: Value, depth: Count, kind: str
) -> None:
    """Do `job.action` with the gradient g[i, :] = Σ_k a[k, i] b[k, :].

    `kind` is "weights", which decay; "biases", for which a is 1; or "centres", for which a[k, i] is measured
    from the centres.
    """
    plane, action, decays = job.plane, job.action, kind == "weights"

    def gradients(i: Count, height: int, j: Count, width: int) -> list[list[Value]]:
        term = _term(kind, weights + i, height, j, width)
        return multiply(down(a, i), height, b, j, width, depth, term)

    if isinstance(depth, int):  # One example has nothing to keep in registers: stream through the weights.
        for chosen in cases(action, (SGD, ADAM)):
            act = _action(job, chosen, plane, decays)
            for i in loop(rows):
                for j, width in blocks(length, vectors(4, 1)):
                    for place, g in cells(weights + i, j, gradients(i, 1, j, width)):
                        act(place, g)
        return

    carried = job.carried != 0
    for i, height in blocks(rows, (2, 1) if kind == "centres" else LONG_SIDE, even=True):
        for j, width in blocks(length, vectors(*(LONG_SIDE if kind == "biases" else SHORT_SIDE)), even=True):
            if decays:
                prefetch(weights + i, height, j, width, (0, plane))
                with when(action == ADAM):
                    prefetch(weights + i, height, j, width, (2 * plane,))
            block = [[Variable(one) for one in row] for row in gradients(i, height, j, width)]
            with when(carried):
                for place, gradient in cells(weights + i, j, block):
                    gradient.add((place + GRADIENT * plane).load(now.lanes))
            for chosen in cases(action, (SGD, ADAM, GATHER)):
                act = _action(job, chosen, plane, decays)
                for place, gradient in cells(weights + i, j, block):
                    act(place, gradient.get())


@subroutine
def confine(job: Record, weights: Matrix, rows: Value, length: Value) -> None:
    """Undo the step wherever no weight exists. That is the same as a gradient of 0, and spares `update`."""
    plane = job.plane
    for i in loop(rows):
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
    return times if kind == "weights" else lambda a, b, row, column: b


def _action(job: Record, action: int, plane: Value, decays: bool) -> Callable[[Address, Value], None]:
    """What to do with the gradient of the weights at a place. Their moments lie one and two planes on."""
    rate, momentum, beta2, rests = job.rate, job.momentum, job.beta2, (job.rest1, job.rest2)
    penalty, shrink = (job.penalty, job.shrink) if decays else (0.0, 1.0)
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
