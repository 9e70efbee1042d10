"""Gradients, and the optimisers' steps, which are taken while a gradient is still in registers."""

from collections.abc import Callable, Iterator
from functools import partial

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
    terms,
    times,
)
from mlpkit.engines.fused.cpu.records import ADAM, GATHER, GRADIENT, REACH, SGD
from mlpkit.engines.fused.cpu.staging import Count, Record, cases, either, loop, subroutine, when
from mlpkit.engines.fused.cpu.values import VECTOR_BYTES, Address, Matrix, Unfused, Value, now, value, where

# Given a place and its gradient, it gives what it stores there. The moments lie one and two planes on.
Step = Callable[[Address, Value], Value]
Start = Callable[[Value, Value], Value]  # Given weights and their momenta, what SGD sums the gradient onto.
SHAPES: dict[str, Shapes] = {
    "weights": BLOCKS,
    "sparse": ROWS,
    "biases": dict.fromkeys(LONG_SIDE, (1,)),
    "centres": dict.fromkeys(SHORT_SIDE, (2, 1)),
}


def count_step(job: Record) -> None:
    """Work out Adam's corrections for the next step."""
    for _ in when(job.optimizer == ADAM):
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
            for _ in when(job.bulky != 0):
                following = weights + i, height, j + width, width
                prefetch(*following, (where(action == GATHER, GRADIENT * plane, 0),))
                for _ in when(action != GATHER):
                    prefetch(*following, (plane,))
                    for _ in when(action == ADAM):
                        prefetch(*following, (2 * plane,))
        block = new_block(height, width)
        for _ in when(action == SGD):
            for start in sgd_starts(job, decays):
                for place, gradient in cells(weights + i, j, block):
                    gradient.set(_start_at(plane, start, place))
        shown = sparse.rows_with(job, i) if kind == "sparse" else terms(depth, height, width)
        multiply(down(a, i), height, b, j, width, shown, _term(kind, weights + i, height, j, width), block)
        for _ in when(carried != 0):  # Last, or each small term would be rounded beside a long batch's total.
            for place, gradient in cells(weights + i, j, block):
                gradient.add((place + GRADIENT * plane).load(now.lanes))
        for chosen in cases(action, (SGD, ADAM, GATHER)):
            finish = _finishing(job, chosen, decays)
            for place, gradient in cells(weights + i, j, block):
                finish(place, gradient.get())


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


def single_steps(job: Record, decays: bool) -> Iterator[tuple[int, Step]]:
    """A branch for each way to step from a whole gradient, with its optimiser."""
    for optimizer in cases(job.optimizer, (SGD, ADAM)):
        finish = _finishing(job, optimizer, decays)
        if optimizer == ADAM:
            yield ADAM, finish
            continue
        for start in sgd_starts(job, decays):
            yield SGD, partial(_both, job.plane, start, finish)


def _both(plane: Value, start: Start, finish: Step, place: Address, g: Value) -> Value:
    return finish(place, _start_at(plane, start, place) + g)


def sgd_starts(job: Record, decays: bool) -> Iterator[Start]:
    """A branch with a penalty and one without. For a member whose penalty is 0, they give the same bits."""
    momentum, penalty = job.momentum, job.penalty
    for penalised in either(job.penalised != 0) if decays else [False]:
        yield (
            (lambda w, m: rules.sgd_start(w, m, momentum, penalty))
            if penalised
            else (lambda w, m: momentum * m)
        )


def _start_at(plane: Value, start: Start, place: Address) -> Value:
    return start(place.load(now.lanes), (place + plane).load(now.lanes))


def _finishing(job: Record, action: int, decays: bool) -> Step:
    """What to do with a gradient, which for SGD has been summed onto its start."""
    plane, momentum, beta2, rests = job.plane, job.momentum, job.beta2, (job.rest1, job.rest2)
    penalty, shrink = (job.penalty, job.shrink) if decays else (0.0, 1.0)
    size, floor = job.size, job.floor
    # On Zen 3, a store holds up fused multiply-adds, and nothing else. Zen 5 has AVX-512, and no such stall.
    rate = job.rate if VECTOR_BYTES == 64 else Unfused(job.rate.ir)

    def sgd(place: Address, m: Value) -> Value:
        w = rules.sgd_step(place.load(now.lanes), m, rate)
        place[plane], place[0] = m, w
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
