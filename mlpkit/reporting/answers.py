"""Predicted and actual answers: class numbers (rows,), values (rows, targets) in their own units, or
places in coded labels (rows, labels).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mlpkit.data.decoding import Classes, Coded, Values
from mlpkit.data.encoding import Numbers, first_guess
from mlpkit.data.task import Task
from mlpkit.errors import InputError
from mlpkit.networks.network import OUTPUTS
from mlpkit.networks.population import logits_of
from mlpkit.predictor import Part, Predictor, probabilities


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


def predicted(model: Predictor, task: Task, x: Tensor) -> np.ndarray:
    """x: (rows, inputs), encoded as `task.x` is."""
    if model.decoding != task.decoding or any(part.encoding != task.encoding for part in model.parts):
        raise InputError("The model and the task encode their data differently. Give the task it trained on.")
    # A task keeps no raw inputs, so the model's networks get an encoding that changes nothing.
    unchanged = Numbers(tuple(map(str, range(task.inputs))), (0.0,) * task.inputs, (1.0,) * task.inputs)
    parts = [replace(part, encoding=unchanged) for part in model.parts]
    if task.classification:
        return Predictor(parts, Classes(tuple(range(len(task.decoding.names))))).predict(x)
    if isinstance(task.decoding, Coded):
        return task.decoding.nearest(Predictor(parts, task.decoding).outputs(x)).numpy()
    return Predictor(parts, task.decoding).predict(x).reshape(len(x), -1) + first_guess(task.encoding, x)


def blended(parts: Sequence[Part], x: Tensor, classification: bool) -> Tensor:
    """The weighted mean of probabilities: (rows, classes), or of encoded values: (rows, outputs)."""
    total = torch.zeros((), dtype=torch.float64)
    for part in parts:
        logits = logits_of(part.network, x.to(next(part.network.parameters()).dtype)).double()
        answers = probabilities(logits, part.output) if classification else OUTPUTS[part.output](logits)
        total = total + part.weight * answers
    return total / sum(part.weight for part in parts)


def targets_of(task: Task, rows: Tensor) -> Tensor:
    """What `blended` would give for a perfect model."""
    return (
        functional.one_hot(task.y[rows], len(task.decoding.names)).float()
        if task.classification
        else task.y[rows]
    )
