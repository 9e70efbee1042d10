"""Where a thread keeps the member that it is working on, and the records that tell the kernel so.

The weights fill one plane of memory. Their moments and gradient fill further planes, laid out alike. Each
layer then has a few matrices, with a row for each example of a tile: as many as are worked on at once.
"""

import functools
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from mlpkit.engines import chance
from mlpkit.engines.estimates import largest_team
from mlpkit.engines.fused.cpu.team import APART
from mlpkit.engines.fused.cpu.values import VECTOR_BYTES
from mlpkit.engines.fused.rules import KINDS
from mlpkit.engines.span import Recipe
from mlpkit.networks import MLP, Network, Population

SGD, ADAM, GATHER = range(3)  # What becomes of a tile's gradient. GATHER keeps it for the batch's next tile.
GRADIENT = 3  # The plane that GATHER fills.
REACH = 4  # With receptive fields, this plane is 1 where a weight exists.
GAUSSIAN = len(KINDS)
WINDOW = 1024  # Rows put in order at once.
SOON = 40  # Rows between asking memory for one and using it.
# Of the widest layer: a tile's rows, and those that go through the network together.
TILE_BYTES, CHUNK_BYTES = 2**21, 2**17
SLAB = 64  # Rows whose gradient is summed in registers. No run is longer.
X, TARGETS, WEIGHT, LABELS, STARTS, COLUMNS = range(6)  # The rows of `job.examples`.
BY_ROW = ("values", "deltas", "kept", "passed")  # A layer's matrices with a row for each example.
SCORING_TILE = 48
POINTER = np.dtype(np.uintp).itemsize
LINE = 64
RBF_NAMES = (("centres", "log_widths"), ("weight", "bias"))


def _record(**fields: tuple[type | np.dtype, str]) -> np.dtype:
    return np.dtype([(name, kind) for kind, names in fields.values() for name in names.split()], align=True)


@functools.cache
def job_type(real: np.dtype) -> np.dtype:
    """What all layers share. The kernel updates it as it goes.

    `run` is the most examples in a run of `lookahead`, or 0; a `narrow` first layer does without. `far` says that
    x is worth prefetching. A tile is `rows` rows from `at` in the order and `position` in the epoch, and is
    `carried` if earlier tiles of its batch have left their gradient.
    """
    return _record(
        examples=(np.uint64, "examples lists"),
        lookahead=(np.uint64, "momenta responses overlaps by_weights by_momenta past scaled"),
        sizes=(np.int64, "depth plane tile chunk parts run narrow batch_size most_unshuffled"),
        choices=(np.int64, "optimizer cross_entropy classifying learning far weighted fields"),
        exact=(np.float64, "exact_beta2 epsilon"),
        tile=(np.int64, "at position rows phase action carried"),
        totals=(np.float64, "loss"),
        counts=(np.int64, "right"),
        step=(real, "rate momentum penalty beta2 rest1 rest2 shrink size floor share cut"),
        epoch=(np.int32, "key"),
    )


@functools.cache
def layer_type(real: np.dtype) -> np.dtype:
    """Some units and the weights into them. The inputs are a layer with no weights.

    `weights` has a row for each unit or, if `transposed`, for each unit below.
    `passed` is `values` after dropout. `length` is `units` padded to whole vectors.
    """
    return _record(
        matrices=(np.uint64, "weights biases values passed kept deltas"),
        shape=(np.int64, "units length transposed sparse activation"),
        flattened=(np.int64, "weights_at biases_at"),
        dropout=(np.int32, "index drop_below"),
        scale=(real, "scale"),
    )


class Memory(NamedTuple):
    """What one team works in."""

    job: np.ndarray
    layers: np.ndarray
    tables: np.ndarray  # The addresses of the matrices' rows.
    reals: np.ndarray
    order: np.ndarray
    signals: np.ndarray


class Layout:
    """The plan for `learning`, or for scoring. Until `allocate`, addresses count from 0."""

    def __init__(
        self, population: Population, recipe: Recipe, real: np.dtype, learning: bool, sparse: bool
    ) -> None:
        network = population.template
        assert isinstance(network, Network)
        self.real, self.lanes = real, VECTOR_BYTES // real.itemsize
        self.used = 0  # Bytes of reals.
        self.rows: list[int] = []  # The tables of all matrices, end to end.
        self.job = np.zeros(1, job_type(real))
        self.layers = layers = np.zeros(len(network.sizes), layer_type(real))
        job = self.job[0]
        job["depth"], job["learning"] = len(layers) - 1, learning
        job["examples"] = self._table([0] * (COLUMNS + 1))
        layers["index"], layers["units"] = range(len(layers)), network.sizes
        layers["length"] = -(-layers["units"] // self.lanes) * self.lanes
        layers["activation"] = KINDS[network.activation] if isinstance(network, MLP) else GAUSSIAN
        layers["activation"][-1] = KINDS[recipe.output]
        if isinstance(network, MLP) and learning:
            layers["drop_below"][:-1] = [chance.drop_below(share) for share in network.dropouts]
            layers["scale"][:-1] = [1 / (1 - share) for share in network.dropouts]

        starts = dict(zip(population.shapes, accumulate(population.counts, initial=0), strict=False))
        for index, (below, layer) in enumerate(pairwise(layers)):
            names = (f"weights.{index}", f"biases.{index}") if isinstance(network, MLP) else RBF_NAMES[index]
            layer["weights_at"], layer["biases_at"] = (starts[name] for name in names)
            layer["transposed"] = self._transposes(below, layer)
            down, across = (below, layer) if layer["transposed"] else (layer, below)
            layer["weights"] = self._matrix(down["units"], across["length"])
            layer["biases"] = self._matrix(1, layer["length"])
        self.used += (21 * LINE - self.used) % 4096  # Addresses whole pages apart collide in the cache.
        job["plane"] = self.used // real.itemsize
        if learning:
            job["fields"] = population.reach is not None
            self.used *= REACH + int(job["fields"])

        # Where a batch is cut into tiles decides its rounding, so that depends on the network alone.
        widest = real.itemsize * layers["length"].max()
        most = SLAB * int(np.clip(TILE_BYTES // widest // SLAB, 1, 256 // SLAB))
        job["chunk"] = max(CHUNK_BYTES // widest // 12, 2) * 12
        job["batch_size"] = recipe.batch_size if learning else min(most, SCORING_TILE)
        job["tile"] = min(job["batch_size"], most)
        # Within one batch, order matters only to dropout, and memory is quicker to read in order.
        job["most_unshuffled"] = np.iinfo(np.int64).max
        if learning and recipe.shuffle:
            job["most_unshuffled"] = 0 if layers["drop_below"].any() else recipe.batch_size
        online = learning and (recipe.optimizer, recipe.batch_size) == ("sgd", 1)
        if online and isinstance(network, MLP) and not network.fields:
            self._look_ahead(job, layers[0], layers[1])
        batch_size, tile = int(job["batch_size"]), int(job["tile"])
        self.most_parts = 1 if job["run"] else largest_team(network.sizes, batch_size, tile, learning)
        if sparse and layers["transposed"][1]:
            layers["sparse"][1] = True
            job["lists"] = self._matrix(layers["units"][0], SLAB + 1)
        for layer in layers:
            for name in BY_ROW:
                same = name == "passed" and not layer["drop_below"]
                layer[name] = layer["values"] if same else self._matrix(job["tile"], layer["length"])

    def allocate(self, examples: Sequence[np.ndarray], parts: int) -> Memory:
        """For a team of `parts` threads."""
        memory = alone(self.used // self.real.itemsize, self.real)
        tables = apart(np.array(self.rows, np.uintp) + memory.ctypes.data)
        tables[: len(examples)] = [array.ctypes.data for array in examples]
        job, layers = apart(self.job), self.layers.copy()
        for records in (job, layers):
            for name, (kind, *_) in (records.dtype.fields or {}).items():
                if kind == np.uint64:
                    records[name] += tables.ctypes.data
        job["parts"] = parts
        order, signals = alone(WINDOW + SOON + 16, np.int32), alone(2 * APART * parts, np.int64)
        return Memory(job, layers, tables, memory, order, signals)

    def _look_ahead(self, job: np.void, inputs: np.void, first: np.void) -> None:
        """Longer runs visit the weights less often, but need more products of their examples."""
        fan_in, units = int(inputs["units"]), int(first["units"])
        if fan_in < 16 or fan_in * units < 2048:  # Single updates of so few weights are as quick.
            return
        in_place = fan_in == inputs["length"] and not inputs["drop_below"]
        if units <= 4 and in_place and not first["transposed"]:
            job["run"], job["tile"], job["narrow"] = 48, 48, True
            return
        job["run"] = job["tile"] = run = 6 if units < 6 else 12 if min(fan_in, units) < 24 else 24
        down = inputs if first["transposed"] else first
        start = int(first["weights"]) // POINTER
        plane = int(job["plane"]) * self.real.itemsize
        job["momenta"] = self._table(row + plane for row in self.rows[start : start + down["units"]])
        job["responses"], job["overlaps"] = self._matrix(run + 1, 6), self._matrix(run, run + 4)
        job["scaled"] = self._matrix(run, 2 * down["length"])
        for name in ("by_weights", "by_momenta", "past"):
            job[name] = self._matrix(run, first["length"])

    def _matrix(self, rows: int, length: int) -> int:
        pitch = int(length) * self.real.itemsize
        if pitch % 512 == 0:  # Rows a large power of two apart would share few of the cache's sets.
            pitch += LINE
        start, end = self.used, self.used + int(rows) * pitch
        self.used = end + -end % LINE
        return self._table(range(start, end, pitch))

    def _table(self, rows: Iterable[int]) -> int:
        start = len(self.rows)
        self.rows.extend(rows)
        return start * POINTER

    def _transposes(self, below: np.void, layer: np.void) -> bool:
        """Choose the way with fewer vectors. Summing a dot product's lanes counts as two more."""
        if layer["activation"] == GAUSSIAN:
            return True
        summing = 2 * self.lanes
        backward = summing if below["index"] else 0
        return below["units"] * (layer["length"] + backward) <= layer["units"] * (below["length"] + summing)


def alone(length: int, kind: np.dtype | type) -> np.ndarray:
    """Zeros that start on a cache line, and lie far from what another thread writes: caches fetch ahead."""
    size, margin = length * np.dtype(kind).itemsize, 4 * LINE
    memory = np.zeros(size + 2 * margin + LINE, np.uint8)
    return memory[margin + -memory.ctypes.data % LINE :][:size].view(kind)


def apart(array: np.ndarray) -> np.ndarray:
    """A copy that is `alone`."""
    copy = alone(len(array), array.dtype)
    copy[:] = array
    return copy
