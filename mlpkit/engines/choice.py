"""Which engine runs a job, and on which device."""

import importlib.util
import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from mlpkit.engines import estimates
from mlpkit.engines.estimates import Job
from mlpkit.engines.fused.cuda.cuts import cut_for
from mlpkit.engines.span import Engine, Examples, Recipe
from mlpkit.errors import InputError, check_choice
from mlpkit.networks import Population

ENGINES = ("auto", "reference", "autograd", "fused")
MARGIN = 1.5  # How much faster than the CPU a GPU must seem, to be chosen.
# The engines that have passed `make test-gpu` on real hardware. `auto` takes no other to a GPU.
PROVEN: tuple[str, ...] = ()


@dataclass(frozen=True)
class Choice:
    engine: str
    device: torch.device
    graphs: bool = True  # Whether autograd may use CUDA graphs.

    def build(self, population: Population, recipe: Recipe, examples: Examples) -> Engine:
        """Each engine is imported when wanted, because Numba and Triton are slow to load."""
        if self.engine == "reference":
            from mlpkit.engines.reference import ReferenceEngine

            return ReferenceEngine(population, recipe, examples)
        if self.engine == "autograd":
            from mlpkit.engines.autograd import AutogradEngine

            return AutogradEngine(population, recipe, examples, self.graphs)
        if self.device.type == "cpu":
            from mlpkit.engines.fused.cpu import CpuEngine

            return CpuEngine(population, recipe, examples)
        from mlpkit.engines.fused.cuda.engine import CudaEngine

        adam, double = recipe.optimizer == "adam", population.dtype == torch.float64
        cut = cut_for(population.sizes, recipe.batch_size, adam, double)
        assert cut, "`choose` sends larger networks to autograd"
        return CudaEngine(population, recipe, examples, cut)


class Card(NamedTuple):
    processors: int
    runs_triton: bool


def describe(index: int) -> Card:
    properties = torch.cuda.get_device_properties(index)
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    able = properties.major >= 8 and torch.version.cuda and compiler and importlib.util.find_spec("triton")
    return Card(properties.multi_processor_count, bool(able))


def find_device(name: str | torch.device) -> torch.device:
    """The device of that name, with its index, or an error if this machine has none."""
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, got {name!r}.")
    if kind == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(index or 0) >= count:
        why = f"PyTorch sees {count} CUDA devices" if torch.version.cuda else "this PyTorch has no CUDA"
        raise InputError(
            f"device={name} is not available: {why}. Check the driver and CUDA_VISIBLE_DEVICES, or use device=cpu."
        )
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def choose(job: Job, device: str | torch.device) -> Choice:
    """Settle `auto`, for engine and device."""
    check_choice("engine", job.engine, ENGINES)
    if device == "auto":
        device = "cuda" if prefers_cuda([job], cards=1) else "cpu"
    place = find_device(device)
    if place.type == "cpu":
        return Choice(_on_cpu(job)[1], place)
    if job.engine == "reference":
        raise InputError("engine=reference runs only on the CPU. Use device=cpu.")
    card = describe(place.index)
    if job.engine == "fused" and not card.runs_triton:
        raise InputError(
            "engine=fused on a GPU needs Triton, a C compiler and an NVIDIA card of compute capability 8.0 or "
            "later. Install what is missing, or use engine=autograd."
        )
    if job.engine == "fused" and not job.cut:
        raise InputError(
            f"A {'-'.join(map(str, job.sizes))} network is too large for engine=fused on a GPU, with this "
            f"batch size and float type. Use engine=auto or engine=autograd."
        )
    if job.engine != "auto":
        return Choice(job.engine, place)
    seconds, engine = _on_cuda(job, card)
    return Choice(engine, place, graphs=seconds < math.inf)


def prefers_cuda(jobs: Sequence[Job], cards: int | None = None) -> bool:
    """Whether `cards` GPUs, by default all, would finish `jobs` clearly sooner than the CPU, start-up included."""
    on_cpu = sum(_on_cpu(job)[0] for job in jobs) / MARGIN
    # Even asking the driver takes time, so a small job does not.
    if not PROVEN or on_cpu < estimates.CUDA_START_SECONDS or not torch.cuda.is_available():
        return False
    cards = cards or torch.cuda.device_count()
    start = estimates.CUDA_START_SECONDS + (estimates.WORKER_START_SECONDS if cards > 1 else 0)
    card = describe(torch.cuda.current_device())
    together = card._replace(processors=card.processors * cards)
    return start + sum(_on_cuda(job, together)[0] for job in jobs) < on_cpu


def _on_cpu(job: Job) -> tuple[float, str]:
    threads = torch.get_num_threads()
    fused, autograd = estimates.fused_cpu(job, threads), estimates.autograd_cpu(job, threads)
    if job.engine == "autograd" or (job.engine == "auto" and (autograd < fused or not job.builtin)):
        return autograd, "autograd"
    return fused, "fused" if job.engine == "auto" else job.engine


def _on_cuda(job: Job, card: Card) -> tuple[float, str]:
    """The time is infinite if no proven engine can do the job."""
    times = {"autograd": estimates.autograd_cuda(job, card.processors)}
    if card.runs_triton and job.cut:
        times["fused"] = estimates.fused_cuda(job, job.cut, card.processors)
    allowed = [
        (seconds, name) for name, seconds in times.items() if name in PROVEN and job.engine in ("auto", name)
    ]
    return min(allowed, default=(math.inf, "autograd"))
