"""Train multilayer perceptrons and RBF networks, a whole sweep at a time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlpkit.data.task import Task
    from mlpkit.errors import InputError
    from mlpkit.networks import MLP, RBF
    from mlpkit.networks.threshold import ThresholdNetwork
    from mlpkit.predictor import Part, Predictor, load
    from mlpkit.training import Result, State, Training, fit
    from mlpkit.training.colearning import co_learn
    from mlpkit.training.evolution import evolve
    from mlpkit.training.lightning import NetworkModule, PopulationModule
    from mlpkit.training.virtual import fit_virtual

__all__ = [
    "MLP",
    "RBF",
    "InputError",
    "NetworkModule",
    "Part",
    "PopulationModule",
    "Predictor",
    "Result",
    "State",
    "Task",
    "ThresholdNetwork",
    "Training",
    "co_learn",
    "evolve",
    "fit",
    "fit_virtual",
    "load",
]

# Names load on first use, so that `mlpkit --help` does not wait for torch, nor `fit` for Lightning.
_HOMES = {
    "data.task": ("Task",),
    "errors": ("InputError",),
    "networks": ("MLP", "RBF"),
    "networks.threshold": ("ThresholdNetwork",),
    "predictor": ("Part", "Predictor", "load"),
    "training": ("Result", "State", "Training", "fit"),
    "training.colearning": ("co_learn",),
    "training.evolution": ("evolve",),
    "training.virtual": ("fit_virtual",),
    "training.lightning": ("NetworkModule", "PopulationModule"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"mlpkit.{home}"), name)
    raise AttributeError(f"module 'mlpkit' has no attribute {name!r}")
