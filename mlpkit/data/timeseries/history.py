"""A table's rows as a series: in the order of time, one value a step, with the gaps filled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mlpkit.data.tables.column import Column, Field
from mlpkit.data.tables.encoding import TableEncoding
from mlpkit.data.tables.limits import MAX_CELLS, check_limit
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.timeseries.clock import Clock, weekends
from mlpkit.errors import InputError

LEAST_FILLED = 0.2  # Of the steps. Office hours fill a little more.
MOST_DISPUTED = 0.1  # The share of steps whose rows may disagree, and be averaged unasked.


@dataclass(frozen=True)
class Rows:
    """The rows of a file that have a value, in the order of time. Each array has one entry a row.

    Without a time column, `times` counts the file's rows from 1, with or without a value. Times are as
    the file's own clock showed them, and `instants` are the same in UTC.
    """

    file: str
    lines: np.ndarray
    times: np.ndarray
    instants: np.ndarray
    values: np.ndarray
    extras: np.ndarray  # (rows, inputs), encoded

    @classmethod
    def read(
        cls,
        data: object,
        table: TableEncoding,
        time: Column | None,
        hour: Column | None,
        options: FileOptions,
    ) -> Self:
        """`hour` is a column with the time of day, where `time` has only the date."""
        from mlpkit.data.tables.matching import read_batches

        count, parts, seen = len(table.codes), [], 0
        timing = [replace(time, local=True), time, *filter(None, [hour])] if time else []
        columns = [*table.columns, *table.targets, *timing]
        data = as_table(data, table.targets[0].name, time.name if time else None)
        for batch in read_batches(data, columns, table.schema, options):
            rows = len(batch.rows)
            clocks = [field.values for field in batch.fields[count + 1 :]]
            if hour:
                clocks = [days + clocks[2] / 24 for days in clocks[:2]]
            elif not time:
                clocks = [seen + np.arange(1.0, rows + 1)] * 2
            extras = table.transform(batch.fields[:count]) if count else np.empty((rows, 0), np.float32)
            parts.append((batch.rows, *clocks, _numbers(batch.fields[count]), extras))
            seen += rows
        lines, times, instants, values, extras = map(np.concatenate, zip(*parts, strict=True))
        known, file = np.flatnonzero(~np.isnan(values)), batch.source.file
        if not len(known):
            raise InputError(f"{file} has no value in {table.targets[0].name!r}. Give the series so far.")
        if time and (untimed := np.isnan(times[known])).any():
            line = lines[known][untimed][0]
            raise InputError(f"{file}, line {line}: the time {time.name!r} is missing. Fill it in.")
        order = known[np.argsort(instants[known], kind="stable")]
        return cls(file, lines[order], times[order], instants[order], values[order], extras[order])

    def steps(self, clock: Clock) -> np.ndarray:
        """When clocks change for the summer, an hour stays an hour, and a day a day."""
        if clock.unit == "weekdays" and len(lines := self.lines[weekends(self.times)]):
            raise InputError(
                f"{self.file}, line {lines[0]} falls on a weekend, but the model goes by weekdays. Remove it."
            )
        return clock.steps(self.instants if clock.within_a_day else np.maximum.accumulate(self.times))


def as_table(data: object, target: str, time: str | None = None) -> object:
    """A pandas Series, with any dates in its index, or a flat array or list is the column `target`."""
    import pandas as pd

    if isinstance(data, np.ndarray | list) and len(data) and np.isscalar(data[0]):
        data = pd.Series(data)
    return data.to_frame(target).rename_axis(time or data.index.name) if isinstance(data, pd.Series) else data


def _numbers(field: Field) -> np.ndarray:
    if field.column.kind != "number":
        raise InputError(f"A series needs numbers, but {field.name!r} is a {field.column.kind}. Set target.")
    return field.values.astype(float)


@dataclass(frozen=True)
class History:
    """values: (steps,) and extras: (steps, inputs), with straight lines across the gaps.

    The steps that were observed are `known`, and have `times` and `lines`. As a window always ends on one of
    them, what fills its gaps owes nothing to a later step.
    """

    file: str
    values: np.ndarray
    extras: np.ndarray
    known: np.ndarray
    times: np.ndarray
    lines: np.ndarray

    @classmethod
    def of(cls, rows: Rows, clock: Clock, repeats: str | None) -> Self:
        """The rows of one step get their mean, or their sum if `repeats` says so."""
        steps = rows.steps(clock)
        known, first, place, counts = np.unique(
            steps, return_index=True, return_inverse=True, return_counts=True
        )
        _check_filled(rows, clock, steps, len(known))
        check_limit(
            "values in a series", int(known[-1]) * (1 + rows.extras.shape[1]), MAX_CELLS, "Shorten it."
        )
        differing = np.flatnonzero(rows.values != rows.values[first][place])
        if not repeats and len(np.unique(place[differing])) > max(1, MOST_DISPUTED * len(known)):
            one, other = rows.lines[first[place[differing[0]]]], rows.lines[differing[0]]
            raise InputError(
                f"{rows.file} has several values for many steps of {clock}, as on lines {one} and {other}. Keep "
                "one series in the file, or train with task.repeats=mean or sum, or with task.time=false."
            )
        values = np.add.reduceat(rows.values, first) / (1 if repeats == "sum" else counts)
        extras = np.add.reduceat(rows.extras, first) / counts[:, None]
        every = np.arange(known[-1] + 1)
        filled = np.column_stack([np.interp(every, known, column) for column in (values, *extras.T)])
        return cls(
            rows.file, filled[:, 0], filled[:, 1:], known.astype(int), rows.times[first], rows.lines[first]
        )

    def ends(self, window: int) -> np.ndarray:
        """The places in `known` at which a whole window can end."""
        return np.flatnonzero(self.known >= window - 1)

    def ahead(self, ends: np.ndarray, horizon: int) -> np.ndarray:
        """The values that follow: (ends, horizon), with NaN for those that were not observed."""
        observed = np.full(len(self.values) + horizon, np.nan)
        observed[self.known] = self.values[self.known]
        return observed[self.known[ends, None] + np.arange(1, horizon + 1)]

    def extended(self, values: Sequence[float] | np.ndarray, times: np.ndarray) -> Self:
        """With further steps. It must have no extras."""
        steps = len(self.values) + np.arange(len(values))
        return replace(
            self,
            values=np.append(self.values, values),
            extras=np.empty((steps[-1] + 1, 0)),
            known=np.append(self.known, steps),
            times=np.append(self.times, times),
        )


def _check_filled(rows: Rows, clock: Clock, steps: np.ndarray, known: int) -> None:
    if known < LEAST_FILLED * (steps[-1] + 1) or (known > 3 and 1 not in np.diff(steps)):
        after = int(np.diff(steps).argmax())
        ends = clock.written(rows.times[after : after + 2])
        raise InputError(
            f"{rows.file} has values for only {known:,} of {steps[-1] + 1:,.0f} steps of {clock}. The longest gap "
            f"is from {ends[0]} (line {rows.lines[after]}) to {ends[1]} (line {rows.lines[after + 1]}). Mend the "
            "times, or train with task.time=false to take the rows as they come."
        )
