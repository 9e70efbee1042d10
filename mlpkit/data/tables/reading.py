"""Read a table for training: choose its columns, judge them on a sample, then gather their values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from os import PathLike
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlpkit.data.tables.cells import Cells
from mlpkit.data.tables.column import KINDS, Column, Field, Schema
from mlpkit.data.tables.inference import fits_float32, infer, is_empty, left_out
from mlpkit.data.tables.limits import MAX_CELLS, MIN_ROWS, check_limit
from mlpkit.data.tables.matching import open_matching
from mlpkit.data.tables.names import Names, listed
from mlpkit.data.tables.numbers import parse_together, plain_numbers
from mlpkit.data.tables.opening import open_table
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.tables.parsing import Collector
from mlpkit.data.tables.source import Chunk, Source
from mlpkit.data.tables.spelling import check_points, spelled
from mlpkit.data.tables.table import Table
from mlpkit.data.tables.targets import understand
from mlpkit.errors import InputError, check_choice

Role = tuple[str, int]  # "target", "input", "group" or "time", and a place. A column may have two roles.
_TOGETHER = 2**13  # cells of short columns that become numbers in one call. More would hold more memory.


def read_table(
    data: object,
    target: Names,
    *,
    columns: Names = None,
    drop: Names = None,
    types: Mapping[str | int, str] | None = None,
    regression: bool | None = None,
    group: str | int | None = None,
    time: str | int | None = None,
    further: Sequence[object] = (),
    options: FileOptions = FileOptions(),  # noqa: B008 (it is frozen)
    need_inputs: bool = True,
) -> Table:
    """Read a path, a DataFrame or an array. `further` tables add rows, but have no say in the types.

    A column named in `columns` or `types` is an input even if it looks like an identifier.
    """
    source = open_table(data, options)
    choice = _choose(source, target, columns, drop, types, regression, group, time)
    chunks = source.chunks()
    head = list(islice(chunks, 2))
    if not head:
        raise InputError(f"{source.file} has no rows of data.")
    large = len(head) > 1
    try:
        gathering = _Gathering(source, choice, options, head[0], throughout=False, large=large)
        gathering.add(source, gathering.columns, chain(head, chunks))
    except InputError:
        if not large:
            raise
        gathering = None
    if gathering is None:  # The first rows were no guide to the rest, or the fault will show again.
        gathering = _Gathering(source, choice, options, head[0], throughout=True, large=large)
        gathering.add(source, gathering.columns, source.chunks())
    if gathering.counts[0] < MIN_ROWS:
        raise InputError(
            f"{source.file} has too few rows with a target: {gathering.counts[0]}. It needs {MIN_ROWS}."
        )
    opened = {_identity(data, source)}
    for other in further:
        own = replace(options, sheet=None, header=None)
        its, found, rest = open_matching(other, gathering.columns, gathering.schema, own)
        if _identity(other, its) in opened:
            raise InputError(
                f"{its.file} is given twice, so its rows would judge a model that they shaped. "
                "Give validation and test files of their own, or shares such as 0.2."
            )
        opened.add(_identity(other, its))
        gathering.add(its, found, rest)
    del head
    if large or further:
        pa.default_memory_pool().release_unused()
    table = gathering.table(regression)
    if need_inputs and not table.inputs:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in islice(table.left_out.values(), 5))
        raise InputError(
            f"{source.file} has no column to learn from ({reasons or 'it has only the target'}). "
            "Name one in columns to keep it, or set separator if the columns were not told apart."
        )
    return table


def _identity(data: object, source: Source) -> object:
    return (Path(data).expanduser().resolve(), source.form) if isinstance(data, str | PathLike) else id(data)


@dataclass(frozen=True)
class _Choice:
    roles: list[Role]  # targets first
    kinds: dict[int, str]
    insisted: set[int]
    unwanted: dict[int, str]


def _choose(
    source: Source,
    target: Names,
    columns: Names,
    drop: Names,
    types: Mapping[str | int, str] | None,
    regression: bool | None,
    group: str | int | None,
    time: str | int | None,
) -> _Choice:
    find = source.lookup.find_all
    if not (targets := find(target)):
        raise InputError(
            f"Set task.target to the column to predict. {source.file} has {listed(source.names)}."
        )
    if not isinstance(types, Mapping | None):
        raise InputError(f"types must pair columns with types, as in {{postcode: category}}, got {types!r}.")
    forced = {source.lookup.find(name): kind for name, kind in (types or {}).items()}
    for place, kind in forced.items():
        check_choice(f"The type of {source.names[place]!r}", kind, KINDS)
    wanted, everything = set(find(columns)), range(len(source.names))
    unwanted = {
        place: "not in columns" for place in everything if columns is not None and place not in wanted
    }
    unwanted |= {place: "the group" for place in find(group) if place not in wanted}
    unwanted |= dict.fromkeys(find(drop), "dropped")
    roles = [("target", place) for place in targets]
    roles += [("input", place) for place in everything if place not in unwanted and place not in targets]
    roles += [("group", place) for place in find(group)] + [("time", place) for place in find(time)]
    declared = {p: kind for p, kind in source.declared.items() if not (regression and p in targets)}
    return _Choice(roles, declared | forced, wanted | forced.keys(), unwanted)


class _Gathering:
    def __init__(
        self,
        source: Source,
        choice: _Choice,
        options: FileOptions,
        first: Chunk,
        throughout: bool,
        large: bool,
    ) -> None:
        self.names, self.markers = source.names, options.markers
        self.unwanted = dict(choice.unwanted)
        sampled = source.sample([place for _, place in choice.roles], first, throughout)
        judged: dict[Role, tuple[Column, Cells]] = {}
        numbered = {}
        for (role, place), cells in zip(choice.roles, sampled, strict=True):
            cells = cells.without(self.markers)
            if is_empty(cells):
                if role != "input" or (large and not throughout):
                    raise InputError(f"The {role} column {cells.name!r} of {source.file} is empty.")
                self.unwanted[place] = "empty"
                continue
            column = _judged(cells, role, place, choice.kinds.get(place))
            if (
                role == "input"
                and place not in choice.insisted
                and (why := left_out(column, cells, source.has_header))
            ):
                self.unwanted[place] = why
                if column.kind == "number":
                    numbered[role, place] = column, cells
            else:
                judged[role, place] = column, cells
        if not any(role == "input" for role, _ in judged):
            judged |= numbered  # With nothing beside it, 1, 2, 3 is the x of a curve.
        self.roles = [role for role, _ in judged]
        self.samples = [cells for _, cells in judged.values()]
        self.columns = spelled(
            [column for column, _ in judged.values()], self.samples, source.separator, options
        )
        self.collectors = [
            Collector(column, large and role == "input" and fits_float32(column, cells), source.length)
            for role, column, cells in zip(self.roles, self.columns, self.samples, strict=True)
        ]
        targets = tuple(place for role, place in choice.roles if role == "target")
        self.schema = Schema(
            source.has_header, len(self.names), targets, source.separator, tuple(self.markers)
        )
        self.sampled = None if throughout else first
        self.bare = [
            index
            for index, (column, cells) in enumerate(zip(self.columns, self.samples, strict=True))
            if column.kind == "number"
            and not self.markers
            and plain_numbers(cells, column.decimal or "point") is not None
        ]
        self.files: list[str] = []
        self.counts: list[int] = []
        self.rows: list[np.ndarray] = []
        self.notes: list[str] = []

    def add(self, source: Source, columns: list[Column], chunks: Iterable[Chunk]) -> None:
        count = unlabelled = 0
        for chunk in chunks:
            check_points(source, chunk, columns, self.markers)
            kept = np.ones(len(chunk.rows), bool)
            parsed = []
            for role, column, values in zip(
                self.roles, columns, self._parsed(source, columns, chunk), strict=True
            ):
                parsed.append(values)
                missing = Field(column, values).missing if role in ("target", "time") else None
                if missing is not None and role == "target":
                    kept &= ~missing
                elif missing is not None and (missing & kept).any():
                    line = chunk.rows[missing & kept][0]
                    raise InputError(
                        f"{source.file}, line {line}: the time {column.name!r} is missing. Fill it in."
                    )
            rows = slice(None) if kept.all() else kept
            for collector, values in zip(self.collectors, parsed, strict=True):
                collector.add(values[rows])
            self.rows.append(chunk.rows[rows])
            count, unlabelled = count + int(kept.sum()), unlabelled + int((~kept).sum())
            check_limit(
                f"cells in {source.file}", count * len(columns), MAX_CELLS, "Train on a sample of it."
            )
        if self.files and not count:
            raise InputError(f"{source.file} has no rows with a target.")
        self.files.append(source.file)
        self.counts.append(count)
        self.notes.append(
            f"{source.file}: {count:,} rows; {source.form}" + ", no header" * (not source.has_header)
        )
        if unlabelled:
            self.notes.append(f"Left out {unlabelled:,} row{'s' * (unlabelled > 1)} without a target.")
        self.notes += source.skips()

    def _parsed(self, source: Source, columns: list[Column], chunk: Chunk) -> Iterator[np.ndarray]:
        ready: dict[int, np.ndarray] = {}
        size = _TOGETHER // max(1, len(chunk.rows))
        for mark in ("point", "comma") if chunk is not self.sampled and size > 1 else ():
            alike = [index for index in self.bare if (columns[index].decimal or "point") == mark]
            for run in (alike[start : start + size] for start in range(0, len(alike), size)):
                numbers = parse_together([chunk.columns[columns[index].place] for index in run], mark)
                ready.update(() if numbers is None else zip(run, numbers, strict=True))
        for index, (column, collector) in enumerate(zip(columns, self.collectors, strict=True)):
            if index in ready:
                yield ready[index]
            elif chunk is self.sampled:
                yield collector.parse(self.samples[index], column)
            else:
                yield collector.parse(source.cells(chunk, column.place).without(self.markers), column)

    def table(self, regression: bool | None) -> Table:
        fields: dict[str, list[Field]] = {"target": [], "input": [], "group": [], "time": []}
        for role, collector in zip(self.roles, self.collectors, strict=True):
            field = collector.field()
            own = Field(field.column, field.values[: self.counts[0]])
            if role == "input" and (own.missing.all() or own.values.min() == own.values.max()):
                self.unwanted[field.column.place] = "empty" if own.missing.all() else "always the same"
            else:
                fields[role].append(field)
        used = {field.column.place for field in fields["input"] + fields["target"]}
        return Table(
            inputs=fields["input"],
            targets=understand(fields["target"], self.samples, regression),
            target_fields=fields["target"],
            group=next(iter(fields["group"]), None),
            time=next(iter(fields["time"]), None),
            schema=self.schema,
            files=tuple(self.files),
            file=np.repeat(np.arange(len(self.files), dtype=np.int8), self.counts),
            rows=np.concatenate(self.rows),
            left_out={p: (self.names[p], why) for p, why in sorted(self.unwanted.items()) if p not in used},
            notes=tuple(self.notes),
        )


def _judged(cells: Cells, role: str, place: int, given: str | None) -> Column:
    column = infer(cells, place, "category" if role == "group" else given)
    if role == "time" and column.labelled:
        return infer(cells, place, "date" if cells.first(r"\d[^\d.]+\d") is not None else "number")
    return column
