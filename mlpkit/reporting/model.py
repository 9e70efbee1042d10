"""The chosen model in TensorBoard: histograms of its weights, and its figures."""

from pathlib import Path

from mlpkit.data.task import Task
from mlpkit.predictor import Predictor


def write_model(folder: Path, model: Predictor, task: Task) -> None:
    """Write the run `chosen-model` whole. `task` has the split that `model` was trained on."""
