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
    def copy(own: list[Address], theirs: list[Address], width: int, turned: bool = False) -> None:
        sources, targets = (theirs, own) if inward else (own, theirs)
        rows = [source.load(width) for source in sources]
        for target, row in zip(targets, _turned(rows) if turned else rows, strict=True):
            target.store(row)

    def copy_row(own: Address, theirs: Address, count: Value) -> None:
        for at, width in blocks(count, (now.lanes, 1)):
            copy([own + at], [theirs + at], width)

    for index in loop(job.depth):
        below, layer, shift = inputs + index, inputs + (index + 1), plane * job.plane
        fan_in, pitch = below.units, below.whole
        own, theirs = layer.weights, flat + layer.weights_at + layer.first * pitch + below.first
        copy_row(layer.biases[0] + shift, flat + layer.biases_at + layer.first, layer.units)
        for transposed in either(layer.transposed != 0):
            if not transposed:
                for unit in loop(layer.units):
                    copy_row(own[unit] + shift, theirs + unit * pitch, fan_in)
                continue
            for first, count in blocks(layer.units, (16, 4, 1)):
                for source, side in blocks(fan_in, (4, 1) if count > 1 else (1,)):
                    for unit in (first + at for at in range(0, count, side)):
                        rows = [own[source + n] + shift + unit for n in range(side)]
                        copy(
                            rows,
                            [theirs + (unit + n) * pitch + source for n in range(side)],
                            side,
                            turned=True,
                        )


def _turned(rows: list[Value]) -> list[Value]:
    """The transpose of a square whose side is a power of two."""
    side, half = len(rows), len(rows) // 2
    woven = [lane + other for lane in range(side) for other in (0, side)]
    for _ in range(side.bit_length() - 1):
        rows = [
            a.pick(lanes, b)
            for a, b in zip(rows, rows[half:], strict=False)
            for lanes in (woven[:side], woven[side:])
        ]
    return rows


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
    far, outputs, line = job.far != 0, (inputs + job.depth).units, now.line

    def beside(example: Value) -> list[Address]:
        targets = examples[TARGETS] + example * outputs
        label, weight = examples[LABELS].view(INT32) + example, examples[WEIGHT] + example * job.weighted
        return [targets, targets + (outputs - 1), label, weight]

    for _ in when(job.remote != 0):  # Only so short a loop waits for many rows at once.
        for row in loop(rows):
            example = order[row].to(INT64)
            for place in (x + example * pitch, *beside(example)):
                place.touch()
    for row in loop(rows):
        for _ in when(far):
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
