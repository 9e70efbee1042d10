"""The chosen model on the rows that it did not train on: predictions.csv, and its judgement."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.decoding import Values
from mlpkit.data.task import Task
from mlpkit.predictor import Predictor
from mlpkit.reporting.answers import actual
from mlpkit.reporting.judgement import judge
from mlpkit.reporting.predictions import Columns, answer_columns, csv_file, value_columns
from mlpkit.spreadsheet import write_rows
from mlpkit.sweeps.scoring import answers_of

CELLS = 2**16  # Answers held as Python numbers at once.


def write_held_out(
    path: Path, model: Predictor, task: Task, out_of_fold: tuple[Tensor, Tensor] | None
) -> str:
    """Write the test rows, then the validation rows, and judge the first of the two that there is.

    `out_of_fold` has an ensemble's validation rows and its answers for them.
    """
    parts = {"test": (task.test, None), "validation": out_of_fold or (task.validation, None)}
    judged = "test" if len(task.test) else "validation"
    seen = task.y[torch.cat([task.train, task.validation])]
    judgement = judge(task.decoding, int(seen.bincount().argmax()) if task.classification else None)
    step = max(1, CELLS // len(task.decoding.names))
    with csv_file(path) as file:
        for name, (rows, known) in parts.items():
            for start in range(0, len(rows), step):
                some = rows[start : start + step]
                given = answers_of(model.parts, task, some) if known is None else known[start : start + step]
                given = given.double()
                answers = task.decoding.decode(given) if isinstance(task.decoding, Values) else given.numpy()
                if name == judged:
                    judgement.add(actual(task, some), answers)
                columns = answer_columns(task.decoding, answers)
                columns |= value_columns("actual", task.decoding, actual(task, some), digits=5)
                columns |= {"split": [name] * len(some)} | _sources(task, some.numpy())
                if name == judged and not start:
                    write_rows(file, [columns])
                write_rows(file, zip(*columns.values(), strict=True))
    return f"On {judgement.rows:,} {judged} rows:\n{judgement}"


def _sources(task: Task, rows: np.ndarray) -> Columns:
    if (origin := task.origin) is None:
        return {"row": (rows + 1).tolist()}
    files = [origin.files[number] for number in origin.file[rows].tolist()]
    return {"file": files} | ({} if task.image_shape else {"row": origin.rows[rows].tolist()})
