"""What the kernel calls: loading a member, ordering its rows, and the passes through its layers.

`inputs` is the first of a thread's layers, and `inputs + n` the n-th after it.
"""

from mlpkit.engines import chance
from mlpkit.engines.fused.cpu import lookahead, products, units, updates
from mlpkit.engines.fused.cpu.layout import GAUSSIAN, LABELS, SOON, TARGETS, WEIGHT, X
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
    Matrix,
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
        layer, fan_in, shift = inputs + (index + 1), (inputs + index).units, plane * job.plane
        own, theirs = layer.weights, flat + layer.weights_at
        copy_row(layer.biases[0] + shift, flat + layer.biases_at, layer.units)
        for transposed in either(layer.transposed != 0):
            for unit, count in blocks(layer.units, (8, 1) if transposed else (1,)):
                if not transposed:
                    copy_row(own[unit] + shift, theirs + unit * fan_in, fan_in)
                    continue
                for source in loop(fan_in):
                    row = own[source] + shift + unit
                    for one in range(count):
                        copy(row + one, theirs + (unit + one) * fan_in + source, 0)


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


@staged
def present(job: Record, inputs: Record, order: Address, at: Value, position: Value, rows: Value) -> None:
    """Show the network the rows that `order` lists from `at` on, and learn from them if `job.learning`."""
    for single in either((rows == 1) & (job.carried == 0)):
        _present(job, inputs, order + at, position, value(0), 1 if single else rows)


@staged
def present_run(job: Record, inputs: Record, order: Address, at: Value, position: Value, rows: Value) -> None:
    """As `present` on each row in turn, but with the first layer's weights left to `lookahead`."""
    first = inputs + 1
    _fetch(job, inputs, order + at, rows)
    _drop(job, inputs, position, rows)
    _forward(inputs, first, first.weights, job.by_weights, rows)
    _forward(inputs, first, job.momenta, job.by_momenta, rows)
    lookahead.overlap(job, inputs, rows)
    for t in loop(rows):
        lookahead.weigh(job, first, t)
        _present(job, inputs, order + at + t, position + t, value(1), 1)
        lookahead.remember(job, first, t)
    lookahead.catch_up(job, first.weights, *_sides(inputs, first, job.past), rows)


@subroutine
def _present(job: Record, inputs: Record, order: Address, position: Value, skip: Value, rows: Count) -> None:
    """The caller sees to the weights of the first `skip` layers."""
    depth = job.depth
    with when(skip == 0):
        _fetch(job, inputs, order, rows)
    for index in loop(depth):
        below, layer = inputs + index, inputs + (index + 1)
        for radial in either(layer.activation == GAUSSIAN):
            with when(index >= skip):
                _drop(job, below, position, rows)
                _forward(below, layer, layer.weights, layer.values, rows, radial)
            with when(index < depth - 1):
                (units.gaussians if radial else units.activate)(layer, rows)
    units.judge(job, inputs + depth, order, rows)
    for step in loop((depth - 1) * job.learning):
        _backward(inputs + (depth - 1 - step), inputs + (depth - step), rows)
    for index in loop(depth * job.learning):
        below, layer = inputs + index, inputs + (index + 1)
        gaussian = layer.activation == GAUSSIAN
        with when(index >= skip):
            sides = _sides(below, layer, layer.deltas)
            for radial in either(gaussian):
                updates.update(job, layer.weights, *sides, rows, "centres" if radial else "weights")
        deltas = where(gaussian, layer.kept, layer.deltas)
        updates.update(job, layer.biases, deltas, deltas, 1, layer.length, rows, "biases")
    with when(job.fields != 0):
        updates.confine(job, (inputs + 1).weights, *_sides(inputs, inputs + 1, inputs.deltas)[2:])


@subroutine
def _fetch(job: Record, inputs: Record, order: Address, rows: Count) -> None:
    """Give the input layer its rows of x, and ask memory for those that come soon."""
    examples, count, values = job.examples, inputs.units, inputs.values
    x, whole = examples[X], count & -now.lanes
    rest = count_from(whole, now.lanes) < count.to(INT32)
    far, outputs, line = job.far != 0, (inputs + job.depth).units, 512 // now.bits
    for row in loop(rows):
        with when(far):
            soon = order[row + SOON].to(INT64)
            for at in loop(minimum(count, 4 * line) + (2 * line - 1), line):
                (x + soon * count + at).prefetch()
            (examples[TARGETS] + soon * outputs).prefetch()
            (examples[WEIGHT] + soon).prefetch()
            (examples[LABELS].view(INT32) + soon).prefetch()
        source, target = x + order[row].to(INT64) * count, values[row]
        for in_place in either(whole == count):  # Rows that need no padding need no copy.
            if in_place:
                values[row] = source
                continue
            for at, width in blocks(whole, vectors(4, 1)):
                target[at] = (source + at).load(width)
            target[whole] = (source + whole).load_where(rest)


def _drop(job: Record, layer: Record, position: Value, rows: Count) -> None:
    with when(layer.drop_below != 0):
        units.drop(job, layer, position, value(rows))


def _forward(
    below: Record, layer: Record, weights: Matrix, sums: Matrix, rows: Count, radial: bool = False
) -> None:
    for transposed in [True] if radial else either(layer.transposed != 0):
        if transposed:
            products.spread_product(sums, below.passed, weights, rows, layer.length, below.units, radial)
        else:
            products.dot_product(sums, below.passed, weights, rows, layer.units, below.length)


def _backward(below: Record, layer: Record, rows: Count) -> None:
    operands = below.deltas, layer.deltas, layer.weights, rows
    for transposed in either(layer.transposed != 0):
        if transposed:
            products.dot_product(*operands, below.units, layer.length)
        else:
            products.spread_product(*operands, below.length, layer.units, False)
    for radial in either(below.activation == GAUSSIAN):
        (units.gaussians_back if radial else units.activate_back)(below, rows)


def _sides(below: Record, layer: Record, deltas: Matrix) -> tuple[Matrix, Matrix, Value, Value]:
    """The a and b of the weights' gradient, g[i, :] = Σ_k a[k, i] b[k, :], and the rows and length of g."""
    transposed = layer.transposed != 0
    return (
        where(transposed, below.passed, deltas),
        where(transposed, deltas, below.passed),
        where(transposed, below.units, layer.units),
        where(transposed, layer.length, below.length),
    )
