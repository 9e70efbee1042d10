"""The output layer: its deltas, the loss, and the count of right answers."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from llvmlite import ir

from mlpkit.engines.fused.cpu.functions import exp, log, rules
from mlpkit.engines.fused.cpu.products import fold_each, new_sum
from mlpkit.engines.fused.cpu.records import LABELS, TARGETS, WEIGHT
from mlpkit.engines.fused.cpu.staging import (
    Count,
    Record,
    Variable,
    blocks,
    cases,
    either,
    loop,
    subroutine,
    vectors,
    when,
)
from mlpkit.engines.fused.cpu.units import scatter, strips_of, together
from mlpkit.engines.fused.cpu.values import (
    INT32,
    INT64,
    Address,
    Value,
    count_from,
    joined,
    maximum,
    now,
    value,
    where,
)
from mlpkit.engines.fused.rules import LINEAR, SIGMOID, SOFTMAX, TANH

TOGETHER = 4  # Rows of a softmax, which share the work of summing their lanes.


class Row(NamedTuple):
    nets: Address
    targets: Address
    deltas: Address
    loss: Address
    weight: Value


@subroutine
def judge(job: Record, layer: Record, order: Address, rows: Count) -> None:
    """From the output layer's weighted sums, find its `deltas`, and leave in `kept` its parts of the loss."""
    values, deltas, kept, biases, units = layer.values, layer.deltas, layer.kept, layer.biases[0], layer.units
    all_targets, weights, share = job.examples[TARGETS], job.examples[WEIGHT], job.share
    weighted = job.weighted  # Where all rows weigh the same, the first speaks for them.

    def row(at: Count) -> Row:
        example = order[at].to(INT64)
        return Row(
            values[at], all_targets + example * units, deltas[at], kept[at], weights[example * weighted]
        )

    for entropy in either(job.cross_entropy != 0):
        kinds = (SOFTMAX, SIGMOID) if entropy else (SIGMOID, LINEAR, TANH, SOFTMAX)
        for kind in cases(layer.activation, kinds):
            if kind == SOFTMAX:
                for first, count in blocks(rows, (min(TOGETHER, now.lanes), 1)):  # Each needs a lane.
                    _judge_softmax(layer, [row(first + at) for at in range(count)], share, entropy)
                continue
            for unit, width, live in strips_of(layer, (2, 1)):
                bias = (biases + unit).load(width)
                for some in together(rows, width):
                    own = list(map(row, some))
                    z = joined([(one.nets + unit).load(width) + bias for one in own])
                    target = joined([(one.targets + unit).load_where(live) for one in own])
                    weight, y = joined([one.weight.spread(width) for one in own]), rules.activate(z, kind)
                    miss = y - target
                    loss = rules.binary_cross_entropy(z, target) if entropy else 0.5 * miss * miss
                    error = miss * (weight * share)
                    scatter(values, some, unit, z, live)
                    scatter(kept, some, unit, loss * weight, live)
                    scatter(deltas, some, unit, error if entropy else rules.back(error, y, kind), live)


def _judge_softmax(layer: Record, rows: list[Row], share: Value, entropy: bool) -> None:
    """By way of exp(z - the largest z). The lanes of a row's first vector of `loss` sum to its loss."""
    biases, numbered = layer.biases[0], list(enumerate(rows))
    tops = [Variable(value(-math.inf, now.real).spread(now.lanes)) for _ in rows]
    powers, masses, losses = ([new_sum() for _ in rows] for _ in range(3))

    def each(lanes: Sequence[Variable], combine: Callable[[Value, Value], Value] = Value.__add__) -> Value:
        return fold_each([one.get() for one in lanes], combine)

    def of(n: int, numbers: Value) -> Value:
        return numbers.pick([n] * now.lanes)

    for unit, width, live in strips_of(layer, (1,)):
        bias = (biases + unit).load(width)
        for n, row in numbered:
            row.nets[unit] = z = (row.nets + unit).load(width) + bias
            tops[n].set(maximum(tops[n].get(), where(live, z, -math.inf)))
    top = each(tops, maximum)
    for unit, width, live in strips_of(layer, (1,)):
        for n, row in numbered:
            row.deltas[unit] = power = where(live, exp((row.nets + unit).load(width) - of(n, top)), 0.0)
            powers[n].add(power)
            if entropy:
                masses[n].add((row.targets + unit).load_where(live))
    whole = each(powers)
    scale = 1.0 / whole

    def outputs() -> Iterator[tuple[int, Row, Count, Value, Value, Value]]:
        for unit, width, live in strips_of(layer, (1,)):
            for n, row in numbered:
                y = (row.deltas + unit).load(width) * of(n, scale)
                yield n, row, unit, live, y, (row.targets + unit).load_where(live)

    if entropy:
        wanted, log_whole = each(masses), log(whole)
        for n, row, unit, live, y, target in outputs():
            row.deltas[unit] = (y * of(n, wanted) - target) * (row.weight * share)
            surprise = of(n, top) - (row.nets + unit).load(y.width) + of(n, log_whole)
            losses[n].add(where(live, target * surprise, 0.0))
    else:
        for n, _, _, _, y, target in outputs():
            masses[n].add((y - target) * y)
            losses[n].add(0.5 * (y - target) * (y - target))
        common = each(masses)
        for n, row, unit, _, y, target in outputs():
            row.deltas[unit] = y * (y - target - of(n, common)) * (row.weight * share)
    for n, row in numbered:
        row.loss[0] = row.weight * losses[n].get()


@subroutine
def tally(job: Record, layer: Record, order: Address, rows: Value) -> None:
    """Add what `judge` found to `job.loss` and `job.right`."""
    loss, kept = new_sum(), layer.kept
    length = where(layer.activation == SOFTMAX, now.lanes, layer.length)
    for unit, width in blocks(length, vectors(2, 1)):
        for row in loop(rows):
            loss.add((kept[row] + unit).load(width).sum(now.lanes))
    job.loss += loss.get().sum().to(ir.DoubleType())
    for _ in when(job.classifying != 0):
        _count_right(job, layer, order, rows)


def _count_right(job: Record, layer: Record, order: Address, rows: Value) -> None:
    values, labels, cut = layer.values, job.examples[LABELS].view(INT32), job.cut
    right = Variable(value(0))
    for two_classes in either(layer.units == 1):
        for first, count in blocks(rows, (1,) if two_classes else (TOGETHER, 1)):
            own = [(values[first + at], labels[order[first + at].to(INT64)]) for at in range(count)]
            if two_classes:
                right.add(own[0][1] == (own[0][0][0] > cut))
                continue
            rivals = [Variable(value(0).spread(now.lanes).to(ir.IntType(now.bits))) for _ in own]
            for unit, width, live in strips_of(layer, (1,)):
                for (nets, label), found in zip(own, rivals, strict=True):
                    z, wanted = (nets + unit).load(width), nets[label.to(INT64)]
                    earlier = count_from(unit, width) < label  # The first wins a tie.
                    found.add(live & (~(z <= wanted) | ((z == wanted) & earlier)))
            for found in rivals:
                right.add(~(found.get() != 0).any())
    job.right += right.get()
