"""Where a thread keeps the member that it is working on.

The weights fill one plane of memory. Their moments and gradient fill further planes, laid out alike. Each
layer then has a few matrices, with a row for each example of a tile: as many as are worked on at once.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from mlpkit.engines import chance
from mlpkit.engines.estimates import halving_gain, largest_team, layer_to_halve, row_seconds, tailoring_saving
from mlpkit.engines.fused.cpu.records import (
    ADAM,
    AHEAD,
    COLUMNS,
    GAUSSIAN,
    IN_TWOS,
    REACH,
    SGD,
    SINGLY,
    SLAB,
    SOON,
    WINDOW,
    job_type,
    layer_type,
)
from mlpkit.engines.fused.cpu.team import APART
from mlpkit.engines.fused.cpu.values import REGISTERS, VECTOR_BYTES
from mlpkit.engines.fused.rules import KINDS
from mlpkit.engines.memory import LINE, aligned
from mlpkit.engines.span import Recipe
from mlpkit.networks import MLP, Network, Population
from mlpkit.networks.network import cut

# Of the widest layer: a tile's rows, and those that go through the network together.
TILE_BYTES, CHUNK_BYTES = 2**21, 2**17
NEAR_BYTES, CACHED_BYTES = 2**18, 2**24  # More than this is not in a core's own cache, or in any.
SCORING_TILE = 48
SHORTEST_IN_TWOS = 256 if REGISTERS == 32 else np.inf  # Inputs. With fewer registers, two steps gain nothing.
# For online members of up to so many weights, how many a thread takes at a time. More would outgrow its nearest cache.
ABREAST = (450, REGISTERS // 8), (1500, 2)
PAGE = 4096  # Addresses whole pages apart collide in the cache.
POINTER = np.dtype(np.uintp).itemsize
RBF_NAMES = (("centres", "log_widths"), ("weight", "bias"))


class Memory(NamedTuple):
    """What one team, or one of a pair, works in. All but `posts` have a row for each member that it holds."""

    jobs: np.ndarray
    layers: np.ndarray
    tables: np.ndarray  # The addresses of the matrices' rows.
    reals: np.ndarray
    order: np.ndarray
    posts: np.ndarray


class Layout:
    """The plan for `learning`, or for scoring, of a whole member or one `side` of its `halves`.

    Until `allocate`, addresses count from 0.
    """

    def __init__(
        self, population: Population, recipe: Recipe, real: np.dtype, learning: bool, sparse: bool,
        side: int | None = None,
    ) -> None:  # fmt: skip
        self.real, self.lanes = real, VECTOR_BYTES // real.itemsize
        self.used = 0  # Bytes of reals.
        self.rows: list[int] = []  # The tables of all matrices, end to end.
        self.grids: dict[int, tuple[int, int]] = {}  # By table: the first row's address, and the pitch.
        self.job = np.zeros(1, job_type(real))
        self.layers = layers = np.zeros(len(population.sizes), layer_type(real))
        job = self.job[0]
        job["depth"], job["learning"], job["parts"] = len(layers) - 1, learning, 1
        job["fields"] = learning and population.reach is not None
        job["optimizer"] = ADAM if learning and recipe.optimizer == "adam" else SGD
        job["cross_entropy"], job["cut"] = recipe.loss == "cross_entropy", cut(recipe.output)
        job["beta2"] = job["exact_beta2"] = recipe.beta2
        job["rest2"], job["epsilon"] = 1 - recipe.beta2, recipe.epsilon
        self._describe(population, recipe, sparse)
        self._cut_batches(recipe)
        if learning and recipe.batch_size == 1:
            linear = recipe.optimizer == "sgd" and isinstance(population.template, MLP) and not job["fields"]
            self._cut_runs(layers[0], layers[1], linear)
        batch_size, tile = int(job["batch_size"]), int(job["tile"])
        optimizer = recipe.optimizer if learning else None
        self.row_seconds = row_seconds(population.sizes, batch_size, optimizer)
        self.row_saving = tailoring_saving(population.sizes, batch_size, optimizer)
        self.abreast = 1
        if job["run"] and job["online"] == SINGLY and not sparse:  # Skipping zeros branches on the rows.
            self.abreast = next((held for size, held in ABREAST if population.size <= size), 1)
        self.most_parts = 1 if job["run"] else largest_team(population.sizes, batch_size, tile, optimizer)
        self.pair_gain = self._halve(population.sizes, recipe, side) if learning else 0.0
        inputs, broadcast = layers[0], layers["transposed"][1] and job["online"] != AHEAD
        self.reads_x_in_vectors = not broadcast or inputs["drop_below"]
        job["in_place"] = inputs["units"] == inputs["length"] or not self.reads_x_in_vectors
        self._place()

    def allocate(
        self, examples: Sequence[np.ndarray], stop: np.ndarray, parts: int = 1, held: int = 1
    ) -> Memory:
        """For a team of `parts` threads, which has `held` members at a time."""
        size = self.used + (11 * LINE - self.used) % PAGE
        reals = alone(held * size // self.real.itemsize, self.real).reshape(held, -1)
        order = alone(held * (WINDOW + SOON + 16), np.int32).reshape(held, -1)
        posts, rows = alone(2 * APART * parts, np.int64), np.array(self.rows, np.uintp)
        tables = apart(np.stack([rows + own.ctypes.data for own in reals]))
        jobs, layers = apart(self.job.repeat(held)), apart(self.layers[None].repeat(held, axis=0))
        for name, arrays in (("examples", examples), ("signals", (posts, stop))):
            tables[:, jobs[0][name] // POINTER :][:, : len(arrays)] = [array.ctypes.data for array in arrays]
        starts = np.array([own.ctypes.data for own in tables], np.uintp)
        for records in (jobs, layers.T):
            for name, (kind, *_) in (records.dtype.fields or {}).items():
                if kind == np.uint64:
                    records[name] += starts
        jobs["parts"], jobs["member"] = parts, -1
        return Memory(jobs, layers, tables, reals, order, posts)

    def _describe(self, population: Population, recipe: Recipe, sparse: bool) -> None:
        network, layers = population.template, self.layers
        assert isinstance(network, Network)
        layers["index"], layers["units"], layers["whole"] = range(len(layers)), network.sizes, network.sizes
        layers["length"] = self._padded(layers["units"])
        layers["activation"] = KINDS[network.activation] if isinstance(network, MLP) else GAUSSIAN
        layers["activation"][-1] = KINDS[recipe.output]
        if isinstance(network, MLP) and self.job["learning"]:
            layers["drop_below"][:-1] = [chance.drop_below(share) for share in network.dropouts]
            layers["scale"][:-1] = [1 / (1 - share) for share in network.dropouts]
        starts = dict(zip(population.shapes, accumulate(population.counts, initial=0), strict=False))
        for index, (below, layer) in enumerate(pairwise(layers)):
            names = (f"weights.{index}", f"biases.{index}") if isinstance(network, MLP) else RBF_NAMES[index]
            layer["weights_at"], layer["biases_at"] = (starts[name] for name in names)
            layer["transposed"] = self._transposes(below, layer)
        layers["sparse"][1] = sparse and layers["transposed"][1]

    def _transposes(self, below: np.void, layer: np.void) -> bool:
        """Choose the way with fewer vectors. Summing a dot product's lanes costs two, and a row of one costs more."""
        if layer["activation"] == GAUSSIAN:
            return True
        summing, across = 2 * self.lanes, max(layer["length"], 1.25 * self.lanes)
        backward = summing if below["index"] else 0
        return below["units"] * (across + backward) <= layer["units"] * (below["length"] + summing)

    def _cut_batches(self, recipe: Recipe) -> None:
        """Where a batch is cut into tiles decides its rounding, so that depends on the network alone."""
        job, widest = self.job[0], self.real.itemsize * self.layers["length"].max()
        most = SLAB * int(np.clip(TILE_BYTES // widest // SLAB, 1, 256 // SLAB))
        job["chunk"] = max(CHUNK_BYTES // widest // 12, 2) * 12
        job["batch_size"] = recipe.batch_size if job["learning"] else min(most, SCORING_TILE)
        job["tile"] = min(job["batch_size"], most)
        # Within one batch, order matters only to dropout, and memory is quicker to read in order.
        job["most_unshuffled"] = np.iinfo(np.int64).max
        if job["learning"] and recipe.shuffle:
            job["most_unshuffled"] = 0 if self.layers["drop_below"].any() else recipe.batch_size

    def _cut_runs(self, inputs: np.void, first: np.void, linear: bool) -> None:
        """`lookahead` needs a `linear` step. Longer runs visit the weights less often, but need more products."""
        job, fan_in, units = self.job[0], int(inputs["units"]), int(first["units"])
        # Single updates of few weights are as quick, and so are those of a few long rows.
        ahead = linear and min(fan_in, 2 * units) > 16 and fan_in * units > 2048
        in_twos = linear and not first["transposed"] and fan_in >= SHORTEST_IN_TWOS
        job["online"] = AHEAD if ahead else IN_TWOS if in_twos else SINGLY
        run = SLAB if not ahead else 12 if min(fan_in, units) < 24 else 24
        job["run"], job["tile"] = run, run + 1  # The last step leaves its sums in a row of their own.

    def _halve(self, sizes: Sequence[int], recipe: Recipe, side: int | None) -> float:
        """How many times as fast as one thread a pair would be. The halves depend on the network alone."""
        job, first = self.job[0], self.layers[1]
        may_be_sparse = first["transposed"] and first["activation"] != GAUSSIAN
        if (index := layer_to_halve(sizes, 2 * self.lanes, lowest=int(may_be_sparse))) is None:
            return 0
        layer = self.layers[index]
        layer["half"] = half = (layer["whole"] // self.lanes + 1) // 2 * self.lanes
        if side is not None:
            job["paired"], layer["first"] = True, side * half
            layer["units"] = layer["half"] = (half, layer["whole"] - half)[side]
            layer["length"] = self._padded(layer["units"])
        if job["online"] != SINGLY and not index:  # A run's products of its examples span all the inputs.
            return 0
        return halving_gain(sizes, index, recipe.batch_size, recipe.optimizer)

    def _place(self) -> None:
        job, layers = self.job[0], self.layers
        job["examples"], job["signals"] = self._table([0] * (COLUMNS + 1)), self._table([0, 0])
        for below, layer in pairwise(layers):
            down, across = (below, layer) if layer["transposed"] else (layer, below)
            layer["weights"] = self._matrix(down["units"], across["length"])
            layer["biases"] = self._matrix(1, layer["length"])
        self.used += (21 * LINE - self.used) % PAGE
        job["plane"] = self.used // self.real.itemsize
        job["bulky"] = 2 * self.used > NEAR_BYTES
        if job["learning"]:
            self.used *= REACH + int(job["fields"])
        if job["online"] == AHEAD:
            self._place_runs(int(job["run"]), layers[0], layers[1])
        if job["online"] == IN_TWOS:  # With room for a whole vector of sums at any unit.
            for name in ("by_weights", "overlaps", "past"):
                job[name] = self._matrix(2, layers["length"][1] + self.lanes)
        if layers["sparse"][1]:
            job["lists"] = self._matrix(layers["units"][0], SLAB + 1)
        for index, layer in enumerate(layers):
            for name in ("values", "deltas", "kept", "passed"):
                same = name == "passed" and not layer["drop_below"]
                layer[name] = layer["values"] if same else self._matrix(job["tile"], layer["length"])
            if index and layers["half"][index - 1 : index + 2 : 2].any():
                for name in ("outbox", "inbox"):
                    layer[name] = self._matrix(2 * job["tile"], layer["length"], margin=4 * LINE)

    def _place_runs(self, run: int, inputs: np.void, first: np.void) -> None:
        job, down = self.job[0], inputs if first["transposed"] else first
        start, pitch = self.grids[first["weights"]]
        start += int(job["plane"]) * self.real.itemsize
        job["momenta"] = self._table(range(start, start + down["units"] * pitch, pitch))
        job["responses"], job["overlaps"] = self._matrix(run + 1, 6), self._matrix(run, run + 4)
        job["scaled"] = self._matrix(run, 2 * down["length"])
        for name in ("by_weights", "by_momenta", "past"):
            job[name] = self._matrix(run, first["length"])

    def _padded(self, units: np.ndarray) -> np.ndarray:
        return -(-units // self.lanes) * self.lanes

    def _matrix(self, rows: int, length: int, margin: int = 0) -> int:
        pitch = int(length) * self.real.itemsize
        if pitch % 512 == 0:  # Rows a large power of two apart would share few of the cache's sets.
            pitch += LINE
        start = self.used + margin
        end = start + int(rows) * pitch
        self.used = end + -end % LINE + margin
        return self._table(range(start, end, pitch))

    def _table(self, rows: Sequence[int]) -> int:
        table = len(self.rows) * POINTER
        self.rows.extend(rows)
        if isinstance(rows, range):
            self.grids[table] = rows.start, rows.step
        return table


def alone(length: int, kind: np.dtype | type) -> np.ndarray:
    """Zeros that start on a cache line, and lie far from what another thread writes: caches fetch ahead."""
    return aligned(length * np.dtype(kind).itemsize, margin=4 * LINE).view(kind)


def apart(array: np.ndarray) -> np.ndarray:
    """A copy that is `alone`."""
    copy = alone(array.size, array.dtype).reshape(array.shape)
    copy[:] = array
    return copy
