"""What the kernel calls: loading a member, ordering its rows, and the passes through its layers.

`inputs` is the first of a thread's layers, and `inputs + n` the n-th after it.
"""

from mlpkit.engines import chance
from mlpkit.engines.fused.cpu import products, units
from mlpkit.engines.fused.cpu.layout import AHEAD, GAUSSIAN
from mlpkit.engines.fused.cpu.staging import (
    Count,
    Record,
    blocks,
    either,
    loop,
    staged,
    subroutine,
    vectors,
    when,
)
from mlpkit.engines.fused.cpu.values import (
    BIT,
    INT32,
    INT64,
    Address,
    Value,
    count_from,
    minimum,
    now,
    value,
    where,
)


@staged
def claim(job: Record, counter: Address, step: Value) -> Value:
    """Add to a counter that the threads share, and give what it was."""
    return Value(now.builder.atomic_rmw("add", counter.ir, step.ir, "monotonic"))


@staged
def is_set(job: Record, flag: Address) -> Value:
    return Value(now.builder.load_atomic(flag.ir, "monotonic", 8, typ=INT64))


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
        layer, fan_in = inputs + (index + 1), (inputs + index).units
        own, theirs, pitch = layer.weights + plane * job.plane, flat + layer.weights_at, layer.weights_pitch
        copy_row(layer.biases + plane * job.plane, flat + layer.biases_at, layer.units)
        for transposed in either(layer.transposed != 0):
            for unit, count in blocks(layer.units, (8, 1) if transposed else (1,)):
                if not transposed:
                    copy_row(own + unit * pitch, theirs + unit * fan_in, fan_in)
                    continue
                for source in loop(fan_in):
                    for one in range(count):
                        copy(own + source * pitch + unit + one, theirs + (unit + one) * fan_in + source, 0)


@staged
def arrange(job: Record, order: Address, rows: Address, count: Value, start: Value, length: Value) -> None:
    """Fill `order` with the rows that come from position `start` on. Past the last, it repeats."""
    total, key, shuffle = count.to(INT32), job.key, job.shuffle != 0
    bits = 31 - Value(now.builder.ctlz(total.ir, BIT(0)))
    for at in loop(length + AHEAD + 15, 16):
        positions = minimum(count_from(start + at, 16), total - 1)
        for shuffled in either(shuffle):
            order[at] = chance.shuffled(positions, total, key, bits) if shuffled else positions
    for at in loop(length + AHEAD):
        order[at] = rows[order[at].to(INT64)]


@staged
def present(job: Record, inputs: Record, order: Address, at: Value, position: Value, rows: Value) -> None:
    """Show the network the rows that `order` lists from `at` on, and learn from them if `job.learning`."""
    for single in either(rows == 1):
        _present(job, inputs, order + at, position, 1 if single else rows)


@subroutine
def _present(job: Record, inputs: Record, order: Address, position: Value, rows: Count) -> None:
    depth, learning = job.depth, job.learning != 0
    fetch(job, inputs, order, rows)
    for index in loop(depth):
        below, layer = inputs + index, inputs + (index + 1)
        with when(below.drop_below != 0):
            units.drop(job, below, position, value(rows))
        for radial in either(layer.activation == GAUSSIAN):
            forward(below, layer, layer.weights, layer.values, rows, radial)
            with when(index < depth - 1):
                (units.gaussians if radial else units.activate)(layer, rows)
    units.judge(job, inputs + depth, order, rows)
    with when(learning):
        for step in loop(depth):
            below, layer = inputs + (depth - step - 1), inputs + (depth - step)
            with when(step < depth - 1):
                _backward(below, layer, rows)
            _learn(job, below, layer, rows)


def fetch(job: Record, inputs: Record, order: Address, rows: Count) -> None:
    """Copy rows of x to the input layer, and ask memory for those that come soon."""
    x, count, values, pitch = job.x, inputs.units, inputs.values, inputs.pitch
    whole = count & -now.lanes
    rest = count_from(whole, now.lanes) < count.to(INT32)
    for row in loop(rows):
        source, target = x + order[row].to(INT64) * count, values + row * pitch
        for at, width in blocks(whole, vectors(4, 1)):
            target[at] = (source + at).load(width)
        with when(whole < count):
            target[whole] = (source + whole).load_where(rest)
    with when(job.far != 0):
        targets, outputs, weight, labels = (
            job.targets,
            (inputs + job.depth).units,
            job.weight,
            job.labels.view(INT32),
        )
        for row in loop(rows):
            soon, line = order[row + AHEAD].to(INT64), 512 // now.bits
            for at in loop(minimum(count, 4 * line) + 2 * line - 1, line):
                (x + soon * count + at).prefetch()
            for place in (targets + soon * outputs, weight + soon, labels + soon):
                place.prefetch()


def forward(below: Record, layer: Record, weights: Address, sums: Address, rows: Count, radial: bool) -> None:
    operands = sums, layer.pitch, below.passed, below.pitch, weights, layer.weights_pitch, rows
    for transposed in [True] if radial else either(layer.transposed != 0):
        if transposed:
            products.spread_product(*operands, layer.length, below.units, radial)
        else:
            products.dot_product(*operands, layer.units, below.length)


def _backward(below: Record, layer: Record, rows: Count) -> None:
    operands = below.deltas, below.pitch, layer.deltas, layer.pitch, layer.weights, layer.weights_pitch, rows
    for transposed in either(layer.transposed != 0):
        if transposed:
            products.dot_product(*operands, below.units, layer.length)
        else:
            products.spread_product(*operands, below.length, layer.units, False)
    for radial in either(below.activation == GAUSSIAN):
        (units.gaussians_back if radial else units.activate_back)(below, rows)


def sides(below: Record, layer: Record) -> tuple[Address, Value, Address, Value, Value, Value]:
    """The weights' gradient is Σ_k a[k, i] b[k, :]. This gives a and b with their pitches, and its shape."""
    transposed = layer.transposed != 0
    as_transposed = below.passed, below.pitch, layer.deltas, layer.pitch, below.units, layer.length
    otherwise = layer.deltas, layer.pitch, below.passed, below.pitch, layer.units, below.length
    return tuple(where(transposed, a, b) for a, b in zip(as_transposed, otherwise, strict=True))


def _learn(job: Record, below: Record, layer: Record, rows: Count) -> None:
    gaussian = layer.activation == GAUSSIAN
    for radial in either(gaussian):
        kind = "centres" if radial else "weights"
        products.update(job, layer.weights, layer.weights_pitch, *sides(below, layer), rows, kind)
    deltas, pitch = where(gaussian, layer.kept, layer.deltas), layer.pitch
    products.update(job, layer.biases, pitch, deltas, 0, deltas, pitch, 1, layer.length, rows, "biases")
