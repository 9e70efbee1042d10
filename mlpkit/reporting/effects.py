"""How the settings' scores go with each key that was varied."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mlpkit.reporting.events import spell_apart

MAX_LEVELS = 12
RANGES = 8


@dataclass(frozen=True)
class Level:
    """The settings that share a value or a range. The figures are over those that have a score, or NaN."""

    name: str
    settings: int
    unscored: int
    best: float
    low: float  # The quartiles.
    median: float
    high: float


@dataclass(frozen=True)
class Effect:
    key: str
    levels: list[Level]
    left_out: int  # Values for which there was no room.

    @property
    def size(self) -> float:
        medians = [level.median for level in self.levels if level.settings > level.unscored]
        return max(medians, default=0) - min(medians, default=0)


def effects(labels: Sequence[Mapping[str, object]], scores: np.ndarray, higher: bool) -> list[Effect]:
    """The keys whose medians differ most come first. `labels` are best first; scores: (settings,), or NaN."""
    places: dict[str, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, label in enumerate(labels):
        for key, value in label.items():
            places[key][value if type(value) in (int, float) else spell_apart(value)].append(place)
    found = []
    for key, by_value in places.items():
        groups = _numbers({v: own for v, own in by_value.items() if isinstance(v, int | float)})
        words = [(value, own) for value, own in by_value.items() if isinstance(value, str)]
        groups += words[:MAX_LEVELS]
        levels = [_level(name, scores[own], higher) for name, own in groups]
        if len(levels) > 1:
            found.append(Effect(key, levels, len(words[MAX_LEVELS:])))
    return sorted(found, key=lambda effect: -effect.size)


def _numbers(places: Mapping[float, list[int]]) -> list[tuple[str, list[int]]]:
    """In order. Many values are cut into ranges that hold as many of them each."""
    values = sorted(places)
    if len(values) <= MAX_LEVELS:
        return [(brief(value), places[value]) for value in values]
    parts = [values[len(values) * i // RANGES : len(values) * (i + 1) // RANGES] for i in range(RANGES)]
    return [
        (
            " to ".join(dict.fromkeys([brief(part[0]), brief(part[-1])])),
            [place for value in part for place in places[value]],
        )
        for part in parts
    ]


def brief(value: object) -> str:
    """As typed in an override, but a number that a search drew is rounded."""
    text = spell_apart(value)
    return f"{value:.4g}" if isinstance(value, float) and len(text) > 10 else text


def _level(name: str, scores: np.ndarray, higher: bool) -> Level:
    known = scores[np.isfinite(scores)]
    figures = np.quantile(known, [float(higher), 0.25, 0.5, 0.75]) if len(known) else np.full(4, np.nan)
    return Level(name, len(scores), len(scores) - len(known), *figures.tolist())
