"""The steps that a series' times come in: months, weekdays, a fixed span of time, a number, or just rows."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from mlpkit.errors import InputError, check_choice

YEAR = 365.2425  # In days, as all dates here are.
MONTH = YEAR / 12
SECONDS = 86_400
UNITS = ("rows", "number", "days", "weekdays", "months")
SPANS = {"week": 7 * SECONDS, "day": SECONDS, "hour": 3600, "minute": 60, "second": 1}


@dataclass(frozen=True)
class Clock:
    """A step is `size` of `unit`. `cycles` are those of the calendar that become inputs."""

    unit: str = "rows"
    size: float = 1.0
    cycles: tuple[str, ...] = ()
    day: int = 31  # Of the month, for a date that a short month has cut to its last day.

    def __post_init__(self) -> None:
        check_choice("A series' unit", self.unit, UNITS)
        if not 0 < self.size < math.inf:
            raise InputError(f"A series' step must be above 0, got {self.size}.")

    @classmethod
    def learn(cls, times: np.ndarray, dated: bool) -> Self:
        """From two or more different times, in order."""
        gaps = np.diff(times)
        # A low quantile passes over missing rows, and the median near it over a logger's jitter.
        low = np.quantile(gaps, 0.2, method="lower")
        usual = gaps[(gaps >= low / 2) & (gaps <= 1.5 * low)]
        size = float(np.median(usual))
        if not dated:
            return cls("number", float(f"{size:.10g}"))
        size, span = _roundest(size * SECONDS, usual.std() * SECONDS) / SECONDS, times[-1] - times[0]
        wanted = {"year": size < YEAR / 2.5 and span >= 2 * YEAR, "week": size < 2 and span >= 28}
        cycles = tuple(name for name, has in (wanted | {"day": size < 0.4 and span >= 4}).items() if has)
        months = round(size / MONTH)
        if months and abs(size - months * MONTH) <= 3 and (gaps % size).any():
            days = _stamps(times).astype("M8[D]")
            day = int((days - days.astype("M8[M]")).max().astype(int)) + 1
            return cls("months", months, cycles, day if day >= 28 else 31)
        if size == 1 and span >= 14 and not weekends(times).any():
            return cls("weekdays", 1, cycles)
        return cls("days", size, cycles)

    @property
    def dated(self) -> bool:
        return self.unit not in ("rows", "number")

    @property
    def within_a_day(self) -> bool:
        return self.unit == "days" and self.size < 1

    def steps(self, times: np.ndarray) -> np.ndarray:
        """How many steps each of `times`, in order, is after the first, as floats."""
        if self.unit == "weekdays":
            days = _stamps(times).astype("M8[D]")
            return np.busday_count(days[0], days).astype(float)
        exact = (times - times[0]) / (self.size * (MONTH if self.unit == "months" else 1))
        # Rounding each gap that is nearly whole keeps a step that is slightly off from adding up. Any other row is
        # measured from the last such gap.
        gaps = np.diff(exact, prepend=-1)
        whole = np.abs(gaps - gaps.round().clip(1)) <= 0.25
        last = whole.cumsum() - 1
        steps = np.floor(np.diff(exact[whole], prepend=0) + 0.5).cumsum()[last]
        steps += np.floor(exact - exact[whole][last] + 0.5)
        if (self.unit, self.size) == ("days", 1):
            # Daily rows at any hour go by their dates, unless they waver around midnight.
            dates = np.floor(times) - np.floor(times[0])
            return dates if np.count_nonzero(np.diff(dates)) >= np.count_nonzero(np.diff(steps)) else steps
        return steps

    def after(self, times: np.ndarray, steps: int | np.ndarray = 1) -> np.ndarray:
        """The time `steps` after each of `times`."""
        if self.unit not in ("weekdays", "months"):
            return times + self.size * steps
        days = _stamps(times).astype("M8[D]")
        if self.unit == "weekdays":
            later = np.busday_offset(days, steps, roll="backward")
        else:
            month = days.astype("M8[M]")
            then = month + np.asarray(int(self.size) * steps).astype("m8[M]")
            into = np.where(days == _last_day(month), np.timedelta64(self.day - 1, "D"), days - month)
            later = np.minimum(then.astype("M8[D]") + into, _last_day(then))
        return times + (later - days).astype(float)

    def calendar(self, times: np.ndarray) -> dict[str, np.ndarray]:
        """For each of `cycles`, where in it each time is: (rows, inputs)."""
        found = {}
        for cycle in self.cycles:
            if cycle == "week":
                found["day of the week"] = np.eye(7)[_stamps(times).astype("M8[D]").astype(int) % 7]
            else:
                angles = 2 * np.pi * np.outer(times / (YEAR if cycle == "year" else 1) % 1, [1, 2])
                found[f"time of {cycle}"] = np.hstack([np.sin(angles), np.cos(angles)])
        return found

    def moments(self, times: np.ndarray) -> np.ndarray:
        """As NumPy's dates, if they are dates."""
        return _stamps(times) if self.dated else times

    def written(self, times: np.ndarray) -> np.ndarray:
        """ISO dates, with the time of day if it matters, or numbers."""
        if not self.dated:
            return times.astype(np.int64) if not (times % 1).any() else times.round(9)
        stamps = _stamps(times)
        if self.size >= 1 and (stamps == stamps.astype("M8[D]")).all():
            return stamps.astype("M8[D]").astype(str)
        whole = self.size * SECONDS >= 1
        return np.char.replace(stamps.astype("M8[s]" if whole else "M8[ms]").astype(str), "T", " ")

    def __str__(self) -> str:
        if not self.dated:
            return "one row" if self.unit == "rows" else f"{self.size:g}"
        count, noun = self.size, self.unit[:-1]
        if self.unit == "days":
            seconds = round(self.size * SECONDS, 3)
            noun = next((name for name, span in SPANS.items() if not seconds % span), "second")
            count = seconds / SPANS[noun]
        return f"{count:g} {noun}{'s' * (count != 1)}"


def weekends(times: np.ndarray) -> np.ndarray:
    return ~np.is_busday(_stamps(times).astype("M8[D]"))


def _roundest(seconds: float, jitter: float) -> float:
    """Whole weeks, days, hours, minutes or seconds, if the gaps vary enough to be meant as that."""
    whole = (max(1, round(seconds / span)) * span for span in SPANS.values())
    return next((own for own in whole if abs(own - seconds) <= jitter), max(0.001, round(seconds, 3)))


def _stamps(days: np.ndarray) -> np.ndarray:
    return np.round(days * SECONDS * 1000).astype(np.int64).astype("M8[ms]")


def _last_day(months: np.ndarray) -> np.ndarray:
    return (months + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
