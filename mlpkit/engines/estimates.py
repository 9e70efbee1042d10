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
TAILORING_SECONDS = 0.125  # Times the square of its layers, to compile the CPU kernel for one shape.
H100_PROCESSORS = 132
SIGNAL = 250  # ns for one core to hear from another. Some take half as long, and some twice.
WORK_PER_WAIT = 1.35  # For each thread of the largest team.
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


def _batch_times(
    sizes: Sequence[int], rows: int, optimizer: str | None
) -> tuple[float, list[float], list[float]]:
    """The fused CPU engine's ns for a batch: in all, for each layer's weights, and for each layer's units.

    With no `optimizer`, it only scores.
    """
    each = 0.055 * rows + (0.35 if optimizer == "adam" else 0.08) if optimizer else 0.025 * rows
    links = [each * inputs * outputs for inputs, outputs in pairwise(sizes)]
    units = [rows * size * (0.6 if index else 0.1) for index, size in enumerate(sizes)]
    return sum(links) + sum(units) + 15 * rows * len(links) + 80, links, units


def row_seconds(sizes: Sequence[int], batch_size: int, optimizer: str | None) -> float:
    return 1e-9 * _batch_times(sizes, batch_size, optimizer)[0] / batch_size


def tailoring_saving(sizes: Sequence[int], batch_size: int, optimizer: str | None) -> float:
    """The seconds a row that the fused CPU engine saves with code for that shape alone."""
    whole, links, _ = _batch_times(sizes, batch_size, optimizer)
    return 1e-9 * (0.04 * min(whole, 2000 * batch_size) + len(links) * (22 + 4 * batch_size)) / batch_size


def largest_team(sizes: Sequence[int], batch_size: int, tile: int, optimizer: str | None) -> int:
    """The most threads on one network that each work longer than they wait for the others, for a `tile` of rows."""
    weights = sum(inputs * outputs for inputs, outputs in pairwise(sizes))
    work = _batch_times(sizes, batch_size, optimizer)[0] * tile / batch_size
    waiting = 8 * SIGNAL + bool(optimizer) * tile * (0.7 * sum(sizes[1:]) + 0.35 * weights / batch_size)
    return int(max(1, min(tile // 8, work / (WORK_PER_WAIT * waiting))))


def team_gain(threads: int, largest: int) -> float:
    """How many times as fast as one thread a team is, given the `largest_team`."""
    return max(1, 1 / (1 / min(threads, largest) + 1 / (WORK_PER_WAIT * largest)))


def halving_gain(sizes: Sequence[int], index: int, batch_size: int, optimizer: str) -> float:
    """How many times as fast as one thread two are, that each hold half of that layer."""
    whole, links, units = _batch_times(sizes, batch_size, optimizer)
    shared = sum(links[max(index - 1, 0) : index + 1]) + units[index]
    swapped = [sizes[other] for other in (index - 1, index + 1) if other > 0]
    return whole / (whole - shared / 2 + sum(SIGNAL + 0.5 * batch_size * (size + 8) for size in swapped))


def layer_to_halve(sizes: Sequence[int], fewest: int, lowest: int) -> int | None:
    """Of the layers from `lowest` up with at least `fewest` units, the one that two threads do best to share."""
    able = [index for index in range(lowest, len(sizes) - 1) if sizes[index] >= fewest]
    gain, best = max(((halving_gain(sizes, index, 32, "sgd"), index) for index in able), default=(0, None))
    return best if gain >= WORTH_A_CORE else None


def fused_cpu(job: Job, threads: int) -> float:
    row = row_seconds(job.sizes, job.batch_size, job.optimizer) * (1 + job.double)
    largest = largest_team(job.sizes, job.batch_size, min(job.batch_size, 256), job.optimizer)
    rounds = math.ceil(job.members / threads)
    return rounds * job.shown * row * _uncached(job) / team_gain(threads // job.members or 1, largest)


def autograd_cpu(job: Job, threads: int) -> float:
    row = 0.06e-9 * job.weights * (1 + job.double) + 4e-9 * sum(job.sizes[1:]) + 0.2e-6
    work = job.shown * row + job.steps * job.weights * 2.5e-9 * _uncached(job)
    return job.steps * 400e-6 + job.members * work / threads**SHARING


def _uncached(job: Job) -> float:
    """What outgrowing the cache costs. BLAS packs its matrices, so autograd pays only when it updates them."""
    return 1 + min(job.weights / 4e6, 1)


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
