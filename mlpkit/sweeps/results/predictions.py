"""The chosen model, or each fold's, on the rows that it did not train on: predictions.csv, and its judgement."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TextIO

import numpy as np
from torch import Tensor

from mlpkit.data.task import Task
from mlpkit.predictor import Predictor
from mlpkit.reporting.answers import actual, in_units
from mlpkit.reporting.judgement import Judgement, judge
from mlpkit.reporting.predictions import Columns, answer_columns, csv_file, value_columns
from mlpkit.spreadsheet import write_columns, write_rows
from mlpkit.sweeps.planning.inner_folds import seen_rows
from mlpkit.sweeps.running.scoring import answers_of

CELLS = 2**16  # Answers held as Python numbers at once.


def write_held_out(
    path: Path, model: Predictor, task: Task, out_of_fold: tuple[Tensor, Tensor] | None
) -> str:
    """Write the test rows, then the validation rows, and judge the first of the two that there is.

    `out_of_fold` has an ensemble's validation rows and its answers for them.
    """
    parts = {"test": (task.test, None), "validation": out_of_fold or (task.validation, None)}
    judged = "test" if len(task.test) else "validation"
    judgement = _judge(task)
    with csv_file(path) as file:
        for name, (rows, known) in parts.items():
            _write(file, model, task, rows, known, {"split": name}, judgement if name == judged else None)
    return f"On {judgement.rows:,} {judged} rows:\n{judgement}"


def write_folded(path: Path, folds: Iterable[tuple[Predictor, Task, dict[str, object]]], whole: Task) -> str:
    """Write and judge each fold's test rows as its own model answers them, with the cells that name the fold."""
    judgement, count = _judge(whole), 0
    with csv_file(path) as file:
        for model, task, cells in folds:
            _write(file, model, task, task.test, None, {"split": "test"} | cells, judgement)
            count += 1
    return f"On the {judgement.rows:,} test rows of {count:,} folds, each with its own choice:\n{judgement}"


def _judge(task: Task) -> Judgement:
    seen = task.y[seen_rows(task)]
    return judge(task.decoding, int(seen.bincount().argmax()) if task.classification else None)


def _write(
    file: TextIO,
    model: Predictor,
    task: Task,
    rows: Tensor,
    known: Tensor | None,
    cells: Mapping[str, object],
    judgement: Judgement | None,
) -> None:
    """The header goes before the first rows that are judged."""
    step = max(1, CELLS // task.width)
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        given = (
            answers_of(model.parts, task, some) if known is None else known[start : start + step]
        ).double()
        answers = in_units(task, given, some)
        columns = answer_columns(task.decoding, answers)
        columns |= value_columns("actual", task.decoding, actual(task, some), digits=5)
        columns |= {name: [cell] * len(some) for name, cell in cells.items()} | _sources(task, some.numpy())
        if judgement:
            if not judgement.rows:
                write_rows(file, [columns])
            judgement.add(actual(task, some), answers, task.baseline and task.baseline[some.numpy()])
        write_columns(file, columns.values())


def _sources(task: Task, rows: np.ndarray) -> Columns:
    about = {name: np.asarray(column)[rows].tolist() for name, column in task.about.items()}
    if (origin := task.origin) is None:
        return about or {"row": (rows + 1).tolist()}
    files = [origin.files[number] for number in origin.file[rows].tolist()]
    return about | {"file": files} | ({} if task.image_shape else {"row": origin.rows[rows].tolist()})
