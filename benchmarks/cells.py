"""The job that every contender is given: sigmoid units, `sse`, SGD with momentum, float32, dense inputs."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

SHAPES = {"vowels": (2, 32, 10), "digits": (81, 120, 10), "faces": (960, 3, 4), "nettalk": (203, 80, 26)}
BATCHES = (1, 32)
RATE, MOMENTUM = 0.01, 0.9

Run = Callable[[int], object]  # Trains for this many epochs, and returns once the device has finished.
Layers = list[
    tuple[np.ndarray, np.ndarray]
]  # Weights: (members, outputs, inputs); biases: (members, outputs).


@dataclass(frozen=True)
class Cell:
    shape: str
    batch: int
    members: int
    rows: int
    device: str

    @property
    def sizes(self) -> tuple[int, ...]:
        return SHAPES[self.shape]

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """x: (rows, inputs), and targets of 0.1 and 0.9: (rows, outputs)."""
        return _examples(self.rows, self.sizes[0], self.sizes[-1])

    def layers(self) -> Layers:
        """Starting weights for the peers."""
        generator = np.random.default_rng(0)

        def draw(inputs: int, *shape: int) -> np.ndarray:
            return (2 * generator.random((self.members, *shape), dtype=np.float32) - 1) * inputs**-0.5

        return [(draw(n, m, n), draw(n, m)) for n, m in pairwise(self.sizes)]


@cache
def _examples(rows: int, inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    x = generator.uniform(-1, 1, (rows, inputs))
    high = generator.integers(outputs, size=(rows, 1)) == np.arange(outputs)
    return x.astype(np.float32), np.where(high, 0.9, 0.1).astype(np.float32)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
