"""The task of continuing a column of a user's table. docs/series.md explains each option."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from torch import Tensor

from mlpkit.data.decoding import Values
from mlpkit.data.splits import check_shares
from mlpkit.data.tables.cells import Cells
from mlpkit.data.tables.column import Column
from mlpkit.data.tables.dates import could_be_dates
from mlpkit.data.tables.encoding import TableEncoding
from mlpkit.data.tables.inference import infer, is_empty, left_out
from mlpkit.data.tables.names import Names, listed, words_in
from mlpkit.data.tables.numbers import plain_numbers
from mlpkit.data.tables.opening import open_table
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.tables.reading import read_table
from mlpkit.data.tables.table import Table
from mlpkit.data.task import Origin, Task
from mlpkit.data.timeseries.clock import Clock, weekends
from mlpkit.data.timeseries.history import History, Rows, as_table
from mlpkit.data.timeseries.windows import Ending, Windows
from mlpkit.errors import InputError, check_choice, check_count

WINDOW = 24  # Unless that is over a third of the training steps.
FEWEST_WINDOWS = 5  # To train on.
TIME_OF_DAY = r"^\s*\d\d?:\d\d"
TIME_NAMES = {"t", "time", "timestamp", "date", "year", "quarter", "month", "week", "day", "step", "period"}


def series(
    path: object,
    target: str | int | None = None,
    *,
    time: str | int | bool | None = None,
    window: int | None = None,
    horizon: int = 1,
    columns: Names = None,
    drop: Names = None,
    types: Mapping[str | int, str] | None = None,
    repeats: str | None = None,
    validation: float = 0.15,
    test: float = 0.2,
    **file_options: Any,
) -> Task:
    """A row for each window of a file or a DataFrame. Its `y` is what ridge regression leaves to explain.

    The last share `test` of the values are the test rows' targets, and the share before them validation's.
    `file_options` are those of `FileOptions`.
    """
    check_count("horizon", horizon)
    check_count("window", WINDOW if window is None else window)
    check_choice("repeats", repeats or "mean", ("mean", "sum"))
    check_shares(validation, test)
    path = as_table(path, str(target or getattr(path, "name", None) or "value"))
    options = FileOptions(**file_options)
    read, hour = _read(path, target, time, columns, drop, types, options)

    # Other columns' scales come from the rows before the test, and only the series can tell which those are.
    timing = read.time.column if read.time else None
    bare = TableEncoding((), (read.target_fields[0].column,), read.schema)
    rows = Rows.read(path, bare, timing, hour, options)
    clock = _clock(rows, timing, 1 - test)
    history = History.of(rows, clock, repeats)
    count = len(history.known)
    cuts = [max(1, int(count * share + 1e-9)) for share in (1 - test - validation, 1 - test)]
    table = bare
    if read.inputs:
        early = rows.lines[rows.steps(clock) <= history.known[cuts[1] - 1]]
        table = TableEncoding.learn(read, np.flatnonzero(np.isin(read.rows, early)))
        history = History.of(Rows.read(path, table, timing, hour, options), clock, repeats)

    window = window or int(np.clip(cuts[0] // 3, 1, WINDOW))
    windows = Windows(table, timing, hour, clock, repeats, window, *_scales(history, cuts[1], window))
    task = _task(windows, history, horizon, cuts)
    assert task.origin
    account = f"{read.account()}\n{_account(windows, rows, history, horizon)}"
    return replace(task, origin=replace(task.origin, account=account), raw=RawSeries(path, options, task.raw))


@dataclass(frozen=True)
class RawSeries:
    source: object
    options: FileOptions
    ending: Ending

    def encode(self, windows: Windows) -> Tensor:
        """The same rows, as another model reads them."""
        history, own = windows.history(self.source, self.options), self.ending
        if not np.array_equal(history.known, own.history.known) or own.ends[0] not in history.ends(
            windows.window
        ):
            raise InputError(
                f"The model looks back {windows.window} steps of {windows.clock}. Give a series with such steps, "
                f"and task.window={windows.window}."
            )
        return windows.encode(Ending(history, own.ends))


def _read(
    path: object,
    target: str | int | None,
    time: str | int | bool | None,
    columns: Names,
    drop: Names,
    types: Mapping[str | int, str] | None,
    options: FileOptions,
) -> tuple[Table, Column | None]:
    """Unless they are named, the time is the most varied column of dates, and the target the only one of numbers.

    Where dates repeat, a column of times of day goes with them, and is the second result.
    """
    source = open_table(path, options)
    find, chunk = source.lookup.find_all, next(source.chunks(), None)
    if chunk is None:
        raise InputError(f"{source.file} has no rows of data.")
    spoken_for = find(target) + find(drop)
    if len(find(target)) > 1:
        raise InputError(f"A series has one target, got {target}. Train a model for each.")
    kinds = {source.lookup.find(name): kind for name, kind in (types or {}).items()}
    clocks, numbers, hours = [], [], []
    for place in sorted(set(range(len(source.names))).difference(spoken_for)):
        if is_empty(cells := source.cells(chunk, place).without(options.markers)):
            continue
        column = infer(cells, place, kinds.get(place, source.declared.get(place)))
        variety = pc.count_distinct(cells.values).as_py() / len(chunk.rows)
        named = column.kind == "number" and words_in(column.name)[0] in TIME_NAMES and variety > 0.9
        if column.kind == "date" or (named and len(words_in(column.name)) == 1):
            clocks.append((column.kind == "date", variety, -place))
        if column.kind == "number" and not left_out(column, cells, source.has_header):
            numbers.append(place)
            if cells.first(TIME_OF_DAY) == 0:
                hours.append(column)
    found = [] if time is False else [-max(clocks)[2]] if time is None and clocks else find(time)
    repeating = any(dated and variety < 0.9 and [-place] == found for dated, variety, place in clocks)
    hour = hours[0] if hours and repeating else None
    timing = [*found, hour.place] if hour else found
    if target is None:
        numbers = [place for place in numbers if place not in timing]
        if len(numbers) != 1:
            raise InputError(
                f"Set task.target to the column to continue. {source.file} has {listed(source.names)}."
            )
        target = source.names[numbers[0]]
    if found and found == find(target):
        raise InputError(f"{source.names[found[0]]!r} cannot be both the time and the target. Name another.")
    timed = source.names[found[0]] if found else None
    if timed and found[0] not in kinds and _compact_dates(source.cells(chunk, found[0])):
        types = {**(types or {}), timed: "date"}
    unwanted = [source.names[place] for place in find(drop) + timing]
    read = read_table(
        path,
        target,
        columns=columns,
        drop=unwanted,
        types=types,
        regression=True,
        time=timed,
        options=options,
        need_inputs=False,
    )
    # A date or a row number among the inputs would only run out of the range that the network has seen.
    useless = {f.column.place: (f.name, "a date") for f in read.inputs if f.column.kind == "date"}
    useless |= {f.column.place: (f.name, "a count") for f in read.inputs if _counts_up(f.values)}
    useless |= {place: (source.names[place], "it is the time") for place in timing}
    inputs = [field for field in read.inputs if field.column.place not in useless]
    return replace(read, inputs=inputs, left_out=read.left_out | useless), hour


def _compact_dates(cells: Cells) -> bool:
    """As numbers, 20240131 and 20240201 would be 70 steps apart."""
    numbers = plain_numbers(cells)
    return numbers is not None and not (numbers < 1e7).any() and could_be_dates(numbers[~np.isnan(numbers)])


def _counts_up(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((np.diff(values) == 1).all())


def _clock(rows: Rows, time: Column | None, share: float) -> Clock:
    """Learned from the first `share` of the times."""
    if not time:
        return Clock()
    times = np.unique(rows.times)
    if len(times) < 3:
        raise InputError(f"{time.name!r} has only {len(times)} different times. Set time to another column.")
    clock = Clock.learn(times[: max(2, int(share * len(times)))], time.kind == "date")
    return replace(clock, unit="days") if clock.unit == "weekdays" and weekends(times).any() else clock


def _scales(history: History, seen: int, window: int) -> tuple[float, float, float]:
    """Of the first `seen` values: their mean, their deviation, and how far they move in half a window."""
    values = history.values[: history.known[seen - 1] + 1]
    apart = max(1, min(window, len(values)) // 2)
    moves = np.concatenate([values[step:] - values[:-step] for step in (1, apart)] + [np.zeros(1)])
    return float(values.mean()), float(values.std()) or 1.0, float(np.sqrt(np.mean(moves**2) / 2)) or 1.0


def _task(windows: Windows, history: History, horizon: int, cuts: Sequence[int]) -> Task:
    """`cuts` are the places in `history.known` at which the validation values and the test values begin."""
    if windows.window + horizon + FEWEST_WINDOWS - 1 > len(history.values):
        raise _too_short(windows, history, horizon)
    reading = windows.reading(history, horizon)
    assert reading.actual is not None and reading.baseline
    ends = reading.raw.ends
    part, last_part = (np.searchsorted(cuts, ends + step, side="right") for step in (1, horizon))
    kept = np.flatnonzero(part == last_part)
    ending, targets, part = Ending(history, ends[kept]), reading.actual[kept], part[kept]
    train, validation, test = (np.flatnonzero(part == number) for number in range(3))
    sizes = np.diff([*cuts, len(history.known)])
    if len(train) < FEWEST_WINDOWS or (sizes[0] and not len(validation)) or (sizes[1] and not len(test)):
        raise _too_short(windows, history, horizon)

    # Validation rows must judge a first guess that never saw them. The model's own has learned from them too.
    x, seen = windows.encode(ending), len(train) + len(validation)
    offset = windows.fitted(x[: len(train)], targets[: len(train)]).offset(x)
    windows = windows.fitted(x[:seen], targets[:seen])
    offset[seen:] = windows.offset(x[seen:])
    name = windows.table.targets[0].name
    names = tuple(f"{name}+{step}" for step in range(1, horizon + 1)) if horizon > 1 else (name,)
    scale = np.sqrt(np.mean((targets - offset)[:seen] ** 2, 0)).clip(1e-6 * windows.spread)
    decoding = Values(names, (0.0,) * horizon, tuple(scale.tolist()))

    first = ending.ends + 1
    times, clock = history.times[first], windows.clock
    origin = Origin((history.file,), np.zeros(len(x), np.int8), history.lines[first], names, "", None, times)
    return replace(
        Task.from_rows(x, decoding.encode(targets - offset), train, validation, test, windows, decoding),
        origin=origin,
        raw=ending,
        values=targets,
        times=clock.moments(times),
        about={"time": clock.written(times)} if windows.time else {},
        baseline=reading.baseline[kept],
        offset=offset,
    )


def _too_short(windows: Windows, history: History, horizon: int) -> InputError:
    gaps = ", and no gap among a window's targets" * (len(history.known) < len(history.values))
    return InputError(
        f"{history.file} has {len(history.known):,} values: too few to train, validate and test with "
        f"window={windows.window} and horizon={horizon}{gaps}. Shorten those, or bring a longer series."
    )


def _account(windows: Windows, rows: Rows, history: History, horizon: int) -> str:
    steps, known = len(history.values), len(history.known)
    first, last = windows.clock.written(history.times[[0, -1]])
    lines = [f"{steps:,} steps of {windows.clock}, from {first} to {last}."]
    if not windows.time:
        lines = [f"With no column for the time, the {steps:,} rows are taken in order, the oldest first."]
    if (np.diff(rows.lines) < 0).any():
        lines.append("Sorted the rows by time.")
    if again := len(rows.lines) - known:
        lines.append(f"Took the {windows.repeats or 'mean'} where {again:,} row(s) repeat a step.")
    if steps > known:
        lines.append(f"Filled {steps - known:,} missing step(s), as inputs only.")
    calendar = "".join(f", the {name}" for name in windows.clock.calendar(np.zeros(0)))
    others = f", the other columns' last {windows.lags}" * bool(windows.table.inputs)
    return (
        " ".join(lines)
        + f"\nPredicting {horizon} step(s) from the last {windows.window} values{others}{calendar}."
    )
