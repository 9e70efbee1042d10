"""The figures in a trial's row of results."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mlpkit.data.decoding import Coded, Values
from mlpkit.data.task import Task
from mlpkit.networks.population import ROWS
from mlpkit.predictor import Part
from mlpkit.predictor.encoded import blended
from mlpkit.reporting.answers import actual, in_units
from mlpkit.sweeps.config.flat import Config
from mlpkit.sweeps.planning.networks import build_part
from mlpkit.sweeps.planning.stacking import Stack
from mlpkit.sweeps.ranking import PARTS
from mlpkit.sweeps.storage.records import Row
from mlpkit.training import Result, Training

LEAST_PROBABILITY = 1e-7  # Keeps one sure mistake from making a loss infinite.
MOST_TARGETS = 24  # That each get a column of RMSE.


def outcomes(run: Training, result: Result, configs: Sequence[Config]) -> list[Row]:
    """How each member's training ended."""
    rows = []
    each = zip(result.status, result.reason, result.epochs, result.best_epoch, run.remaining, strict=True)
    for (status, reason, epochs, best_epoch, left), config in zip(each, configs, strict=True):
        ending = {"status": status, "reason": "callback" if left else reason}
        if ending["reason"] == "epochs" and epochs < config["train.epochs"]:
            ending = {"status": "paused", "reason": ""}
        rows.append(ending | {"engine": result.engine, "epochs": epochs, "best_epoch": best_epoch})
    return rows


def score_members(
    run: Training, result: Result, configs: Sequence[Config], tasks: Sequence[Task], stack: Stack
) -> list[Row]:
    """A row for each member of a population whose members are trials."""
    rows = outcomes(run, result, configs)
    sound = [member for member, row in enumerate(rows) if row["status"] != "diverged"]
    parts = [dict(zip(PARTS, (task.train, task.validation, task.test), strict=True)) for task in tasks]
    for part in PARTS:
        # A task may have no test rows. Its training rows then stand in, and their score is dropped.
        scored = [own[part] if len(own[part]) else own["train"] for own in parts]
        scores = run.score(list(map(stack.rows, tasks, scored)))
        for name in ("loss", "accuracy") if tasks[0].classification else ("loss",):
            values = scores[name].tolist()
            for member in sound:
                if len(parts[member][part]):
                    rows[member][f"{part}_{name}"] = values[member]
    for member in sound if not tasks[0].classification else ():
        task = tasks[member]
        alone = [build_part(configs[member], task, result.network(member))]
        for part, own in parts[member].items():
            if len(own):
                rows[member] = figures(part, answers_of(alone, task, own), task, own) | rows[member]
    return rows


@torch.no_grad()
def answers_of(parts: Sequence[Part], task: Task, rows: Tensor) -> Tensor:
    """`blended`, without a copy of all the rows at once."""
    total = torch.zeros(len(rows), task.width, dtype=torch.float64)
    for start in range(0, len(rows), ROWS):
        total[start : start + ROWS] = blended(parts, task.x[rows[start : start + ROWS]], task.classification)
    return total


def figures(part: str, answers: Tensor, task: Task, rows: Tensor) -> Row:
    """Cross-entropy and accuracy; or `sse`, RMSE in the targets' units, and R² as the mean over targets.

    Coded labels get `sse` and accuracy. Of several targets, or labels after the first, each has its own too.
    """
    wanted, decoding = task.y[rows], task.decoding
    if task.classification:
        found = {
            "loss": -answers.gather(1, wanted[:, None]).clamp(min=LEAST_PROBABILITY).log().mean(),
            "accuracy": (answers.argmax(1) == wanted).double().mean(),
        }
    else:
        squares = (answers.double() - wanted).square().mean(0)
        found = {"loss": squares.sum() / 2}
    if isinstance(decoding, Coded):
        hits = (decoding.nearest(answers) == decoding.nearest(wanted)).double().mean(0)
        titles = ["accuracy", *(f"accuracy_{name}" for name in decoding.names[1:])]
        found |= zip(titles, hits, strict=True)
    elif isinstance(decoding, Values):
        values = torch.from_numpy(actual(task, rows))
        squares = (torch.from_numpy(in_units(task, answers, rows)) - values).square().mean(0)
        variances = (values - values[0]).var(0, correction=0)
        found |= {"rmse": squares.mean().sqrt(), "r2": (1 - squares / variances)[variances > 0].mean()}
        if 1 < decoding.outputs <= MOST_TARGETS:
            found |= zip((f"rmse_{name}" for name in decoding.names), squares.sqrt(), strict=True)
    return {f"{part}_{name}": float(value) for name, value in found.items()}
