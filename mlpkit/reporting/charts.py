"""Where a page's own charts put their marks. A template draws them, far sooner than matplotlib could."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mlpkit.reporting.board import Setting
from mlpkit.reporting.curves import over_seeds
from mlpkit.reporting.drawing import COLOURS

MAX_POINTS = 250


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    log: bool = False

    @classmethod
    def around(cls, values: Sequence[float] | np.ndarray, may_log: bool = False) -> Self:
        """Logarithmic, if it may be, where the values span more than a factor of 20."""
        known = np.asarray(values, float)[np.isfinite(values)]
        low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
        if high - low <= 1e-9 * abs(high):
            return cls(low - (abs(low) / 20 or 1), high + (abs(high) / 20 or 1))
        return cls(low, high, may_log and 0 < 20 * low < high)

    def __call__(self, value: float) -> float:
        """From 0 to 100. A value beyond an end stands at that end."""
        low, own, high = self.low, min(max(value, self.low), self.high), self.high
        share = math.log(own / low) / math.log(high / low) if self.log else (own - low) / (high - low)
        return round(100 * share, 2)

    def ticks(self, whole: bool = False) -> list[float]:
        from matplotlib.ticker import LogLocator, MaxNLocator

        subs = (1, 3) if self.high < 1000 * self.low else (1,)
        linear = MaxNLocator(7, steps=[1, 2, 5, 10], integer=whole)
        locator = LogLocator(subs=subs, numticks=7) if self.log else linear
        return [float(v) for v in locator.tick_values(self.low, self.high) if self.low <= v <= self.high]


@dataclass(frozen=True)
class Line:
    """`points` and `band` are SVG point lists, in a square of side 100."""

    colour: str
    dashed: bool
    points: str
    band: str


@dataclass(frozen=True)
class Chart:
    name: str
    across: Axis
    up: Axis
    lines: list[Line]


def learning_curves(settings: Sequence[Setting | None]) -> list[Chart]:
    """A chart for the loss and one for the accuracy. The setting at place i has `COLOURS[i]`."""
    series = [over_seeds(one.curves, one.diverged) if one else {} for one in settings]
    charts = []
    for name in ("loss", "accuracy"):
        drawn = [
            (place, part, own[f"mean/{part}_{name}"], own.get(f"spread/{part}_{name}"))
            for place, own in enumerate(series)
            for part in ("train", "val")
            if np.isfinite(own.get(f"mean/{part}_{name}", [])).any()
        ]
        if drawn:
            lengths = [len(mean) for _, _, mean, _ in drawn]
            across = Axis(1, max(2, *lengths), log=max(lengths) > 8 * min(lengths))
            up = Axis.around(np.concatenate([mean for _, _, mean, _ in drawn]), may_log=name == "loss")
            lines = [
                _line(across, up, COLOURS[place], part == "train", mean, spread)
                for place, part, mean, spread in reversed(drawn)
            ]
            charts.append(Chart(name, across, up, lines))
    return charts


def _line(
    across: Axis, up: Axis, colour: str, dashed: bool, mean: np.ndarray, spread: np.ndarray | None
) -> Line:
    spaced = (np.geomspace if across.log else np.linspace)(1, len(mean), MAX_POINTS)
    epochs = np.unique(spaced.round().astype(int))

    def points(values: np.ndarray) -> list[str]:
        pairs = zip(epochs.tolist(), values[epochs - 1].tolist(), strict=True)
        return [f"{across(epoch)},{100 - up(value):.2f}" for epoch, value in pairs if math.isfinite(value)]

    band = [] if dashed or spread is None else [*points(mean + spread), *reversed(points(mean - spread))]
    line = points(mean)
    # A line of one point needs it twice to show as a dot.
    return Line(colour, dashed, " ".join(line[:1] + line), " ".join(band))
