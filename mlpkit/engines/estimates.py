"""Rough times for a job on each engine, from which `auto` chooses.

The CPU's constants were measured on Zen 3 cores, and the GPU's are estimates for an H100. Where they are unsure
they favour the fused CPU engine, because having a GPU must never make the default slower.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from mlpkit.engines.fused.cuda.cuts import Cut, cut_for

CUDA_START_SECONDS = 3.0
WORKER_START_SECONDS = 10.0  # A process for each of several GPUs imports PyTorch and Lightning anew.
COMPILE_SECONDS = 10.0  # For each shape, as if Triton's cache were empty.
H100_PROCESSORS = 132
WORTH_A_CORE = 1.2  # The least gain for which a second thread joins a network.
SHARING = 0.75  # One product does not divide evenly: n cores are this power of n times as fast.


@dataclass(frozen=True)
class Job:
    """The size of one population's training, and the engine asked for."""

    sizes: tuple[int, ...]
    members: int
    rows: int
    epochs: int
    batch_size: int
    optimizer: str
    engine: str = "auto"
    patience: int | None = None
    double: bool = False
    builtin: bool = True  # Only autograd takes any other module.

    @property
    def weights(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))

    @property
    def shown(self) -> int:
        """Rows that one member is likely to be shown. With patience, `epochs` is only a ceiling."""
        return self.rows * min(self.epochs, 3 * (self.patience or self.epochs))

    @property
    def steps(self) -> float:
        return self.shown / self.batch_size

    @property
    def cut(self) -> Cut | None:
        adam = self.optimizer == "adam"
        return cut_for(self.sizes, self.batch_size, adam, self.double) if self.builtin else None


def largest_team(sizes: Sequence[int], batch_size: int, tile: int, learning: bool = True) -> int:
    """The most threads on one network that each work well longer than they wait for the others' results.

    Times are ns for a `tile` of rows, on cores that share no cache.
    """
    weights = sum(inputs * outputs for inputs, outputs in pairwise(sizes))
    work = tile * weights * (0.06 if learning else 0.025)
    waiting = 4000 + learning * tile * (sum(sizes[1:]) + weights / 2 / batch_size)
    return int(max(1, min(tile // 8, work / (2 * waiting))))


def layer_to_halve(sizes: Sequence[int], fewest: int, lowest: int) -> int | None:
    """Of the layers from `lowest` up with at least `fewest` units, the one that two threads do best to share."""
    gains = {
        index: halving_gain(sizes, index, 32, "sgd")
        for index in range(lowest, len(sizes) - 1)
        if sizes[index] >= fewest
    }
    return max(
        (index for index in gains if gains[index] >= WORTH_A_CORE), key=gains.__getitem__, default=None
    )


def halving_gain(sizes: Sequence[int], index: int, batch_size: int, optimizer: str) -> float:
    """How many times as fast two threads are that each hold half of that layer. Times are ns for a batch."""
    each = 0.055 * batch_size + (0.35 if optimizer == "adam" else 0.08)
    links = [each * inputs * outputs for inputs, outputs in pairwise(sizes)]
    whole = sum(links) + batch_size * (0.6 * sum(sizes[1:]) + 15 * len(links)) + 80
    shared = sum(links[max(index - 1, 0) : index + 1]) + batch_size * 0.6 * sizes[index] * bool(index)
    swapped = [sizes[other] for other in (index - 1, index + 1) if other > 0]
    return whole / (whole - shared / 2 + sum(400 + 0.5 * batch_size * (units + 8) for units in swapped))


def fused_cpu(job: Job, threads: int) -> float:
    update = (0.2e-9 if job.optimizer == "adam" else 0.06e-9) * job.weights + 0.08e-6
    row = 0.055e-9 * job.weights * (1 + job.double) + 0.04e-6
    team = min(threads // job.members or 1, largest_team(job.sizes, job.batch_size, min(job.batch_size, 256)))
    return math.ceil(job.members / threads) * (job.shown * row + job.steps * update) / team**SHARING


def autograd_cpu(job: Job, threads: int) -> float:
    row = 0.06e-9 * job.weights * (1 + job.double) + 4e-9 * sum(job.sizes[1:]) + 0.2e-6
    work = job.shown * row + job.steps * job.weights * 2.5e-9
    return job.steps * 400e-6 + job.members * work / threads**SHARING


def fused_cuda(job: Job, cut: Cut, processors: int) -> float:
    seconds, at_once = cut.cost(job.batch_size, job.optimizer == "adam", job.double)
    return COMPILE_SECONDS + math.ceil(job.members / (at_once * processors)) * job.steps * seconds * _slower(
        job
    )


def autograd_cuda(job: Job, processors: int) -> float:
    work = job.shown * 0.6e-12 * _slower(job) + job.steps * (50e-12 if job.optimizer == "adam" else 25e-12)
    return 1 + job.steps * 130e-6 + job.members * job.weights * work * H100_PROCESSORS / processors


def _slower(job: Job) -> int:
    """Most cards have little float64 hardware."""
    return 30 if job.double else 1
