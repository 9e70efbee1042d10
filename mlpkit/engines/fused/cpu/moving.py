"""Bringing a member and its examples into a thread's memory, and the member out again.

`inputs` is the first of a thread's layers, and `inputs + n` the n-th after it.
"""

from mlpkit.engines import chance
from mlpkit.engines.fused.cpu.records import LABELS, SOON, TARGETS, WEIGHT, X
from mlpkit.engines.fused.cpu.staging import Record, blocks, either, loop, staged, subroutine, vectors, when
from mlpkit.engines.fused.cpu.values import BIT, INT32, INT64, Address, Value, count_from, minimum, now, value


@staged
def claim(job: Record, counter: Address) -> Value:
    """Add 1 to a counter that the threads share, and give what it was."""
    return Value(now.builder.atomic_rmw("add", counter.ir, value(1).ir, "monotonic"))


@staged
def load(job: Record, inputs: Record, plane: Value, flat: Address) -> None:
    """Fill a plane from parameters that are flattened in the module's order."""
    _move(job, inputs, plane, flat, True)


@staged
def save(job: Record, inputs: Record, plane: Value, flat: Address) -> None:
    _move(job, inputs, plane, flat, False)


@subroutine
def _move(job: Record, inputs: Record, plane: Value, flat: Address, inward: bool) -> None:
    def copy(own: Address, theirs: Address, width: int) -> None:
        source, target = (theirs, own) if inward else (own, theirs)
        target.store(source.load(width))

    def copy_row(own: Address, theirs: Address, count: Value) -> None:
        for at, width in blocks(count, (now.lanes, 1)):
            copy(own + at, theirs + at, width)

    for index in loop(job.depth):
        below, layer, shift = inputs + index, inputs + (index + 1), plane * job.plane
        fan_in, pitch = below.units, below.whole
        own, theirs = layer.weights, flat + layer.weights_at + layer.first * pitch + below.first
        copy_row(layer.biases[0] + shift, flat + layer.biases_at + layer.first, layer.units)
        for transposed in either(layer.transposed != 0):
            for unit, count in blocks(layer.units, (8, 1) if transposed else (1,)):
                if not transposed:
                    copy_row(own[unit] + shift, theirs + unit * pitch, fan_in)
                    continue
                for source in loop(fan_in):
                    row = own[source] + shift + unit
                    for one in range(count):
                        copy(row + one, theirs + (unit + one) * pitch + source, 0)


@staged
def arrange(job: Record, order: Address, rows: Address, count: Value, start: Value, length: Value) -> None:
    """Fill `order` with the rows that come from position `start` on. Past the last, it repeats."""
    total, key, shuffle = count.to(INT32), job.key, count > job.most_unshuffled
    bits = 31 - Value(now.builder.ctlz(total.ir, BIT(0)))
    for at in loop(length + SOON + 15, 16):
        positions = minimum(count_from(start + at, 16), total - 1)
        for shuffled in either(shuffle):
            order[at] = chance.shuffled(positions, total, key, bits) if shuffled else positions
    for at in loop(length + SOON):
        order[at] = rows[order[at].to(INT64)]


@subroutine
def fetch(job: Record, inputs: Record, order: Address, rows: Value) -> None:
    """Give the input layer its rows of x, and ask memory for those that come soon."""
    examples, count, pitch, values = job.examples, inputs.units, inputs.whole, inputs.values
    x, whole = examples[X] + inputs.first, count & -now.lanes
    rest = count_from(whole, now.lanes) < count.to(INT32)
    far, outputs, line = job.far != 0, (inputs + job.depth).units, 512 // now.bits

    def beside(example: Value) -> list[Address]:
        targets = examples[TARGETS] + example * outputs
        label, weight = examples[LABELS].view(INT32) + example, examples[WEIGHT] + example * job.weighted
        return [targets, targets + (outputs - 1), label, weight]

    with when(job.remote != 0):  # Only so short a loop waits for many rows at once.
        for row in loop(rows):
            example = order[row].to(INT64)
            for place in (x + example * pitch, *beside(example)):
                place.touch()
    for row in loop(rows):
        with when(far):
            soon, ahead = order[row + SOON].to(INT64), minimum(count, 4 * line)
            for at in loop(ahead + (2 * line - 2), line):
                (x + soon * pitch + minimum(at, ahead - 1)).prefetch(level=2)
            for place in beside(soon):
                place.prefetch(level=2)
        source, target = x + order[row].to(INT64) * pitch, values[row]
        for in_place in either(job.in_place != 0):
            if in_place:
                values[row] = source
                continue
            for at, width in blocks(whole, vectors(4, 1)):
                target[at] = (source + at).load(width)
            target[whole] = (source + whole).load_where(rest)
