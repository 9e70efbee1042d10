"""Tomorrow's weather at De Bilt, from ten years of hourly observations at seven Dutch stations."""

import os
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from mlpkit.data.decoding import Values
from mlpkit.data.downloads import data_root, locate
from mlpkit.data.encoding import Baseline, Numbers, Reading
from mlpkit.data.sources import SOURCES
from mlpkit.data.stations import READINGS, STATIONS, Observations, Paths, read_stations
from mlpkit.data.task import Task
from mlpkit.errors import InputError

LAGS = (0, 6, 12)  # Hours ago.
TRENDS, TREND_HOURS = ("pressure", "temperature"), 3
FIRST, LAST = 19, 30  # The hours ahead that a target averages: twelve, around the same time tomorrow.
STALE = 48  # The most hours for which a reading stands in for missing ones.
TARGETS = ("temperature", "wind", "cloud", "rain")
LIMITS = ((None, None), (0.0, None), (0.0, 8.0), (0.0, None))
UNITS = ("°C", "m/s", "eighths", "mm/h")
SEASON = ("season sine", "season cosine")
BOUNDARIES = ("2018-01-01T00", "2019-01-01T00")  # Between the training, validation and test years.

_SHOWN = ["root of rain" if reading == "rain" else reading for reading in READINGS]
_OF_A_STATION = [f"{reading} {f'{lag} h ago' if lag else 'now'}" for lag in LAGS for reading in _SHOWN]
_OF_A_STATION += [f"{reading} trend" for reading in TRENDS]
INPUTS = (
    *(f"{station} {name}" for station in STATIONS.values() for name in _OF_A_STATION),
    *("hour sine", "hour cosine", *SEASON),
)


@dataclass(frozen=True)
class Hours:
    """An example for each of some hours, in its own units.

    times: (rows,), when the forecast is made, in UTC. inputs: (rows, 207).
    targets: (rows, 4), NaN where any of the twelve hours was not observed.
    recent: (rows, 4), the means of the last twelve hours, which persistence gives as its forecast.
    """

    times: np.ndarray
    inputs: np.ndarray
    targets: np.ndarray
    recent: np.ndarray

    def __getitem__(self, rows: Any) -> "Hours":
        return Hours(self.times[rows], self.inputs[rows], self.targets[rows], self.recent[rows])

    @property
    def about(self) -> dict[str, np.ndarray]:
        """Columns that say when each forecast is made and which period it covers."""
        ahead = {"issued": 0, "from": FIRST - 1, "to": LAST}
        return {
            name: np.datetime_as_string(self.times + np.timedelta64(hours, "h"), "m", "UTC").astype("U17")
            for name, hours in ahead.items()
        }

    @property
    def persistence(self) -> Baseline:
        return Baseline("persistence", self.recent)


@dataclass(frozen=True)
class Weather(Numbers):
    """The 207 inputs, given as numbers or worked out from the stations' files."""

    kind: ClassVar[str] = "weather"

    def encode(self, raw: Any) -> Tensor:
        """`raw` may also be what `read_hours` takes."""
        first = raw[0] if isinstance(raw, list | tuple) and raw else raw
        return super().encode(read_hours(raw).inputs if isinstance(first, str | os.PathLike) else raw)

    def read(self, paths: Paths, labelled: bool) -> Reading:
        hours = read_hours(paths)
        return Reading(hours.inputs, hours.about, hours.targets if labelled else None, hours.persistence)


def weather() -> Task:
    """2011 to 2017 are for training, 2018 for validation, and 2019 and 2020 for the test."""
    return _task(data_root())


def read_hours(paths: Paths) -> Hours:
    """Every hour that can be forecast from KNMI's hourly files, or folders of them, for the seven stations."""
    hours = windows(read_stations(paths))
    if not len(hours.times):
        raise InputError(
            f"A forecast needs {max(LAGS) + 1} hours in a row at all seven stations, with no reading missing "
            f"for over {STALE} hours. These files have none. Give every station's files for the same days."
        )
    return hours


def windows(observations: Observations) -> Hours:
    """An example for every hour whose inputs are known. They owe nothing to any later hour."""
    times, observed = observations.times, observations.readings
    known = _carried_forward(observed)
    wanted = [READINGS.index(name) for name in TARGETS]
    recent = _twelve_hour_means(known[:, 0, wanted])
    # A downpour lies dozens of standard deviations out, and would saturate every hidden unit.
    known = np.sqrt(known, out=known.copy(), where=np.array(READINGS) == "rain")
    trends = known[..., [READINGS.index(name) for name in TRENDS]]
    stations = [*(_earlier(known, lag) for lag in LAGS), trends - _earlier(trends, TREND_HOURS)]
    year = times.astype("M8[Y]")
    day = (times - times.astype("M8[D]")) / np.timedelta64(24, "h")
    season = (times - year) / ((year + np.timedelta64(1, "Y")).astype("M8[h]") - year)
    clocks = [wave(2 * np.pi * turn) for turn in (day, season) for wave in (np.sin, np.cos)]
    inputs = np.concatenate(
        [np.concatenate(stations, 2).reshape(len(times), -1), np.column_stack(clocks)], 1, dtype=np.float32
    )
    targets = _earlier(_twelve_hour_means(observed[:, 0, wanted]), -LAST)
    return Hours(times, inputs, targets, recent)[~np.isnan(inputs).any(1)]


def split_in_time(observations: Observations) -> tuple[Hours, list[np.ndarray]]:
    """The examples that have targets, and the row numbers of each part.

    The record is cut before any window is made or gap filled, so no example can reach across a boundary.
    """
    cuts = np.searchsorted(observations.times, np.array(BOUNDARIES, "M8[h]"), side="right")
    parts = [windows(observations[start:stop]) for start, stop in pairwise([None, *cuts, None])]
    parts = [part[~np.isnan(part.targets).any(1)] for part in parts]
    hours = Hours(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
    return hours, np.split(np.arange(len(hours.times)), np.cumsum([len(part.times) for part in parts[:-1]]))


def make_task(hours: Hours, parts: list[np.ndarray]) -> Task:
    """Inputs and targets are standardised by the training rows."""
    train, validation, test = parts
    encoding = Weather.learn(hours.inputs, train, INPUTS)
    decoding = replace(Values.learn(hours.targets, train, TARGETS), limits=LIMITS)
    x, y = encoding.encode(hours.inputs), decoding.encode(hours.targets)
    task = Task.from_rows(x, y, train, validation, test, encoding, decoding)
    return replace(
        task, values=hours.targets, times=hours.times, about=hours.about, baseline=hours.persistence
    )


@cache
def _task(root: Path) -> Task:
    locate("weather", root)
    return make_task(*split_in_time(read_stations([root / source.path for source in SOURCES["weather"]])))


def _carried_forward(readings: np.ndarray) -> np.ndarray:
    """readings: (hours, ...) with each gap filled by the last reading before it, for up to STALE hours."""
    import pandas as pd

    flat = pd.DataFrame(readings.reshape(len(readings), -1))
    return flat.ffill(limit=STALE).to_numpy().reshape(readings.shape)


def _earlier(values: np.ndarray, hours: int) -> np.ndarray:
    """Row t holds row t - `hours` of `values`, or NaN where there is none."""
    moved = np.roll(values, hours, 0)
    moved[slice(hours) if hours >= 0 else slice(hours, None)] = np.nan
    return moved


def _twelve_hour_means(values: np.ndarray) -> np.ndarray:
    """values: (hours, columns) -> the mean of each hour and the eleven before it."""
    padded = np.pad(values.astype(float), ((LAST - FIRST, 0), (0, 0)), constant_values=np.nan)
    return sliding_window_view(padded, LAST - FIRST + 1, 0).mean(-1)
