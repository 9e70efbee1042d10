"""Predicted and actual answers: class numbers (rows,), or values (rows, targets) in their own units."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from mlpkit.data.decoding import Classes, Values
from mlpkit.data.encoding import Numbers
from mlpkit.data.task import Task
from mlpkit.errors import InputError
from mlpkit.predictor import Predictor


def held_out(task: Task) -> tuple[str, Tensor]:
    """The name and row numbers of the test rows; without any, the validation rows; else the training rows."""
    parts = {"test": task.test, "validation": task.validation, "training": task.train}
    return next((name, rows) for name, rows in parts.items() if len(rows))


def actual(task: Task, rows: Tensor) -> np.ndarray:
    return task.decoding.decode(task.y[rows]) if isinstance(task.decoding, Values) else task.y[rows].numpy()


def predicted(model: Predictor, task: Task, x: Tensor) -> np.ndarray:
    """x: (rows, inputs), encoded as `task.x` is."""
    if model.decoding != task.decoding or any(part.encoding != task.encoding for part in model.parts):
        raise InputError("The model and the task encode their data differently. Give the task it trained on.")
    # A task keeps no raw inputs, so the model's networks get an encoding that changes nothing.
    unchanged = Numbers(tuple(map(str, range(task.inputs))), (0.0,) * task.inputs, (1.0,) * task.inputs)
    parts = [replace(part, encoding=unchanged) for part in model.parts]
    if task.classification:
        return Predictor(parts, Classes(tuple(range(len(task.decoding.names))))).predict(x)
    return Predictor(parts, task.decoding).predict(x).reshape(len(x), -1)
