"""Predicted and actual answers: class numbers (rows,), values (rows, targets) in their own units, or
places in coded labels (rows, labels).
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mlpkit.data.decoding import Coded, Values
from mlpkit.data.encoding import first_guess
from mlpkit.data.task import Task
from mlpkit.errors import InputError
from mlpkit.predictor import Predictor
from mlpkit.predictor.encoded import blended


def held_out(task: Task) -> tuple[str, Tensor]:
    """The name and row numbers of the test rows; without any, the validation rows; else the training rows."""
    parts = {"test": task.test, "validation": task.validation, "training": task.train}
    return next((name, rows) for name, rows in parts.items() if len(rows))


def actual(task: Task, rows: Tensor) -> np.ndarray:
    return in_units(task, task.y[rows], rows)


def in_units(task: Task, answers: Tensor, rows: Tensor) -> np.ndarray:
    """What `blended` gives for `rows`, in the task's own terms. Probabilities stay as they are."""
    if isinstance(task.decoding, Values):
        return task.decoding.decode(answers) + (0 if task.offset is None else task.offset[rows.numpy()])
    return (task.decoding.nearest(answers) if isinstance(task.decoding, Coded) else answers).numpy()


@torch.no_grad()
def predicted(model: Predictor, task: Task, x: Tensor) -> np.ndarray:
    """x: (rows, inputs), encoded as `task.x` is."""
    if model.decoding != task.decoding or any(part.encoding != task.encoding for part in model.parts):
        raise InputError("The model and the task encode their data differently. Give the task it trained on.")
    answers = blended(model.parts, x, task.classification)
    if isinstance(task.decoding, Values):
        return task.decoding.decode(answers) + first_guess(task.encoding, x)
    return (task.decoding.nearest(answers) if isinstance(task.decoding, Coded) else answers.argmax(1)).numpy()


def targets_of(task: Task, rows: Tensor) -> Tensor:
    """What `blended` would give for a perfect model."""
    return (
        functional.one_hot(task.y[rows], len(task.decoding.names)).float()
        if task.classification
        else task.y[rows]
    )
