"""Training populations: `fit`, the `Training` that it loops over, and its `State` and `Result`."""

from mlpkit.training.result import Result
from mlpkit.training.state import State
from mlpkit.training.training import Training, fit

__all__ = ["Result", "State", "Training", "fit"]
