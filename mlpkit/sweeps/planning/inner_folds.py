"""Which rows each network of an ensemble trains and validates on."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.folds import deal
from mlpkit.data.splits import shuffler
from mlpkit.data.task import Origin, Task
from mlpkit.sweeps.config.flat import ALL_ROWS, Config
from mlpkit.sweeps.config.keys import deals_folds

Fold = tuple[Tensor, Tensor]  # Training rows and validation rows.


def inner_folds(config: Config, task: Task) -> list[Fold]:
    """Validation rows that the user or the task chose, or that are the latest, are the same in every fold."""
    count, origin = config["train.inner_folds"], task.origin
    if count == 1 or (
        config.get("task.fold") != ALL_ROWS
        and (not deals_folds(config) or (origin and _is_apart(task, origin)))
    ):
        return [(task.train, task.validation)] * count
    folds = deal(
        seen_rows(task).numpy(),
        count,
        shuffler(config.get("task.split_seed", 0)),
        strata=task.y.numpy() if task.classification else None,
        groups=task.grouping,
    )
    return [(torch.from_numpy(kept), torch.from_numpy(held)) for kept, held in folds]


def _is_apart(task: Task, origin: Origin) -> bool:
    """Whether the validation rows are the latest, or pictures in folders of their own."""
    folders = [
        {Path(origin.files[number]).parent for number in np.unique(origin.file[rows.numpy()])}
        for rows in (task.train, task.validation)
    ]
    return origin.times is not None or folders[0].isdisjoint(folders[1])


def seen_rows(task: Task) -> Tensor:
    """All but the test rows."""
    return torch.cat([task.train, task.validation]).sort().values
