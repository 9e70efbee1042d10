"""JAX: an epoch is one compiled `scan` over donated weights, in true float32.

On a GPU the networks go through `vmap`, and the orders are drawn on the card. On a CPU each core is a device
of `pmap`, with `vmap` or `lax.map` inside, and NumPy draws the orders, because XLA sorts slowly there.
`tuned` sets two of XLA's flags for the process: AVX-512 where there is any, and a whole `scan` as one function.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache, partial
from itertools import count, pairwise, product
from math import gcd, log, prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cells import BETA2, EPSILON, MOMENTUM, Cell, Layers, Run, cores

HIGHEST = jax.lax.Precision.HIGHEST
COMPILE_SECONDS = 75
TUNED = (
    "--xla_cpu_prefer_vector_width=512 "
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
)
UNITS = {"sigmoid": jax.nn.sigmoid, "tanh": jnp.tanh, "relu": jax.nn.relu, "linear": lambda net: net}


@dataclass(frozen=True)
class Form:
    mapping: str = "vmap"  # Or "map": one network after another.
    unroll: int = 1
    wide: bool = True  # Each matrix has its longer side contiguous; otherwise it is (inputs, outputs).
    devices: int = 1
    shared: bool = False  # All networks see the rows in one order.

    def __str__(self) -> str:
        return f"{self.mapping}{'' if self.wide else ', in×out'}, unroll {self.unroll}"

    def flips(self, cell: Cell) -> list[bool]:
        """Which layers are held as (inputs, outputs)."""
        return [outputs > inputs or not self.wide for inputs, outputs in pairwise(cell.sizes)]


def candidates(cell: Cell, shared: bool) -> list[Form]:
    if shared and cell.members == 1:
        return []
    if cell.device != "cpu":
        return [Form(unroll=unroll, shared=shared) for unroll in (1, 16)]
    devices = gcd(cell.members, jax.local_device_count())
    mappings = ("vmap", "map") if cell.members > devices else ("vmap",)
    unrolls = (1, 4) if cell.batch == 1 else (1,)
    layouts = (True,) if all(Form().flips(cell)) else (True, False)
    return [Form(*choice, devices, shared) for choice in product(mappings, unrolls, layouts)]


def _loss(layers: Any, x: Any, targets: Any, cell: Cell, form: Form) -> Any:
    for layer, ((weights, biases), flipped) in enumerate(zip(layers, form.flips(cell), strict=True)):
        weights = weights if flipped else weights.T
        if layer == 0 and cell.hidden == "gaussian":
            x = jnp.exp(-0.5 * _square_distances(x, weights) * jnp.exp(-2 * biases))
            continue
        x = jnp.matmul(x, weights, precision=HIGHEST) + biases
        if layer < len(layers) - 1:
            x = UNITS[cell.hidden](x)
    if cell.output == "softmax":
        return -(targets * jax.nn.log_softmax(x)).sum() / cell.batch
    return 0.5 * jnp.square(UNITS[cell.output](x) - targets).sum() / cell.batch


def _square_distances(x: Any, centres: Any) -> Any:
    """x: (batch, inputs), centres: (inputs, units) -> (batch, units)."""
    if len(x) == 1:
        return jnp.square(x.T - centres).sum(0, keepdims=True)
    products = jnp.matmul(x, centres, precision=HIGHEST)
    return jnp.square(x).sum(1, keepdims=True) - 2 * products + jnp.square(centres).sum(0)


def _update(state: Any, gradients: Any, cell: Cell) -> Any:
    """The state is weights and velocities for SGD; and weights, two moments and a count of steps for Adam."""
    if cell.optimizer == "sgd":
        velocities = jax.tree.map(lambda v, g: MOMENTUM * v + g, state[1], gradients)
        return jax.tree.map(lambda w, v: w - cell.rate * v, state[0], velocities), velocities
    means = jax.tree.map(lambda m, g: MOMENTUM * m + (1 - MOMENTUM) * g, state[1], gradients)
    squares = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, state[2], gradients)
    steps = state[3] + 1
    root = jnp.sqrt(-jnp.expm1(steps * log(BETA2)))
    rate = cell.rate * root / -jnp.expm1(steps * log(MOMENTUM))
    layers = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v) + EPSILON * root), state[0], means, squares
    )
    return layers, means, squares, steps


def _state(cell: Cell, layers: Any, count: Any) -> Any:
    return (layers, layers) if cell.optimizer == "sgd" else (layers, layers, layers, count)


def _epoch(cell: Cell, form: Form) -> Callable[..., Any]:
    """(state, order: ([members,] steps, batch), x, targets) -> state."""

    def epoch(state: Any, order: Any, x: Any, targets: Any) -> Any:
        def step(state: Any, rows: Any) -> tuple[Any, None]:
            batch = (a.at[rows].get(mode="promise_in_bounds") if cell.steps > 1 else a for a in (x, targets))
            return _update(state, jax.grad(_loss)(state[0], *batch, cell, form), cell), None

        return jax.lax.scan(step, state, order, unroll=form.unroll)[0]

    def in_turn(state: Any, order: Any, x: Any, targets: Any) -> Any:
        if form.shared:
            return jax.lax.map(lambda own: epoch(own, order, x, targets), state)
        return jax.lax.map(lambda own: epoch(own[0], own[1], x, targets), (state, order))

    return in_turn if form.mapping == "map" else jax.vmap(epoch, (0, None if form.shared else 0, None, None))


def _leading(cell: Cell, form: Form) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes that `pmap` adds to everything, and those that count networks."""
    outer = (form.devices,) if form.devices > 1 else ()
    return outer, (*outer, cell.members // form.devices)


def _order_shape(cell: Cell, form: Form) -> tuple[int, ...]:
    outer, members = _leading(cell, form)
    batch = cell.batch if cell.steps > 1 else 1  # A full batch needs no order.
    return (*(outer if form.shared else members), cell.steps, batch)


@cache
def compiled(cell: Cell, form: Form) -> Any:
    outer, members = _leading(cell, form)

    def floats(*shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    layers = [
        (floats(*members, *((n, m) if flipped else (m, n))), floats(*members, m))
        for (n, m), flipped in zip(pairwise(cell.sizes), form.flips(cell), strict=True)
    ]
    order = jax.ShapeDtypeStruct(_order_shape(cell, form), jnp.uint32)
    data = [floats(*outer, cell.rows, size) for size in (cell.sizes[0], cell.sizes[-1])]
    transform: Any = jax.pmap if outer else jax.jit
    state = _state(cell, layers, floats(*members))
    return transform(_epoch(cell, form), donate_argnums=0).lower(state, order, *data).compile()


@partial(jax.jit, static_argnums=1)
def _draw_on_device(epoch: Any, shape: tuple[int, ...]) -> Any:
    bits = jax.random.bits(jax.random.key(epoch), (*shape[:-2], shape[-2] * shape[-1]))
    return jnp.argsort(bits).astype(jnp.uint32).reshape(shape)


class Networks:
    def __init__(self, cell: Cell, form: Form, layers: Layers, shuffle: bool = True) -> None:
        self.cell, self.form, self.shuffle = cell, form, shuffle
        self.epoch = compiled(cell, form)
        outer, members = _leading(cell, form)
        held = jax.tree.map(lambda array: array.reshape(*members, *array.shape[1:]), self._flipped(layers))
        place: Any = jax.pmap(lambda tree: tree) if outer else jax.device_put
        moments = jax.tree.map(np.zeros_like, _state(cell, held, np.zeros(members, np.float32))[1:])
        self.state = place((jax.tree.map(np.array, held), *moments))
        self.data = place([np.tile(array, (*outer, 1, 1)) for array in cell.examples()])
        self.shape = _order_shape(cell, form)
        self.in_order = np.tile(np.arange(prod(self.shape[-2:]), dtype=np.uint32), (*self.shape[:-2], 1))
        self.epochs, self.generator = count(), np.random.default_rng(0)

    def order(self) -> Any:
        if not self.shuffle:
            return self.in_order.reshape(self.shape)
        if self.cell.device == "cpu":
            return self.generator.permuted(self.in_order, axis=-1).reshape(self.shape)
        return _draw_on_device(next(self.epochs), self.shape)

    def train(self, epochs: int) -> None:
        for _ in range(epochs):
            self.state = self.epoch(self.state, self.order(), *self.data)
        jax.block_until_ready(self.state)

    def layers(self) -> Layers:
        axes, members = len(_leading(self.cell, self.form)[1]), self.cell.members
        return self._flipped(
            jax.tree.map(lambda a: np.array(a).reshape(members, *a.shape[axes:]), self.state[0])
        )

    def _flipped(self, layers: Layers) -> Layers:
        pairs = zip(layers, self.form.flips(self.cell), strict=True)
        return [(np.ascontiguousarray(w.mT) if flipped else w, b) for (w, b), flipped in pairs]


@cache
def _start(device: str, tuned: bool) -> None:
    """Before JAX first touches a device."""
    if tuned:
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {TUNED}"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", cores())
    elif jax.default_backend() != "gpu":
        raise RuntimeError("This JAX sees no GPU. Install jax[cuda13], or the build for your CUDA.")


def prepare(cells: list[Cell], shared: bool = False, tuned: bool = False) -> None:
    _start(cells[0].device, tuned)
    jobs = dict.fromkeys((cell, form) for cell in cells for form in candidates(cell, shared))
    with ThreadPoolExecutor(max(2, cores() // 2)) as pool:
        if cells[0].device != "cpu":
            for shape in {_order_shape(*job) for job in jobs}:
                pool.submit(_draw_on_device, 0, shape)
        # What fails here, or is not reached in time, is tried again when its cell is timed.
        wait([pool.submit(compiled, *job) for job in jobs], COMPILE_SECONDS)
        pool.shutdown(cancel_futures=True)


def forms(cell: Cell, shared: bool = False, tuned: bool = False) -> Iterator[tuple[str, Run]]:
    _start(cell.device, tuned)
    layers = cell.layers()
    for form in candidates(cell, shared):
        yield str(form), Networks(cell, form, layers).train
