"""`mlpkit predict` and `mlpkit evaluate`: a saved model on new files, a batch at a time."""

from mlpkit.answering.evaluating import evaluate
from mlpkit.answering.predicting import check_spared, predict

__all__ = ["check_spared", "evaluate", "predict"]
