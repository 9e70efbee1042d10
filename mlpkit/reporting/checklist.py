"""The troubleshooting checklist in the user's terms, for a terminal or a page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mlpkit.data.task import Task
from mlpkit.diagnosis.findings import Changes, Check

MAX_NAMED = 20


@dataclass(frozen=True)
class Checklist:
    """The checks of one trial that need no training. `command` makes the rest, and `overrides` spells a remedy."""

    trial: int
    checks: Sequence[Check]
    task: Task
    overrides: Callable[[Changes], str]
    command: str

    def named(self, check: Check) -> list[str]:
        return name_rows(self.task, check.rows)


def name_rows(task: Task, rows: Sequence[int], most: int | None = MAX_NAMED) -> list[str]:
    """A table's rows by file and line, pictures by file, and any others as the task describes them."""
    origin, names = task.origin, []
    for row in rows[:most]:
        if not origin:
            about = ", ".join(f"{key} {values[row]}" for key, values in task.about.items())
            name = about or f"task.x[{row}]"
        elif task.image_shape:
            name = origin.files[origin.file[row]]
        else:
            name = f"{Path(origin.files[origin.file[row]]).name}, line {origin.rows[row]}"
        names.append(name + (f" ({task.decoding.names[int(task.y[row])]})" if task.classification else ""))
    return names + [f"and {len(rows) - len(names):,} more"] * (len(rows) > len(names))
