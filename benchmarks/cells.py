"""The job that every contender is given: dense float32 inputs, and a recipe that is by default the grid's."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

SHAPES = {"vowels": (2, 32, 10), "digits": (81, 120, 10), "faces": (960, 3, 4), "nettalk": (203, 80, 26)}
BATCHES = (1, 32)
MOMENTUM, BETA2, EPSILON = 0.9, 0.999, 1e-8  # The momentum is also Adam's first beta.

Run = Callable[[int], object]  # Trains for this many epochs, and returns once the device has finished.
# Weights: (members, outputs, inputs); biases: (members, outputs). An RBF's first pair is centres and log widths.
Layers = list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Cell:
    sizes: tuple[int, ...]
    batch: int
    members: int
    rows: int  # A multiple of `batch`.
    device: str = "cpu"
    hidden: str = "sigmoid"  # Or tanh, relu, or gaussian for an RBF network.
    output: str = "sigmoid"  # Or linear, both with `sse`; or softmax, with cross-entropy.
    optimizer: str = "sgd"
    rate: float = 0.01

    @property
    def loss(self) -> str:
        return "cross_entropy" if self.output == "softmax" else "sse"

    @property
    def shape(self) -> str:
        return "-".join(map(str, self.sizes))

    @property
    def steps(self) -> int:
        return self.rows // self.batch

    @property
    def weights(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))

    @property
    def flops(self) -> int:
        """Of one example's matrix products: forward, the gradients, and back as far as the first hidden layer."""
        products = [inputs * outputs for inputs, outputs in pairwise(self.sizes)]
        return 6 * sum(products) - 2 * products[0]

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """x: (rows, inputs), and targets: (rows, outputs), of 0 and 1 for softmax and otherwise 0.1 and 0.9."""
        return _examples(self.rows, self.sizes[0], self.sizes[-1], 0 if self.output == "softmax" else 0.1)

    def layers(self) -> Layers:
        """Starting weights."""
        generator = np.random.default_rng(0)

        def draw(inputs: int, *shape: int) -> np.ndarray:
            return (2 * generator.random((self.members, *shape), dtype=np.float32) - 1) * inputs**-0.5

        layers = [(draw(n, m, n), draw(n, m)) for n, m in pairwise(self.sizes)]
        if self.hidden == "gaussian":  # Centres lie among the rows, and reach halfway to a typical one.
            inputs, units = self.sizes[:2]
            layers[0] = draw(1, units, inputs), draw(100, units) + float(np.log(inputs / 6)) / 2
        return layers


@lru_cache(maxsize=1)
def _examples(rows: int, inputs: int, outputs: int, low: float) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    x = 2 * generator.random((rows, inputs), dtype=np.float32) - 1
    high = generator.permutation(rows)[:, None] % outputs == np.arange(outputs)
    return x, np.where(high, np.float32(1 - low), np.float32(low))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
