"""Taking a batch through the layers and back, and learning from it."""

from functools import partial

from mlpkit.engines.fused.cpu import halves, moving, outputs, products, sparse, team, units, updates
from mlpkit.engines.fused.cpu.records import BY_ROW, GATHER, GAUSSIAN, SLAB
from mlpkit.engines.fused.cpu.staging import (
    Count,
    Record,
    either,
    loop,
    pieces,
    staged,
    subroutine,
    unrolled,
    when,
)
from mlpkit.engines.fused.cpu.values import Address, Matrix, Value, minimum, value, where


def present(job: Record, inputs: Record, order: Address) -> None:
    """Show the network the tile that `job` describes, and learn from it if `job.learning`."""
    for phase in loop(value(2)):
        job.phase = phase
        team.lead(job, partial(_take_part, job, inputs, order))


@staged
def assist(job: Record, inputs: Record, order: Address, part: Value) -> None:
    """Help the thread that calls `present`."""
    team.follow(job, part, partial(_take_part, job, inputs, order))


@subroutine
def _take_part(job: Record, inputs: Record, order: Address, part: Value) -> None:
    """Phase 0 takes some rows through the network and back. Phase 1 updates some weights from all rows."""
    order, rows = order + job.at, job.rows
    for through in either(job.phase == 0):
        if through:
            first, stop = _share(job, part, rows)
            for start, count in pieces(stop, job.chunk, first):
                _move_rows(job, inputs, start)
                _through(job, inputs, order + start, job.position + start, count)
                _move_rows(job, inputs, -start)
            continue
        for start, count in pieces(rows * job.learning, SLAB):
            action = where(start + count < rows, GATHER, job.action)
            _move_rows(job, inputs, start)
            _learn(job, inputs, order + start, part, count, action, job.carried | start)
            _move_rows(job, inputs, -start)
        for _ in when(part == job.parts - 1):
            outputs.tally(job, inputs + job.depth, order, rows)


def _share(job: Record, part: Value, total: Value) -> tuple[Value, Value]:
    """Where a part's rows begin and end, of `total`."""
    each = (total + 4 * job.parts - 1) // (4 * job.parts) * 4
    return minimum(part * each, total), minimum((part + 1) * each, total)


def _move_rows(job: Record, inputs: Record, rows: Value) -> None:
    """Make this thread's view of each layer's matrices begin that many rows later."""
    for _ in when(rows != 0):
        for index in unrolled(job.depth + 1):
            for name in BY_ROW:
                setattr(inputs + index, name, getattr(inputs + index, name) + rows)


def _through(job: Record, inputs: Record, order: Address, position: Value, rows: Value) -> None:
    """Find each layer's values and, if learning, its deltas."""
    moving.fetch(job, inputs, order, rows)
    units.drop(job, inputs, position, rows)
    weigh(job, inputs, (inputs + 1).weights, (inputs + 1).values, order, rows)
    forward(job, inputs, order, position, rows)
    for step in unrolled((job.depth - 1) * job.learning):
        _backward(job, inputs + (job.depth - 1 - step), rows)


def forward(job: Record, inputs: Record, order: Address, position: Value, rows: Count) -> None:
    """From the first layer's weighted sums to the last one's deltas."""
    for index in unrolled(job.depth, first=1):
        layer, above = inputs + index, inputs + (index + 1)
        for radial in either(layer.activation == GAUSSIAN):
            (units.gaussians if radial else units.activate)(layer, rows)
        units.drop(job, layer, position, value(rows))
        weigh(job, layer, above.weights, above.values, order, rows)
    outputs.judge(job, inputs + job.depth, order, rows)


def weigh(job: Record, below: Record, weights: Matrix, sums: Matrix, order: Address, rows: Count) -> None:
    """The weighted sums, or an RBF's squared distances, of the layer after `below`."""
    layer = below + 1

    def product(c: Matrix, *among: Value) -> None:
        for transposed in either(layer.transposed != 0):
            if not transposed:
                products.dot_product(c, below.passed, weights, rows, layer.units, *among)
                continue
            for skipping in either(layer.sparse != 0):
                if skipping:
                    sparse.product(job, c, below.passed, weights, order, value(rows), layer.length)
                    continue
                for radial in either(layer.activation == GAUSSIAN):
                    products.spread_product(c, below.passed, weights, rows, layer.length, *among, radial)

    halves.summed(job, below, layer, sums, rows, product)


def _backward(job: Record, below: Record, rows: Value) -> None:
    layer = below + 1

    def product(c: Matrix, *among: Value) -> None:
        for transposed in either(layer.transposed != 0):
            if transposed:
                products.dot_product(c, layer.deltas, layer.weights, rows, below.units, *among)
            else:
                products.spread_product(c, layer.deltas, layer.weights, rows, below.length, *among, False)

    halves.summed(job, layer, below, below.deltas, rows, product)
    units.back(below, rows)


def _learn(job: Record, inputs: Record, order: Address, part: Value, rows: Value, *how: Value) -> None:
    """Update a part's share of each layer's weights. `how` is the action, and whether a gradient is carried."""
    for index in unrolled(job.depth):
        below, layer = inputs + index, inputs + (index + 1)
        a, b, height, length = sides(below, layer.deltas)
        first, stop = _share(job, part, height)
        for radial in either(layer.activation == GAUSSIAN):
            for skipping in [False] if radial else either(layer.sparse != 0):
                if skipping:
                    sparse.list_rows(job, order, rows, first, stop)
                kind = "centres" if radial else "sparse" if skipping else "weights"
                updates.update(job, layer.weights, a, b, first, stop, length, rows, *how, kind)
        for _ in when((job.fields != 0) & (index == 0)):
            updates.confine(job, layer.weights, first, stop, length)
        for _ in when(part == 0):
            deltas = units.bias_deltas(layer)
            updates.update(job, layer.biases, deltas, deltas, 0, 1, layer.length, rows, *how, "biases")


def sides(below: Record, deltas: Matrix) -> tuple[Matrix, Matrix, Value, Value]:
    """The a and b of the gradient g[i, :] = Σ_k a[k, i] b[k, :] of the weights after `below`, and the shape of g."""
    layer = below + 1
    transposed = layer.transposed != 0
    return (
        where(transposed, below.passed, deltas),
        where(transposed, deltas, below.passed),
        where(transposed, below.units, layer.units),
        where(transposed, layer.length, below.length),
    )
