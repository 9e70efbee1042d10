"""JAX: an epoch is one compiled `scan` over donated weights, in true float32.

On a GPU the networks go through `vmap`, and the orders are drawn on the card. On a CPU each core is a device
of `pmap`, with `vmap` or `lax.map` inside, and NumPy draws the orders, because XLA sorts slowly there.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache, partial
from itertools import count, pairwise, product
from math import gcd
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cells import MOMENTUM, RATE, Cell, Layers, Run, cores

HIGHEST = jax.lax.Precision.HIGHEST
COMPILE_SECONDS = 75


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
    return [Form(*choice, devices, shared) for choice in product(mappings, unrolls, (True, False))]


def _epoch(cell: Cell, form: Form) -> Callable[..., Any]:
    """(weights and velocities, order: ([members,] steps, batch), x, targets) -> weights and velocities."""

    def loss(layers: Any, x: Any, targets: Any) -> Any:
        for (weights, biases), flipped in zip(layers, form.flips(cell), strict=True):
            x = jax.nn.sigmoid(jnp.matmul(x, weights if flipped else weights.T, precision=HIGHEST) + biases)
        return 0.5 * jnp.square(x - targets).sum() / cell.batch

    def epoch(state: Any, order: Any, x: Any, targets: Any) -> Any:
        def step(state: Any, rows: Any) -> tuple[Any, None]:
            layers, velocities = state
            batch = (array.at[rows].get(mode="promise_in_bounds") for array in (x, targets))
            velocities = jax.tree.map(
                lambda v, g: MOMENTUM * v + g, velocities, jax.grad(loss)(layers, *batch)
            )
            return (jax.tree.map(lambda w, v: w - RATE * v, layers, velocities), velocities), None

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
    return (*(outer if form.shared else members), cell.rows // cell.batch, cell.batch)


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
    return transform(_epoch(cell, form), donate_argnums=0).lower((layers, layers), order, *data).compile()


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
        self.state = place((jax.tree.map(np.array, held), jax.tree.map(np.zeros_like, held)))
        self.data = place([np.tile(array, (*outer, 1, 1)) for array in cell.examples()])
        self.shape = _order_shape(cell, form)
        self.in_order = np.tile(np.arange(cell.rows, dtype=np.uint32), (*self.shape[:-2], 1))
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
def _start(device: str) -> None:
    """Before JAX first touches a device."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", cores())
    elif jax.default_backend() != "gpu":
        raise RuntimeError("This JAX sees no GPU. Install jax[cuda13], or the build for your CUDA.")


def prepare(cells: list[Cell], shared: bool = False) -> None:
    _start(cells[0].device)
    jobs = dict.fromkeys((cell, form) for cell in cells for form in candidates(cell, shared))
    with ThreadPoolExecutor(max(2, cores() // 2)) as pool:
        if cells[0].device != "cpu":
            for shape in {_order_shape(*job) for job in jobs}:
                pool.submit(_draw_on_device, 0, shape)
        # What fails here, or is not reached in time, is tried again when its cell is timed.
        wait([pool.submit(compiled, *job) for job in jobs], COMPILE_SECONDS)
        pool.shutdown(cancel_futures=True)


def forms(cell: Cell, shared: bool = False) -> Iterator[tuple[str, Run]]:
    _start(cell.device)
    layers = cell.layers()
    for form in candidates(cell, shared):
        yield str(form), Networks(cell, form, layers).train
