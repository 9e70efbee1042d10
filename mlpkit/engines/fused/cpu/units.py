"""What happens at each unit, between the products: activation, dropout, loss and their derivatives.

Whatever a product reads has zeros in its padding. They are chosen, not multiplied in, so stale NaN cannot stay.
"""

from collections.abc import Iterator

from llvmlite import ir

from mlpkit.engines import chance
from mlpkit.engines.fused.cpu.functions import exp, log, rules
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
    Value,
    count_from,
    maximum,
    now,
    value,
    where,
    zeros,
)
from mlpkit.engines.fused.rules import LINEAR, RELU, SIGMOID, SOFTMAX, TANH

HIDDEN = (SIGMOID, RELU, TANH)


def _strips(layer: Record, sizes: tuple[int, ...] = (4, 2, 1)) -> Iterator[tuple[Count, int, Value]]:
    """A row's units, some vectors at a time: the first unit, their number, and which lanes are not padding."""
    units = layer.units.to(INT32)
    for unit, width in blocks(layer.length, vectors(*sizes)):
        yield unit, width, count_from(unit, width) < units


@subroutine
def activate(layer: Record, rows: Count) -> None:
    """Turn `values` from weighted sums into the units' values."""
    values, biases, pitch = layer.values, layer.biases, layer.pitch
    for kind in cases(layer.activation, HIDDEN):
        for unit, width, live in _strips(layer):
            bias = (biases + unit).load(width)
            for row in loop(rows):
                place = values + row * pitch + unit
                place.store(where(live, rules.activate(place.load(width) + bias, kind), 0.0))


@subroutine
def activate_back(layer: Record, rows: Count) -> None:
    """Turn `deltas` from derivatives by what the units pass on into derivatives by their net inputs."""
    values, deltas, kept, pitch, dropping = (
        layer.values,
        layer.deltas,
        layer.kept,
        layer.pitch,
        layer.drop_below != 0,
    )
    for kind in cases(layer.activation, HIDDEN):
        for unit, width, live in _strips(layer, (2, 1)):
            for row in loop(rows):
                at = row * pitch + unit
                error = Variable((deltas + at).load(width))
                with when(dropping):
                    error.set(error.get() * (kept + at).load(width))
                deltas[at] = where(live, rules.back(error.get(), (values + at).load(width), kind), 0.0)


@subroutine
def gaussians(layer: Record, rows: Count) -> None:
    """Turn `values` from squared distances into exp(-r / 2), and keep r. The `biases` are the log widths."""
    values, kept, pitch = layer.values, layer.kept, layer.pitch
    for unit, width, live in _strips(layer, (4, 1)):
        precision = exp(-2.0 * (layer.biases + unit).load(width))
        for row in loop(rows):
            at = row * pitch + unit
            r = (values + at).load(width) * precision
            kept[at], values[at] = r, where(live, exp(-0.5 * r), 0.0)


@subroutine
def gaussians_back(layer: Record, rows: Count) -> None:
    """Leave in `deltas` each row's pull on the centres, and in `kept` its derivative by the log widths."""
    values, deltas, kept, pitch = layer.values, layer.deltas, layer.kept, layer.pitch
    for unit, width, live in _strips(layer, (4, 1)):
        precision = exp(-2.0 * (layer.biases + unit).load(width))
        for row in loop(rows):
            at = row * pitch + unit
            pull = (deltas + at).load(width) * (values + at).load(width)
            deltas[at] = where(live, pull * precision, 0.0)
            kept[at] = where(live, pull * (kept + at).load(width), 0.0)


@subroutine
def drop(job: Record, layer: Record, position: Value, rows: Value) -> None:
    """Pass on `values` times a mask, and keep the mask."""
    values, kept, passed, pitch = layer.values, layer.kept, layer.passed, layer.pitch
    key, index, drop_below, scale = job.key, layer.index, layer.drop_below, layer.scale
    for row in loop(rows):
        for unit, width, _ in _strips(layer, (2, 1)):
            at = row * pitch + unit
            draws = chance.draw(key, index, (position + row).to(INT32), count_from(unit, width))
            mask = where(draws < drop_below, 0.0, scale)
            kept[at], passed[at] = mask, (values + at).load(width) * mask


@subroutine
def judge(job: Record, layer: Record, order: Address, rows: Count) -> None:
    """From the output layer's weighted sums: its `deltas`, and the rows' part in `job.loss` and `job.right`."""
    values, deltas, biases, pitch, units = layer.values, layer.deltas, layer.biases, layer.pitch, layer.units
    targets, weights, share = job.targets, job.weight, job.share
    for unit, width, _ in _strips(layer, (1,)):
        bias = (biases + unit).load(width)
        for row in loop(rows):
            place = values + row * pitch + unit
            place.store(place.load(width) + bias)
    loss = Variable(zeros(now.lanes))
    for entropy in either(job.cross_entropy != 0):
        for kind in cases(
            layer.activation, (SOFTMAX, SIGMOID) if entropy else (SIGMOID, LINEAR, TANH, SOFTMAX)
        ):
            for row in loop(rows):
                example = order[row].to(INT64)
                nets, delta, target = values + row * pitch, deltas + row * pitch, targets + example * units
                weight = weights[example]
                if kind == SOFTMAX:
                    loss.add(weight * _softmax_errors(layer, nets, target, delta, weight * share, entropy))
                else:
                    loss.add(weight * _unit_errors(layer, nets, target, delta, weight * share, entropy, kind))
    job.loss += loss.get().sum().to(ir.DoubleType())
    _count_right(job, layer, order, rows)


def _unit_errors(
    layer: Record, nets: Address, targets: Address, deltas: Address, share: Value, entropy: bool, kind: int
) -> Value:
    """Write one row's deltas. The lanes of the result sum to its loss."""
    loss = Variable(-zeros(now.lanes))
    for unit, width, live in _strips(layer, (1,)):
        z, target = (nets + unit).load(width), (targets + unit).load_where(live)
        y = rules.activate(z, kind)
        error = where(live, y - target, 0.0)
        deltas[unit] = error * share if entropy else where(live, rules.back(error * share, y, kind), 0.0)
        loss.add(where(live, rules.binary_cross_entropy(z, target), 0.0) if entropy else 0.5 * error * error)
    return loss.get()


def _softmax_errors(
    layer: Record, nets: Address, targets: Address, deltas: Address, share: Value, entropy: bool
) -> Value:
    """As `_unit_errors`. Meanwhile `deltas` holds exp(z - the largest z)."""
    tops = Variable(nets[0].spread(now.lanes))
    for unit, width, live in _strips(layer, (1,)):
        tops.set(where(live, maximum(tops.get(), (nets + unit).load(width)), tops.get()))
    top = tops.get().fold(maximum)
    powers, mass, loss = (Variable(-zeros(now.lanes)) for _ in range(3))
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
    values, pitch, labels, cut = layer.values, layer.pitch, job.labels.view(INT32), job.cut
    right = Variable(value(0))
    with when(job.classifying != 0):
        for two_classes in either(layer.units == 1):
            for row in loop(rows):
                nets, label = values + row * pitch, labels[order[row].to(INT64)]
                if two_classes:
                    right.add(label == (nets[0] > cut))
                    continue
                own, beaten = nets[label.to(INT64)], Variable(value(0) != 0)
                for unit, width, live in _strips(layer, (1,)):
                    z = (nets + unit).load(width)
                    behind = (z < own) | (
                        (z == own) & (count_from(unit, width) >= label)
                    )  # The first wins a tie.
                    beaten.set(beaten.get() | (live & ~behind).any())
                right.add(~beaten.get())
    job.right += right.get()
