"""Learning from one example at a time. Examples are fetched and scored a run at a time."""

from functools import partial

from mlpkit.engines.fused.cpu import (
    halves,
    lookahead,
    moving,
    outputs,
    passes,
    sparse,
    steps,
    twos,
    units,
    updates,
)
from mlpkit.engines.fused.cpu.records import AHEAD, IN_TWOS, SINGLY
from mlpkit.engines.fused.cpu.staging import Record, cases, either, loop, subroutine, unrolled, when
from mlpkit.engines.fused.cpu.values import Address, Value, minimum, value


def present(job: Record, inputs: Record, order: Address) -> None:
    """Show the network the tile's rows, with a step after each."""
    order, rows, last = order + job.at, job.rows, inputs + job.depth
    moving.fetch(job, inputs, order, rows)
    units.drop(job, inputs, job.position, rows)
    for way in cases(job.online, (SINGLY, IN_TWOS, AHEAD)):
        {SINGLY: _run, IN_TWOS: _run_in_twos, AHEAD: _run_ahead}[way](job, inputs, order, rows)
    last.values, last.kept = last.values + -rows, last.kept + -rows
    outputs.tally(job, last, order, rows)


@subroutine
def _run(job: Record, inputs: Record, order: Address, rows: Value) -> None:
    first, x = inputs + 1, inputs.passed
    passes.weigh(job, inputs, first.weights, first.values, order, 1)
    for t in loop(rows):
        updates.count_step(job)
        _learn_above(job, inputs, order + t, job.position + t)
        shown = [x[minimum(t + later, rows - 1)] for later in (0, 1, 3)]
        halves.summed(job, inputs, first, first.values, 1, partial(steps.step_and_weigh, job, first, shown))
        for _ in when(job.fields != 0):  # Those sums took in weights that do not exist.
            updates.confine(job, first.weights, value(0), *passes.sides(inputs, first.deltas)[2:])
            following = minimum(t + 1, rows - 1)
            inputs.passed = x + following
            passes.weigh(job, inputs, first.weights, first.values, order + following, 1)
            inputs.passed = x


@subroutine
def _run_in_twos(job: Record, inputs: Record, order: Address, rows: Value) -> None:
    first, x = inputs + 1, inputs.passed
    twos.visit(job, inputs, x, 0, x)
    for t in loop(rows):
        second = (value(t) & 1) != 0
        twos.weigh(job, first, second)
        _learn_above(job, inputs, order + t, job.position + t)
        lookahead.remember(job, first, t & 1)
        for _ in when(second):
            twos.visit(job, inputs, x + (t - 1), 2, x + minimum(t + 1, rows - 1))
    for _ in when((rows & 1) != 0):
        twos.visit(job, inputs, x + (rows - 1), 1, x)


@subroutine
def _run_ahead(job: Record, inputs: Record, order: Address, rows: Value) -> None:
    first = inputs + 1
    passes.weigh(job, inputs, first.weights, job.by_weights, order, rows)
    for _ in when(job.momentum != 0.0):
        passes.weigh(job, inputs, job.momenta, job.by_momenta, order, rows)
    lookahead.overlap(job, inputs, rows)
    for t in loop(rows):
        lookahead.weigh(job, first, t)
        _learn_above(job, inputs, order + t, job.position + t)
        lookahead.remember(job, first, t)
    for skipping in either(first.sparse != 0):
        if skipping:
            sparse.list_rows(job, order, rows, value(0), inputs.units)
        lookahead.catch_up(job, first.weights, *passes.sides(inputs, job.past), rows, skipping)


@subroutine
def _learn_above(job: Record, inputs: Record, order: Address, position: Value) -> None:
    """All of a step but the first layer's weights, given its weighted sums."""
    passes.forward(job, inputs, order, position, 1)
    last = inputs + job.depth
    last.values, last.kept = last.values + 1, last.kept + 1  # Leave this row for `tally`.
    for step in unrolled(job.depth):
        below, layer = inputs + (job.depth - 1 - step), inputs + (job.depth - step)
        steps.step_biases(job, layer)
        for _ in when(step < job.depth - 1):
            halves.summed(job, layer, below, below.deltas, 1, partial(steps.step_and_pass_back, job, below))
            units.back(below, 1)
