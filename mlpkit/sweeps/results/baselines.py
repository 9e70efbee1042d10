"""Simple rivals of a model, scored on the rows that it is judged on."""

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.decoding import Values
from mlpkit.data.task import Task
from mlpkit.reporting.answers import actual, held_out
from mlpkit.reporting.linear import linear_model
from mlpkit.sweeps.planning.inner_folds import seen_rows
from mlpkit.sweeps.running.scoring import answers_of, figures
from mlpkit.sweeps.storage.records import Row


def baselines(task: Task) -> dict[str, Row]:
    """By name: a linear model, the task's own baseline if it has one, and a constant answer."""
    split, rows = held_out(task)
    part = {"validation": "val", "training": "train"}.get(split, split)
    kind = "Logistic regression" if task.classification else "Ridge regression"
    if task.offset is not None:
        scores = {f"{kind}: the first guess": figures(part, torch.zeros(len(rows), task.width), task, rows)}
    elif linear := linear_model(task):
        some = f", fitted to {linear.rows:,} of {linear.of:,} rows" * (linear.rows < linear.of)
        scores = {kind + some: figures(part, answers_of([linear.part], task, rows), task, rows)}
    else:
        scores = {f"{kind}: too large to fit here": {}}
    answers = {}
    seen = seen_rows(task)
    if task.baseline:
        name = task.baseline.name
        answers[name[0].upper() + name[1:]] = _encoded(task, rows, task.baseline.values[rows.numpy()])
    if task.kind == "regression":
        answers["Always the mean"] = _encoded(task, rows, np.tile(actual(task, seen).mean(0), (len(rows), 1)))
    elif task.classification:
        shares = torch.bincount(task.y[seen], minlength=task.width) / len(seen)
        answers["Always the commonest class"] = shares.expand(len(rows), -1)
    else:
        commonest = torch.from_numpy(actual(task, seen)[:, 0])
        pattern = task.y[seen[commonest == commonest.mode().values]].mean(0)
        answers[f"Always the commonest {task.decoding.names[0]}"] = pattern.expand(len(rows), -1)
    return scores | {name: figures(part, own, task, rows) for name, own in answers.items()}


def _encoded(task: Task, rows: Tensor, values: np.ndarray) -> Tensor:
    assert isinstance(task.decoding, Values)
    return task.decoding.encode(values if task.offset is None else values - task.offset[rows.numpy()])
