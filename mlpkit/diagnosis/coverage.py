"""Whether the training rows cover the inputs that the model is asked about."""

import math
from typing import Any

import numpy as np
import torch
from scipy.special import bdtrc
from torch import Tensor

from mlpkit.diagnosis.capacity import scaled
from mlpkit.diagnosis.case import Case
from mlpkit.diagnosis.findings import Changes, Check
from mlpkit.diagnosis.neighbours import first_twins, nearest
from mlpkit.networks import MLP, RBF

HARM = 0.005  # Of the idle error.
COMPARED = 2000  # Rows on each side.
FAR = 1.5  # Times the distance within which 95% of the training rows have another.
BY_CHANCE = 0.05  # The share of held-out rows that may be uncovered when all rows come from one source.


def coverage(case: Case) -> Check:
    task, (rows, errors) = case.task, case.held
    # An ensemble's other folds are this one's training rows.
    places = case.some(torch.isin(rows, task.validation).nonzero()[:, 0], COMPARED)
    rows, errors, train = rows[places], errors[places.numpy()], case.some(task.train, COMPARED)
    if not len(rows) or len(train) < 10:
        return Check("coverage", "skipped", "It takes validation rows, and ten training rows, to tell.")
    x, known = task.x[rows], task.x[train]
    distinct = task.x[first_twins(task.x, train).unique()]
    usual = nearest(distinct, distinct, min(2, len(distinct)))[0][:, -1].quantile(0.95)
    distances = nearest(x, distinct, 1)[0][:, 0]
    low, high = known.aminmax(dim=0)
    # Some pixel of nearly any picture is out of range.
    beyond = (torch.maximum(low - x, x - high) > 0.05 * (high - low)) & (not task.image_shape)
    strays = beyond.sum(0)
    worst = int(strays.argmax())
    new = ~torch.isin(task.y[rows], task.y[task.train]) if task.classification else torch.zeros(len(x)).bool()
    shifted = _beyond_chance(int(strays[worst]), len(rows), task.inputs)
    far = distances > FAR * usual
    outside = (far | new | (beyond[:, worst] & shifted)).numpy()
    evidence = f"{outside.sum():,} of {len(rows):,} validation rows lie outside what the training rows cover"
    if not (new.sum() > 2 or _beyond_chance(int(outside.sum()), len(rows))):
        return Check("coverage", "passed", f"{evidence}.")
    inside, where = (
        (errors[~outside], "the rest") if (~outside).sum() >= 10 else (case.fitted, "training rows")
    )
    scores = f"{case.metric} is {case.score(errors[outside].mean())} there, and {case.score(inside.mean())} on {where}"
    surely = errors[outside].mean() - errors[outside].std() / math.sqrt(outside.sum())
    if surely < 2 * inside.mean() + HARM * case.idle_error:
        return Check("coverage", "passed", f"{evidence}, with no great harm: {scores}.")

    evidence += f": {scores}."
    if new.any():
        evidence += f" No training row has the class {task.decoding.names[int(task.y[rows][new][0])]}."
    options = _extrapolating(case)
    if shifted:
        name = task.input_names[worst] if task.input_names else f"input {worst}"
        evidence += f" In {int(strays[worst]):,} of them, {name} is beyond its range in training."
        sources: Any = getattr(task.encoding, "sources", {})
        if len(sources) > 1 and not case.continued:
            options.insert(0, {"task.drop": [next(column for column in sources if worst in sources[column])]})
    named: Tensor = rows[outside][distances[outside].argsort(descending=True)]
    return Check("coverage", "found", evidence, "Add training examples like these.", options, named.tolist())


def _beyond_chance(count: int, rows: int, tries: int = 1) -> bool:
    return bool(count > 2 * BY_CHANCE * rows and bdtrc(count - 1, rows, BY_CHANCE) < 0.01 / math.sqrt(tries))


def _extrapolating(case: Case) -> list[Changes]:
    """Forms of the network that change less wildly, or go on in a straight line, away from the data."""
    start = case.start
    decay: Changes = {
        "optim.weight_decay": max(0.01, float(np.round(10 * case.curves.option("weight_decay"), 6)))
    }
    if type(start) is RBF and case.reshapable:
        return [{"model.width": 4 * start.width}]
    if type(start) is MLP and len(start.sizes) > 2 and case.reshapable:
        relu = {"model.activation": "relu"}
        straight = [relu, {**relu, **scaled(case, 4)}] if start.activation != "relu" else []
        return [*straight, {"model.hidden": 0}, decay]
    return [decay]
