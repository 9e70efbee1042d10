"""Where one thread keeps the member that it is working on, and the records that tell the kernel so.

The weights fill one plane of memory. Their moments and gradient fill further planes, laid out alike. Each layer
then has a few matrices, with a row for each example of a tile: as many examples as are worked on at once.
"""

import functools
from itertools import accumulate, pairwise

import numpy as np

from mlpkit.engines import chance
from mlpkit.engines.fused.cpu.values import VECTOR_BYTES
from mlpkit.engines.fused.rules import KINDS
from mlpkit.networks import MLP, Network, Population

SGD, ADAM, GATHER = range(3)  # What becomes of a tile's gradient. GATHER keeps it for the batch's next tile.
GRADIENT = 3  # The plane that GATHER fills.
GAUSSIAN = len(KINDS)
WINDOW = 1024  # Rows put in order at once.
AHEAD = 8  # Rows between asking memory for one and using it.
TILE_BYTES = 2**18  # For a tile of the widest layer.
LINE = 64
RBF_NAMES = (("centres", "log_widths"), ("weight", "bias"))


def _record(**fields: tuple[type | np.dtype, str]) -> np.dtype:
    return np.dtype([(name, kind) for kind, names in fields.values() for name in names.split()], align=True)


@functools.cache
def job_type(real: np.dtype) -> np.dtype:
    """What all layers share. The kernel updates it as it goes."""
    return _record(
        examples=(np.uint64, "x targets weight labels"),
        fixed=(
            np.int64,
            "depth plane tile batch_size optimizer shuffle cross_entropy classifying learning far",
        ),
        exact=(np.float64, "exact_beta2 epsilon"),
        tile=(np.int64, "action carried"),  # `carried`: earlier tiles of the batch have left their gradient.
        totals=(np.float64, "loss"),
        counts=(np.int64, "right"),
        step=(real, "rate momentum penalty beta2 rest1 rest2 shrink size floor share cut"),
        epoch=(np.int32, "key"),
    )


@functools.cache
def layer_type(real: np.dtype) -> np.dtype:
    """Some units and the weights into them. The inputs are a layer with no weights.

    `weights` has a row for each unit or, if `transposed`, for each unit below. `passed` is `values` after dropout.
    `length` is `units` padded to whole vectors, and a pitch is the distance between rows.
    """
    return _record(
        addresses=(np.uint64, "weights biases values passed kept deltas"),
        shape=(np.int64, "units length pitch weights_pitch transposed activation"),
        flattened=(np.int64, "weights_at biases_at"),
        dropout=(np.int32, "index drop_below"),
        scale=(real, "scale"),
    )


class Layout:
    """The plan for training in batches of `batch_size`, or for scoring if that is None."""

    def __init__(self, population: Population, real: np.dtype, output: str, batch_size: int | None) -> None:
        network = population.template
        assert isinstance(network, Network)
        self.real, self.used = real, 0
        self.lanes = VECTOR_BYTES // real.itemsize
        self.layers = layers = np.zeros(len(network.sizes), layer_type(real))
        layers["index"], layers["units"] = range(len(layers)), network.sizes
        layers["length"] = self._padded(layers["units"])
        layers["pitch"] = self._pitch(layers["length"])
        layers["activation"] = KINDS[network.activation] if isinstance(network, MLP) else GAUSSIAN
        layers["activation"][-1] = KINDS[output]
        if isinstance(network, MLP) and batch_size:
            layers["drop_below"][:-1] = [chance.drop_below(share) for share in network.dropouts]
            layers["scale"][:-1] = [1 / (1 - share) for share in network.dropouts]

        starts = dict(zip(population.shapes, accumulate(population.counts, initial=0), strict=False))
        for index, (below, layer) in enumerate(pairwise(layers)):
            names = (f"weights.{index}", f"biases.{index}") if isinstance(network, MLP) else RBF_NAMES[index]
            layer["weights_at"], layer["biases_at"] = (starts[name] for name in names)
            layer["transposed"] = self._transposes(below, layer)
            rows, row = (below, layer) if layer["transposed"] else (layer, below)
            layer["weights_pitch"] = row["pitch"]
            layer["weights"], layer["biases"] = (
                self._take(rows["units"] * row["pitch"]),
                self._take(layer["length"]),
            )
        self._take(
            (1024 + LINE - self.used) % 4096 // real.itemsize
        )  # Addresses a page apart collide in the cache.
        self.plane = self.used // real.itemsize
        if batch_size:
            self._take(GRADIENT * self.plane)

        # Where a batch is cut into tiles decides its rounding, so that depends on the network alone.
        most = int(np.clip(TILE_BYTES // real.itemsize // layers["length"].max(), 32, 256)) // 16 * 16
        self.tile = min(batch_size or 48, most)
        for layer in layers:
            for name in ("values", "deltas", "kept"):
                layer[name] = self._take(self.tile * layer["pitch"])
            layer["passed"] = (
                self._take(self.tile * layer["pitch"]) if layer["drop_below"] else layer["values"]
            )

    def allocate(self) -> tuple[np.ndarray, np.ndarray]:
        """Zeroed memory that starts on a cache line, and the layers with their addresses in it."""
        memory = np.zeros(self.used + LINE, np.uint8)
        memory = memory[-memory.ctypes.data % LINE :][: self.used].view(self.real)
        layers = self.layers.copy()
        for name, (kind, *_) in (layers.dtype.fields or {}).items():
            if kind == np.uint64:
                layers[name] += memory.ctypes.data
        return memory, layers

    def _take(self, count: int) -> int:
        start = self.used
        self.used += -(-int(count) * self.real.itemsize // LINE) * LINE
        return start

    def _padded(self, units: np.ndarray) -> np.ndarray:
        return -(-units // self.lanes) * self.lanes

    def _pitch(self, length: np.ndarray) -> np.ndarray:
        """Rows that are a large power of two apart would share a few of the cache's sets."""
        return length + (length * self.real.itemsize % 512 == 0) * (LINE // self.real.itemsize)

    def _transposes(self, below: np.void, layer: np.void) -> bool:
        """Choose the way with fewer vectors. Summing a dot product's lanes costs about as much as two more."""
        if layer["activation"] == GAUSSIAN:
            return True
        summing = 2 * self.lanes
        backward = summing if below["index"] else 0
        return below["units"] * (layer["length"] + backward) <= layer["units"] * (below["length"] + summing)
