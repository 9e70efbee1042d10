"""What the kernel calls: loading a member, ordering its rows, and the passes through its layers.

`inputs` is the first of a thread's layers, and `inputs + n` the n-th after it.
"""

from functools import partial

from mlpkit.engines import chance
from mlpkit.engines.fused.cpu import lookahead, products, sparse, team, units, updates
from mlpkit.engines.fused.cpu.layout import BY_ROW, GATHER, GAUSSIAN, LABELS, SLAB, SOON, TARGETS, WEIGHT, X
from mlpkit.engines.fused.cpu.staging import (
    Count,
    Record,
    Variable,
    blocks,
    either,
    loop,
    pieces,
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
def claim(job: Record, counter: Address) -> Value:
    """Add 1 to a counter that the threads share, and give what it was."""
    return Value(now.builder.atomic_rmw("add", counter.ir, value(1).ir, "monotonic"))


@staged
def is_set(job: Record, flag: Address) -> Value:
    return team.read(flag)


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
def present(job: Record, inputs: Record, order: Address, signals: Address) -> None:
    """Show the network the tile that `job` describes, and learn from it if `job.learning`."""
    for single in either((job.rows == 1) & (job.carried == 0)):
        if single:
            _present_one(job, inputs, order + job.at, job.position, value(0))
            continue
        for phase in loop(value(2)):
            job.phase = phase
            team.lead(job, signals, partial(_take_part, job, inputs, order))


@staged
def assist(job: Record, inputs: Record, order: Address, signals: Address, part: Value) -> None:
    """Help the thread that calls `present`."""
    team.follow(signals, part, partial(_take_part, job, inputs, order))


@subroutine
def _take_part(job: Record, inputs: Record, order: Address, part: Value) -> None:
    """Phase 0 takes some rows through the network and back. Phase 1 updates some weights from all rows."""
    order, rows = order + job.at, job.rows
    for through in either(job.phase == 0):
        if through:
            first, stop = _share(job, part, rows)
            for start, count in pieces(stop, job.chunk, first):
                _move_rows(job, inputs, start)
                _through(job, inputs, order + start, job.position + start, value(0), count)
                _move_rows(job, inputs, -start)
            continue
        for start, count in pieces(rows * job.learning, SLAB):
            action = where(start + count < rows, GATHER, job.action)
            _move_rows(job, inputs, start)
            _learn(job, inputs, order + start, part, value(0), count, action, job.carried | start)
            _move_rows(job, inputs, -start)
        with when(part == job.parts - 1):
            units.tally(job, inputs + job.depth, order, rows)


def _share(job: Record, part: Count, total: Value) -> tuple[Count, Value]:
    """Where a part's rows begin and end, of `total`. A part known when compiling is the only one."""
    if isinstance(part, int):
        return 0, total
    each = Variable(total)
    with when(job.parts > 1):
        each.set((total + 4 * job.parts - 1) // (4 * job.parts) * 4)
    return minimum(part * each.get(), total), minimum((part + 1) * each.get(), total)


def _move_rows(job: Record, inputs: Record, rows: Value) -> None:
    """Make this thread's view of each layer's matrices begin that many rows later."""
    with when(rows != 0):
        for index in loop(job.depth + 1):
            for name in BY_ROW:
                setattr(inputs + index, name, getattr(inputs + index, name) + rows)


@staged
def present_run(job: Record, inputs: Record, order: Address) -> None:
    """Show the tile's rows one at a time, with fewer visits to the first layer's weights than that would take."""
    first, order, position, rows = inputs + 1, order + job.at, job.position, job.rows
    _fetch(job, inputs, order, rows)
    _drop(job, inputs, position, rows)
    for narrow in either(job.narrow != 0):
        if narrow:
            x = inputs.passed
            products.dot_product(first.values, x, first.weights, 1, first.units, inputs.length)
            for t in loop(rows):
                _present_one(job, inputs, order + t, position + t, value(1))
                soon = job.examples[X] + order[t + 3].to(INT64) * inputs.units
                updates.update_and_weigh(job, first, x[t], x[minimum(t + 1, rows - 1)], soon, inputs.length)
            continue
        for weights, sums in ((first.weights, job.by_weights), (job.momenta, job.by_momenta)):
            _forward(job, inputs, first, weights, sums, order, rows)
        lookahead.overlap(job, inputs, rows)
        for t in loop(rows):
            lookahead.weigh(job, first, t)
            _present_one(job, inputs, order + t, position + t, value(1))
            lookahead.remember(job, first, t)
        for skipping in either(first.sparse != 0):
            if skipping:
                sparse.list_rows(job, order, rows, value(0), inputs.units)
            lookahead.catch_up(job, first.weights, *_sides(inputs, first, job.past), rows, skipping)


@subroutine
def _present_one(job: Record, inputs: Record, order: Address, position: Value, skip: Value) -> None:
    """The caller sees to the weights of the first `skip` layers."""
    _through(job, inputs, order, position, skip, 1)
    with when(job.learning != 0):
        _learn(job, inputs, order, 0, skip, 1, job.action, value(0))
    units.tally(job, inputs + job.depth, order, 1)


def _through(job: Record, inputs: Record, order: Address, position: Value, skip: Value, rows: Count) -> None:
    """Find each layer's values and, if learning, its deltas."""
    depth = job.depth
    with when(skip == 0):
        _fetch(job, inputs, order, rows)
    for index in loop(depth):
        below, layer = inputs + index, inputs + (index + 1)
        for radial in either(layer.activation == GAUSSIAN):
            with when(index >= skip):
                _drop(job, below, position, rows)
                _forward(job, below, layer, layer.weights, layer.values, order, rows, radial)
            with when(index < depth - 1):
                (units.gaussians if radial else units.activate)(layer, rows)
    units.judge(job, inputs + depth, order, rows)
    for step in loop((depth - 1) * job.learning):
        _backward(inputs + (depth - 1 - step), inputs + (depth - step), rows)


def _learn(
    job: Record, inputs: Record, order: Address, part: Count, skip: Value, rows: Count, *how: Value
) -> None:
    """Update a part's share of each layer's weights. `how` is the action, and whether a gradient is carried."""
    for index in loop(job.depth):
        below, layer = inputs + index, inputs + (index + 1)
        gaussian = layer.activation == GAUSSIAN
        with when(index >= skip):
            a, b, height, length = _sides(below, layer, layer.deltas)
            first, stop = _share(job, part, height)
            for radial in either(gaussian):
                for skipping in [False] if radial or isinstance(rows, int) else either(layer.sparse != 0):
                    if skipping:
                        sparse.list_rows(job, order, rows, first, stop)
                    kind = "centres" if radial else "sparse" if skipping else "weights"
                    updates.update(job, layer.weights, a, b, first, stop, length, rows, *how, kind)
            with when((job.fields != 0) & (index == 0)):
                updates.confine(job, layer.weights, first, stop, length)
        with when(value(part) == 0):
            deltas = where(gaussian, layer.kept, layer.deltas)
            updates.update(job, layer.biases, deltas, deltas, 0, 1, layer.length, rows, *how, "biases")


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
            ahead = minimum(count, 4 * line)
            for at in loop(ahead + (2 * line - 2), line):
                (x + soon * count + minimum(at, ahead - 1)).prefetch(level=2)
            for end in (0, outputs - 1):
                (examples[TARGETS] + soon * outputs + end).prefetch(level=2)
            (examples[WEIGHT] + soon * job.weighted).prefetch()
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
    job: Record, below: Record, layer: Record, weights: Matrix, sums: Matrix, order: Address, rows: Count,
    radial: bool = False,
) -> None:  # fmt: skip
    for transposed in [True] if radial else either(layer.transposed != 0):
        if not transposed:
            products.dot_product(sums, below.passed, weights, rows, layer.units, below.length)
            continue
        for skipping in [False] if radial else either(layer.sparse != 0):
            if skipping:
                sparse.product(job, sums, below.passed, weights, order, value(rows), layer.length)
            else:
                products.spread_product(sums, below.passed, weights, rows, layer.length, below.units, radial)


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
