"""A task's test folds, each with its own validation rows and its own encoding."""

from dataclasses import replace

import numpy as np
import torch

from mlpkit.data.folds import assign
from mlpkit.data.recoding import Recoder
from mlpkit.data.splits import hold_out, shuffler
from mlpkit.data.task import Task
from mlpkit.errors import InputError

MAX_FOLDS = 5000
ONE_OUT = "loo"


class Folds:
    """All of a task's rows, whatever part they were in, dealt by class or by whole groups.

    `count` may be "loo", for a fold a row or a group. With `relearn` off, every fold keeps the task's encoding.
    """

    def __init__(self, task: Task, count: int | str, split_seed: int = 0, relearn: bool = True) -> None:
        if task.timed:
            other = " or task.time" * (task.times is None)
            raise InputError(f"Folds would train on later rows than they test. Drop task.folds{other}.")
        if task.origin and task.origin.files[1:] and not task.image_shape:
            raise InputError(
                f"task.folds draws its own held-out rows, so it has no use for {task.origin.files[1]}. "
                f"Drop one of the two."
            )
        self.task, self.split_seed, self.recoder = task, split_seed, Recoder(task) if relearn else None
        self.rows = torch.cat([task.train, task.validation, task.test]).sort().values.numpy()
        self.strata = task.y.numpy() if task.classification else None
        groups = self.rows if task.grouping is None else task.grouping[self.rows]
        names, self.fold = np.unique(groups, return_inverse=True)
        units = "rows" if task.grouping is None else "groups"
        wanted = len(names) if count == ONE_OUT else int(count)
        if wanted > len(names):
            raise InputError(f"task.folds must be at most {len(names)}, the number of {units}, got {count}.")
        if wanted > MAX_FOLDS:
            raise InputError(f"There can be at most {MAX_FOLDS:,} folds, got {wanted:,}. Try task.folds=10.")
        if wanted < len(names):
            dealt = assign(self.rows, wanted, shuffler(split_seed), strata=self.strata, groups=task.grouping)
            self.fold = np.unique(dealt, return_inverse=True)[1]

    def __len__(self) -> int:
        return int(self.fold.max()) + 1

    def __getitem__(self, number: int) -> Task:
        """Validation takes the share of the other rows that it has in the task."""
        if not 0 <= number < len(self):
            raise InputError(f"task.fold must be from 0 to {len(self) - 1}, or all, got {number}.")
        task, seen = self.task, self.rows[self.fold != number]
        share = len(task.validation) / (len(task.validation) + len(task.train))
        generator = np.random.default_rng([self.split_seed, number])
        train, validation = hold_out(seen, share, generator, strata=self.strata, groups=task.grouping)
        return self._split(seen, train, validation, self.rows[self.fold == number])

    def whole(self) -> Task:
        """With every row a training row."""
        return self._split(self.rows, self.rows, self.rows[:0], self.rows[:0])

    def _split(self, seen: np.ndarray, train: np.ndarray, validation: np.ndarray, test: np.ndarray) -> Task:
        task = self.recoder.learned_from(seen) if self.recoder else self.task
        return replace(
            task, train=torch.tensor(train), validation=torch.tensor(validation), test=torch.tensor(test)
        )
