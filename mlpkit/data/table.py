"""The task made from a user's table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.decoding import Classes, Decoding, Values
from mlpkit.data.splits import hold_out, shuffler
from mlpkit.data.tables.encoding import TableEncoding
from mlpkit.data.tables.names import Names
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.tables.reading import read_table
from mlpkit.data.tables.table import Table
from mlpkit.data.task import Origin, Task
from mlpkit.errors import InputError


def table(
    path: object,
    target: Names = None,
    *,
    columns: Names = None,
    drop: Names = None,
    omit: int | Sequence[int] | None = None,
    types: Mapping[str | int, str] | None = None,
    regression: bool | None = None,
    group: str | int | None = None,
    time: str | int | None = None,
    validation: object = 0.15,
    test: object = 0.2,
    split_seed: int = 0,
    **file_options: Any,
) -> Task:
    """Read, split and encode a file or a DataFrame. docs/tables.md explains each option.

    `validation` and `test` are each a share of the rows, or a table of their own. `file_options` are those of
    `FileOptions`.
    """
    held = {"validation": validation, "test": test}
    shares = {name: float(value) for name, value in held.items() if isinstance(value, int | float)}
    sound = min(shares.values(), default=0) >= 0 and sum(shares.values()) < 1
    if validation is None or test is None or not sound:
        raise InputError(
            "validation and test must be files, or shares that sum below 1, "
            f"got {validation!r:.60} and {test!r:.60}."
        )
    files = [name for name in held if name not in shares]
    options = FileOptions(**file_options)
    read = read_table(
        path,
        target,
        columns=columns,
        drop=drop,
        types=types,
        regression=regression,
        group=group,
        time=time,
        further=[held[name] for name in files],
        options=options,
    )
    _check_groups_apart(read)
    parts = {name: np.flatnonzero(read.file == number) for number, name in enumerate(["train", *files])}
    generator, left = shuffler(split_seed), 1.0
    for name in reversed(shares):
        parts["train"], parts[name] = _split(read, parts["train"], shares[name] / left, generator)
        left -= shares[name]
    if omit is not None:  # After the split, which then stays as it was.
        if len(strays := np.setdiff1d(omit, read.rows[read.file == 0])):
            raise InputError(
                f"omit takes the lines of rows in {read.files[0]}, and line {strays[0]} has none."
            )
        omitted = np.flatnonzero(np.isin(read.rows, omit) & (read.file == 0))
        parts |= {name: parts[name][~np.isin(parts[name], omitted)] for name in ("train", "validation")}
    raw = RawTable(read, [path, *(held[name] for name in files)], options)
    return replace(
        _task(read, **parts), raw=raw, values=None if read.targets.classes else read.targets.values
    )


@dataclass(frozen=True)
class RawTable:
    """What was read, and from where."""

    read: Table
    sources: list[object]
    options: FileOptions

    def learn(self, rows: np.ndarray) -> TableEncoding:
        return _learned(self.read, rows)

    def encode(self, encoding: TableEncoding) -> Tensor:
        """Another table's encoding finds and reads its columns as it would to predict."""
        if encoding.columns == tuple(field.column for field in self.read.inputs):
            return torch.from_numpy(encoding.transform(self.read.inputs))
        blocks = [
            encoding.transform(batch.fields)[np.isin(batch.rows, self.read.rows[self.read.file == number])]
            for number, source in enumerate(self.sources)
            for batch in encoding.batches(source, self.options)
        ]
        if sum(map(len, blocks)) != len(self.read):
            raise InputError(f"The model reads {self.read.files[0]} in another way. Set task.header.")
        return torch.from_numpy(np.concatenate(blocks))


def _split(
    read: Table, rows: np.ndarray, share: float, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Part `rows` into (kept, held): the latest if there are times, else whole groups, else by class."""
    groups = None if read.group is None else read.group.values
    if read.time is None or share == 0:
        strata = read.targets.values if read.targets.classes else None
        return hold_out(rows, share, generator, strata=strata, groups=groups)
    times = read.time.values[rows]
    if groups is not None:
        last = np.full(groups.max() + 2, -np.inf)
        np.maximum.at(last, groups[rows], times)
        times = last[groups[rows]]
    # Rows of one moment stay together.
    moments, counts = np.unique(times, return_counts=True)
    if len(moments) < 2:
        raise InputError(f"{read.time.name!r} has too few different times to hold the latest out.")
    held = times > moments[np.abs(counts.cumsum()[:-1] - (1 - share) * len(rows)).argmin()]
    return rows[~held], rows[held]


def _task(read: Table, train: np.ndarray, validation: np.ndarray, test: np.ndarray) -> Task:
    """Encode a table for one split, learning nothing from `test`."""
    seen, targets = np.sort(np.concatenate([train, validation])), read.targets
    encoding = _learned(read, seen)
    decoding: Decoding
    if targets.classes:
        decoding, y = Classes(targets.classes), torch.from_numpy(targets.values)
    else:
        decoding = Values.learn(targets.values, seen, targets.names)
        y = decoding.encode(targets.values)
    origin = Origin(
        files=read.files,
        file=read.file,
        rows=read.rows,
        targets=targets.names,
        account=read.account(),
        groups=None if read.group is None else read.group.values,
        times=None if read.time is None else read.time.values,
    )
    x = torch.from_numpy(encoding.transform(read.inputs))
    return replace(Task.from_rows(x, y, train, validation, test, encoding, decoding), origin=origin)


def _learned(read: Table, rows: np.ndarray) -> TableEncoding:
    encoding = TableEncoding.learn(read, rows)
    if not encoding.inputs:
        raise InputError(
            f"No column of {read.files[0]} has values that vary and repeat in the training rows."
        )
    return encoding


def _check_groups_apart(read: Table) -> None:
    if read.group is None:
        return
    groups = read.group.values
    for later in range(1, len(read.files)):
        shared = np.intersect1d(groups[read.file == later], groups[(read.file < later) & (groups >= 0)])
        if len(shared):
            raise InputError(
                f"The group {read.group.labels[shared[0]]!r} is in {read.files[later]} and in another file. "
                "Keep each group in one file, or do not set group."
            )
