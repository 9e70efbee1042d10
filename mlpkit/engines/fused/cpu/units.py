"""What happens at each hidden unit, between the products: activation, dropout and their derivatives.

Whatever a product reads has zeros in its padding. They are chosen, not multiplied in, so no NaN stays there.
"""

from collections.abc import Iterator

from mlpkit.engines import chance
from mlpkit.engines.fused.cpu.functions import exp, rules
from mlpkit.engines.fused.cpu.records import GAUSSIAN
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
    BIT,
    INT32,
    Matrix,
    Value,
    count_from,
    joined,
    now,
    value,
    where,
)
from mlpkit.engines.fused.rules import RELU, SIGMOID, TANH

HIDDEN = (SIGMOID, RELU, TANH)


def strips_of(layer: Record, sizes: tuple[int, ...] = (4, 2, 1)) -> Iterator[tuple[Count, int, Value]]:
    """A row's units, some vectors at a time: the first, their number, and which are not padding."""
    # The number is read even if it is known, as the compiler would turn a known mask into a slow shuffle.
    units = layer.place("units").load().to(INT32)
    for unit, width in blocks(layer.length, vectors(*sizes)):
        full = (layer.units >= unit + width).known
        yield unit, width, value(1, BIT).spread(width) if full else count_from(unit, width) < units


def together(rows: Count, width: int) -> Iterator[list[Count]]:
    """Some rows at a time, to be `joined`. One short vector's chain of steps would leave the core waiting."""
    for first, count in blocks(rows, sorted({max(4 * now.lanes // width, 1), 1}, reverse=True)):
        yield [first + at for at in range(count)]


def scatter(matrix: Matrix, rows: list[Count], unit: Count, numbers: Value, live: Value) -> None:
    for row, own in zip(rows, numbers.split(len(rows)), strict=True):
        matrix[row][unit] = where(live, own, 0.0)


@subroutine
def activate(layer: Record, rows: Count) -> None:
    """Turn `values` from weighted sums into the units' values."""
    values, biases = layer.values, layer.biases[0]
    for kind in cases(layer.activation, HIDDEN):
        for unit, width, live in strips_of(layer):
            bias = (biases + unit).load(width)
            for some in together(rows, width):
                z = joined([(values[row] + unit).load(width) + bias for row in some])
                scatter(values, some, unit, rules.activate(z, kind), live)


@subroutine
def _activate_back(layer: Record, rows: Count) -> None:
    """Turn `deltas` from derivatives by what the units pass on into derivatives by their net inputs."""
    values, deltas, kept, dropping = layer.values, layer.deltas, layer.kept, layer.drop_below != 0
    for kind in cases(layer.activation, HIDDEN):
        for unit, width, live in strips_of(layer, (4, 1)):
            for row in loop(rows):
                place = deltas[row] + unit
                error = Variable(place.load(width))
                for _ in when(dropping):
                    error.set(error.get() * (kept[row] + unit).load(width))
                delta = rules.back(error.get(), (values[row] + unit).load(width), kind)
                (place.replace if kind == RELU else place.store)(where(live, delta, 0.0))


@subroutine
def gaussians(layer: Record, rows: Count) -> None:
    """Turn `values` from squared distances into exp(-r / 2), and keep r. The `biases` are the log widths."""
    values, kept = layer.values, layer.kept
    for unit, width, live in strips_of(layer):
        precision = exp(-2.0 * (layer.biases[0] + unit).load(width))
        for row in loop(rows):
            r = (values[row] + unit).load(width) * precision
            kept[row][unit], values[row][unit] = r, where(live, exp(-0.5 * r), 0.0)


@subroutine
def _gaussians_back(layer: Record, rows: Count) -> None:
    """Leave in `deltas` each row's pull on the centres, and in `kept` its derivative by the log widths."""
    values, deltas, kept = layer.values, layer.deltas, layer.kept
    for unit, width, live in strips_of(layer):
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
    for _ in when(layer.drop_below != 0):
        _drop(job, layer, position, rows)


@subroutine
def _drop(job: Record, layer: Record, position: Value, rows: Value) -> None:
    key, index, drop_below, scale = job.key, layer.index, layer.drop_below, layer.scale
    for row in loop(rows):
        values, kept, passed = layer.values[row], layer.kept[row], layer.passed[row]
        for unit, width, _ in strips_of(layer, (4, 1)):
            draws = chance.draw(key, index, (position + row).to(INT32), count_from(layer.first + unit, width))
            mask = where(draws < drop_below, 0.0, scale)
            kept[unit], passed[unit] = mask, (values + unit).load(width) * mask
