"""What happens at each unit, between the products: activation, dropout, loss and their derivatives.

Whatever a product reads has zeros in its padding. They are chosen, not multiplied in, so no NaN stays there.
"""

import math
from collections.abc import Iterator

from llvmlite import ir

from mlpkit.engines import chance
from mlpkit.engines.fused.cpu.functions import exp, log, rules
from mlpkit.engines.fused.cpu.products import new_sum
from mlpkit.engines.fused.cpu.records import GAUSSIAN, LABELS, TARGETS, WEIGHT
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
from mlpkit.engines.fused.cpu.values import (
    INT32,
    INT64,
    Address,
    Matrix,
    Value,
    count_from,
    maximum,
    now,
    value,
    where,
)
from mlpkit.engines.fused.rules import LINEAR, RELU, SIGMOID, SOFTMAX, TANH

HIDDEN = (SIGMOID, RELU, TANH)


def _strips(layer: Record, sizes: tuple[int, ...] = (4, 2, 1)) -> Iterator[tuple[Count, int, Value]]:
    """A row's units, some vectors at a time: the first, their number, and which are not padding."""
    units = layer.units.to(INT32)
    for unit, width in blocks(layer.length, vectors(*sizes)):
        yield unit, width, count_from(unit, width) < units


@subroutine
def activate(layer: Record, rows: Count) -> None:
    """Turn `values` from weighted sums into the units' values."""
    values, biases = layer.values, layer.biases[0]
    for kind in cases(layer.activation, HIDDEN):
        for unit, width, live in _strips(layer):
            bias = (biases + unit).load(width)
            for row in loop(rows):
                place = values[row] + unit
                place.store(where(live, rules.activate(place.load(width) + bias, kind), 0.0))


@subroutine
def _activate_back(layer: Record, rows: Count) -> None:
    """Turn `deltas` from derivatives by what the units pass on into derivatives by their net inputs."""
    values, deltas, kept, dropping = layer.values, layer.deltas, layer.kept, layer.drop_below != 0
    for kind in cases(layer.activation, HIDDEN):
        for unit, width, live in _strips(layer, (4, 1)):
            for row in loop(rows):
                place = deltas[row] + unit
                error = Variable(place.load(width))
                with when(dropping):
                    error.set(error.get() * (kept[row] + unit).load(width))
                place.store(where(live, rules.back(error.get(), (values[row] + unit).load(width), kind), 0.0))


@subroutine
def gaussians(layer: Record, rows: Count) -> None:
    """Turn `values` from squared distances into exp(-r / 2), and keep r. The `biases` are the log widths."""
    values, kept = layer.values, layer.kept
    for unit, width, live in _strips(layer, (2, 1)):
        precision = exp(-2.0 * (layer.biases[0] + unit).load(width))
        for row in loop(rows):
            r = (values[row] + unit).load(width) * precision
            kept[row][unit], values[row][unit] = r, where(live, exp(-0.5 * r), 0.0)


@subroutine
def _gaussians_back(layer: Record, rows: Count) -> None:
    """Leave in `deltas` each row's pull on the centres, and in `kept` its derivative by the log widths."""
    values, deltas, kept = layer.values, layer.deltas, layer.kept
    for unit, width, live in _strips(layer, (2, 1)):
        precision = exp(-2.0 * (layer.biases[0] + unit).load(width))
        for row in loop(rows):
            delta, r = deltas[row] + unit, kept[row] + unit
            pull = delta.load(width) * (values[row] + unit).load(width)
            delta.store(where(live, pull * precision, 0.0))
            r.store(where(live, pull * r.load(width), 0.0))


def back(layer: Record, rows: Count) -> None:
    for radial in either(layer.activation == GAUSSIAN):
        (_gaussians_back if radial else _activate_back)(layer, rows)


def bias_deltas(layer: Record) -> Matrix:
    return where(layer.activation == GAUSSIAN, layer.kept, layer.deltas)


def drop(job: Record, layer: Record, position: Value, rows: Value) -> None:
    """With dropout, pass on `values` times a mask, and keep the mask."""
    with when(layer.drop_below != 0):
        _drop(job, layer, position, rows)


@subroutine
def _drop(job: Record, layer: Record, position: Value, rows: Value) -> None:
    key, index, drop_below, scale = job.key, layer.index, layer.drop_below, layer.scale
    for row in loop(rows):
        values, kept, passed = layer.values[row], layer.kept[row], layer.passed[row]
        for unit, width, _ in _strips(layer, (4, 1)):
            draws = chance.draw(key, index, (position + row).to(INT32), count_from(layer.first + unit, width))
            mask = where(draws < drop_below, 0.0, scale)
            kept[unit], passed[unit] = mask, (values + unit).load(width) * mask


@subroutine
def judge(job: Record, layer: Record, order: Address, rows: Count) -> None:
    """From the output layer's weighted sums, find its `deltas`, and leave in `kept` its parts of the loss."""
    values, deltas, kept, biases, units = layer.values, layer.deltas, layer.kept, layer.biases[0], layer.units
    all_targets, weights, share = job.examples[TARGETS], job.examples[WEIGHT], job.share
    weighted = job.weighted  # Where all rows weigh the same, the first speaks for them.

    def examples() -> Iterator[tuple[Address, Address, Address, Address, Value]]:
        for row in loop(rows):
            example = order[row].to(INT64)
            yield (
                values[row],
                all_targets + example * units,
                deltas[row],
                kept[row],
                weights[example * weighted],
            )

    for entropy in either(job.cross_entropy != 0):
        for kind in cases(
            layer.activation, (SOFTMAX, SIGMOID) if entropy else (SIGMOID, LINEAR, TANH, SOFTMAX)
        ):
            if kind == SOFTMAX:
                for nets, targets, delta, loss, weight in examples():
                    loss[0] = weight * _softmax_errors(layer, nets, targets, delta, weight * share, entropy)
                continue
            for unit, width, live in _strips(layer, (2, 1)):
                bias = (biases + unit).load(width)
                for nets, targets, delta, loss, weight in examples():
                    nets[unit] = z = (nets + unit).load(width) + bias
                    y, target = rules.activate(z, kind), (targets + unit).load_where(live)
                    error = (y - target) * (weight * share)
                    delta[unit] = where(live, error if entropy else rules.back(error, y, kind), 0.0)
                    own = (
                        rules.binary_cross_entropy(z, target)
                        if entropy
                        else 0.5 * (y - target) * (y - target)
                    )
                    loss[unit] = weight * where(live, own, 0.0)


@subroutine
def tally(job: Record, layer: Record, order: Address, rows: Value) -> None:
    """Add what `judge` found to `job.loss` and `job.right`."""
    loss, kept = new_sum(), layer.kept
    length = where(layer.activation == SOFTMAX, now.lanes, layer.length)
    for unit, width in blocks(length, vectors(2, 1)):
        for row in loop(rows):
            loss.add((kept[row] + unit).load(width).sum(now.lanes))
    job.loss += loss.get().sum().to(ir.DoubleType())
    with when(job.classifying != 0):
        _count_right(job, layer, order, rows)


def _softmax_errors(
    layer: Record, nets: Address, targets: Address, deltas: Address, share: Value, entropy: bool
) -> Value:
    """Write one row's deltas, by way of exp(z - the largest z). The lanes of the result sum to its loss."""
    tops = Variable(value(-math.inf, now.real).spread(now.lanes))
    for unit, width, live in _strips(layer, (1,)):
        nets[unit] = z = (nets + unit).load(width) + (layer.biases[0] + unit).load(width)
        tops.set(maximum(tops.get(), where(live, z, -math.inf)))
    top = tops.get().fold(maximum)
    powers, mass, loss = new_sum(), new_sum(), new_sum()
    for unit, width, live in _strips(layer, (1,)):
        deltas[unit] = power = where(live, exp((nets + unit).load(width) - top), 0.0)
        powers.add(power)
        if entropy:
            mass.add((targets + unit).load_where(live))
    whole = powers.get().sum()
    scale = 1.0 / whole

    def outputs() -> Iterator[tuple[Count, Value, Value, Value]]:
        for unit, width, live in _strips(layer, (1,)):
            yield unit, live, (deltas + unit).load(width) * scale, (targets + unit).load_where(live)

    if entropy:
        wanted, log_whole = mass.get().sum(), log(whole)
        for unit, live, y, target in outputs():
            deltas[unit] = (y * wanted - target) * share
            loss.add(where(live, target * (top - (nets + unit).load(y.width) + log_whole), 0.0))
        return loss.get()
    for _, _, y, target in outputs():
        mass.add((y - target) * y)
        loss.add(0.5 * (y - target) * (y - target))
    common = mass.get().sum()
    for unit, _, y, target in outputs():
        deltas[unit] = y * (y - target - common) * share
    return loss.get()


def _count_right(job: Record, layer: Record, order: Address, rows: Count) -> None:
    values, labels, cut = layer.values, job.examples[LABELS].view(INT32), job.cut
    right = Variable(value(0))
    for two_classes in either(layer.units == 1):
        for row in loop(rows):
            nets, label = values[row], labels[order[row].to(INT64)]
            if two_classes:
                right.add(label == (nets[0] > cut))
                continue
            own, rivals = nets[label.to(INT64)], Variable(value(0).spread(now.lanes).to(ir.IntType(now.bits)))
            for unit, width, live in _strips(layer, (1,)):
                z, earlier = (nets + unit).load(width), count_from(unit, width) < label
                rivals.add(live & (~(z <= own) | ((z == own) & earlier)))  # The first wins a tie.
            right.add(~(rivals.get() != 0).any())
    job.right += right.get()
