"""One block of rows for a population whose members' data is encoded differently, as that of folds is."""

import hashlib
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from mlpkit.data.task import Task
from mlpkit.training.augmenting import Augment

STACK_BYTES = 2**26
STACKED_BYTES = 2**22  # Larger data keeps a population busy on its own.


class Stack:
    """The tasks' `x` and `y`, one under the other. Equal data is there once."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        distinct = {task.content_hash: task for task in tasks}
        self.x, self.y, self._starts = tasks[0].x, tasks[0].y, dict.fromkeys(distinct, 0)
        if len(distinct) > 1:
            self.x = torch.cat([task.x for task in distinct.values()])
            self.y = torch.cat([task.y for task in distinct.values()])
            self._starts = {name: place * len(tasks[0].x) for place, name in enumerate(distinct)}
        self._moved: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}

    def rows(self, task: Task, rows: Tensor) -> Tensor:
        """Where `rows` of `task` are. The same rows give the same tensor, which `Training` checks once."""
        if not (start := self._starts[task.content_hash]):
            return rows
        if (key := (start, id(rows))) not in self._moved:
            self._moved[key] = rows, rows + start
        return self._moved[key][1]

    def validation(self, held: Sequence[tuple[Task, Tensor]]) -> list[Tensor] | None:
        """Each member's validation rows, as `Training` takes them. Either all have some, or none has."""
        return [self.rows(task, rows) for task, rows in held] if len(held[0][1]) else None

    def augment(self, warps: Augment | None) -> Augment | None:
        """`warps` with a task's own row numbers, so that a row's warp does not depend on its place here."""
        count = len(self.x) // len(self._starts)
        return warps and (lambda epoch, rows, x, y: warps(epoch, rows % count, x, y))


def joint_hash(hashes: Iterable[str]) -> str:
    distinct = sorted(set(hashes))
    return distinct[0] if len(distinct) == 1 else hashlib.sha256("".join(distinct).encode()).hexdigest()
