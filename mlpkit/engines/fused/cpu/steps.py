"""One example's step on a layer, whose gradient is g[i, :] = a[i] b[:].

Such a step is limited by storing the weights, so the visit also does a product for nothing: the deltas of the
layer below or, in the first layer, the next example's weighted sums. Each is a `halves.Product`.
"""

from mlpkit.engines.fused.cpu import units
from mlpkit.engines.fused.cpu.products import LONG_SIDE, columns, new_sum, store_sums
from mlpkit.engines.fused.cpu.records import GAUSSIAN, SGD
from mlpkit.engines.fused.cpu.staging import Record, blocks, either, loop, subroutine, vectors
from mlpkit.engines.fused.cpu.updates import single_steps
from mlpkit.engines.fused.cpu.values import Address, Matrix, Value, now


def step_and_weigh(job: Record, layer: Record, x: list[Address], sums: Matrix, *among: Value) -> None:
    """x is this example's inputs, the next one's, and some that are wanted soon."""
    operands, deltas, (shown, coming, soon) = (job, layer.weights, sums[0], *among), layer.deltas[0], x
    for transposed in either(layer.transposed != 0):
        if not transposed:
            _with_dot(*operands, deltas, shown, layer.units, coming, soon)
            continue
        for radial in either(layer.activation == GAUSSIAN):
            _with_spread(*operands, shown, deltas, layer.length, coming, radial)


def step_and_pass_back(job: Record, below: Record, sums: Matrix, *among: Value) -> None:
    layer = below + 1
    operands, x, deltas = (job, layer.weights, sums[0], *among), below.passed[0], layer.deltas[0]
    for transposed in either(layer.transposed != 0):
        if transposed:
            _with_dot(*operands, x, deltas, below.units)
        else:
            _with_spread(*operands, deltas, x, below.length)


def step_biases(job: Record, layer: Record) -> None:
    biases, deltas = layer.biases[0], units.bias_deltas(layer)[0]
    for _, act in single_steps(job, False):
        for at in loop(layer.length, now.lanes):
            act(biases + at, (deltas + at).load(now.lanes))


@subroutine
def _with_dot(
    job: Record, weights: Matrix, sums: Address, first: Value, stop: Value, a: Address, b: Address, rows: Value,
    coming: Address | None = None, soon: Address | None = None,
) -> None:  # fmt: skip
    """sums[i] is row i's old weights · b, or its new weights · `coming`. It may write a few sums too many."""
    for optimizer, act in single_steps(job, True):
        for i, height in blocks(rows, LONG_SIDE if optimizer == SGD else (1,)):
            own = [(weights[i + row], a[i + row], new_sum()) for row in range(height)]
            for k, width in blocks((stop + (now.lanes - 1)) & -now.lanes, vectors(2, 1), first=first):
                if soon:
                    (soon + k).prefetch(level=2)
                for at in range(0, width, now.lanes):
                    vector = (b + k + at).load(now.lanes)
                    other = (coming + k + at).load(now.lanes) if coming else vector
                    for row, number, total in own:
                        old, new = (row + k + at).load(now.lanes), act(row + k + at, number * vector)
                        total.add((new if coming else old) * other)
            store_sums([sums + i], [[total for _, _, total in own]], whole=True)


@subroutine
def _with_spread(
    job: Record, weights: Matrix, sums: Address, first: Value, stop: Value, a: Address, b: Address, length: Value,
    coming: Address | None = None, radial: bool = False,
) -> None:  # fmt: skip
    """sums[:] is Σ_i a[i] times row i's old weights, or Σ_i `coming`[i] times its new ones."""
    for _, act in single_steps(job, not radial):
        for j, width in blocks(length, vectors(4, 3, 2, 1), even=True):
            own = [(at.load(now.lanes), new_sum()) for at in columns(b + j, width)]
            for i in loop(stop, first=first):
                number, other = a[i], (coming or a)[i]
                for place, (vector, total) in zip(columns(weights[i] + j, width), own, strict=True):
                    old = place.load(now.lanes)
                    new = act(place, ((number - old) if radial else number) * vector)
                    total.add((new - other) * (new - other) if radial else other * (new if coming else old))
            for place, (_, total) in zip(columns(sums + j, width), own, strict=True):
                place.store(total.get())
