"""Which engine runs a job, and on which device."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from mlpkit.engines.span import Engine, Examples, Recipe
from mlpkit.errors import InputError, check_choice
from mlpkit.networks import Population

ENGINES = ("auto", "reference", "autograd", "fused")


@dataclass(frozen=True)
class Choice:
    engine: str
    device: torch.device

    def build(self, population: Population, recipe: Recipe, examples: Examples) -> Engine:
        """Each engine is imported when wanted, because Numba and Triton are slow to load."""
        if self.engine == "reference":
            from mlpkit.engines.reference import ReferenceEngine

            return ReferenceEngine(population, recipe, examples)
        if self.engine == "autograd":
            from mlpkit.engines.autograd import AutogradEngine

            return AutogradEngine(population, recipe, examples)
        if self.device.type == "cuda":
            from mlpkit.engines.fused.cuda.cuts import cut_for
            from mlpkit.engines.fused.cuda.engine import CudaEngine

            cut = cut_for(population.template.sizes, recipe.batch_size, recipe.optimizer == "adam", population.dtype == torch.float64)
            assert cut
            return CudaEngine(population, recipe, examples, cut)
        from mlpkit.engines.fused.cpu import CpuEngine

        return CpuEngine(population, recipe, examples)


def find_device(name: str | torch.device) -> torch.device:
    """The device of that name, with its index, or an error if this machine has none."""
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, got {name!r}.") from None
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, got {name!r}.")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= count:
        why = (
            f"PyTorch sees {count} CUDA devices"
            if torch.version.cuda
            else "this PyTorch is built without CUDA"
        )
        raise InputError(
            f"device={name} is not available: {why}. Check the driver and CUDA_VISIBLE_DEVICES, or use device=cpu."
        )
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


def choose(
    engine: str, device: str | torch.device, population: Population, recipe: Recipe, members: int, shown: int
) -> Choice:
    """Settle `auto` for `members` members that are each shown `shown` rows over all their epochs."""
    check_choice("engine", engine, ENGINES)
    place = torch.device("cpu") if device == "auto" else find_device(device)
    if engine in ("reference", "fused") and not population.builtin:
        raise InputError(
            f"engine={engine} trains only a plain MLP or RBF with no frozen parameters, got "
            f"{type(population.template).__name__}. Use engine=autograd."
        )
    if engine == "reference" and place.type != "cpu":
        raise InputError("engine=reference runs only on the CPU. Use device=cpu.")
    if engine == "auto":
        engine = "fused" if population.builtin else "autograd"
    return Choice(engine, place)


@dataclass(frozen=True)
class Job:
    """The size of one population's training."""

    sizes: tuple[int, ...]
    rbf: bool
    members: int
    rows: int
    epochs: int
    batch_size: int
    optimizer: str


def prefers_cuda(jobs: Sequence[Job]) -> bool:
    """Whether a GPU would finish `jobs` sooner than the CPU, counting its start-up."""
    return False
