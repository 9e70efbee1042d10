"""A table in memory, and the account of how it was read."""

from dataclasses import dataclass

import numpy as np

from mlpkit.data.tables.column import Field, Schema
from mlpkit.data.tables.names import listed
from mlpkit.data.tables.targets import Targets


@dataclass(frozen=True)
class Table:
    """The rows that have a target: those of the main file, then those of each further file."""

    inputs: list[Field]
    targets: Targets
    target_fields: list[Field]
    group: Field | None
    time: Field | None
    schema: Schema
    files: tuple[str, ...]
    file: np.ndarray  # (rows,), places in `files`
    rows: np.ndarray  # (rows,), each row's number in its file
    left_out: dict[int, tuple[str, str]]  # by place: a column's name, and why it is no input
    notes: tuple[str, ...]  # how each file was read, and which rows were not

    def __len__(self) -> int:
        return len(self.rows)

    def account(self, most: int = 60) -> str:
        """How the file and each column were read. Past `most` columns, those of numbers are counted."""
        lines = {place: (name, f"left out: {why}") for place, (name, why) in self.left_out.items()}
        plain = []
        for field in self.inputs:
            lines[field.column.place] = (field.name, _described(field))
            if field.column.kind == "number":
                plain.append(field.column.place)
        for field in self.target_fields:
            classes = self.targets.classes
            what = (
                f"{len(classes)} classes: {listed(list(map(str, classes)), 6)}"
                if classes
                else _described(field)
            )
            lines[field.column.place] = (field.name, f"target, {what}")
        hidden = plain[most // 2 :] if len(lines) > most else []
        shown = [lines[place] for place in sorted(lines.keys() - set(hidden))]
        width = min(30, max(len(name) for name, _ in shown))
        text = [*self.notes, *(f"  {name:<{width}}  {what}" for name, what in shown)]
        text += [f"  and {len(hidden):,} more columns of numbers"] * bool(hidden)
        # Control characters in a user's file must not reach a terminal.
        return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in text)


def _described(field: Field) -> str:
    column, missing = field.column, int(field.missing.sum())
    if column.labelled:
        counts = np.bincount(field.values[field.values >= 0])
        commonest = [field.labels[code] for code in np.argsort(-counts, kind="stable") if counts[code]]
        text = f"{column.kind} of {len(commonest):,}: {listed(commonest, 3)}"
    elif column.kind == "date":
        low, high = (np.datetime64(int(np.floor(end(field.values))), "D") for end in (np.nanmin, np.nanmax))
        text = f"date, {low} to {high}" + (f", read as {column.date_order}" if column.date_order else "")
    else:
        text = (
            f"number, {np.nanmin(field.values):.7g} to {np.nanmax(field.values):.7g} {column.unit}".rstrip()
        )
    return text + (f"; {missing:,} missing" if missing else "")
