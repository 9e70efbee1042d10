"""Find faces with a cascade of MLPs. docs/detection.md is the manual."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlpkit.detection.detector import Detector
    from mlpkit.detection.file import load_detector, save_detector
    from mlpkit.detection.training import train_detector

__all__ = ["Detector", "load_detector", "save_detector", "train_detector"]

# Names load on first use, so that `mlpkit detect --help` does not wait for torch.
_HOMES = {
    "Detector": "detector",
    "load_detector": "file",
    "save_detector": "file",
    "train_detector": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
