"""Draw a round's points from Optuna's TPE sampler, by ask and tell."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from mlpkit.sweeps.config.axes import Axis
from mlpkit.sweeps.planning.networks import MEMBER_OPTIONS, RBF_MEMBER_KEYS
from mlpkit.sweeps.search.space import Point, Space

POPULATION = 6  # Trials that share one draw of the keys that would otherwise part them.
MOST_SHAPES = 12  # Such draws in a round. Beyond that its populations grow.
TOLD = 256  # The time of an ask grows with what the sampler was told.
BEST_TOLD = 64
TRIES = 64  # To draw a new point, before the space counts as used up.
GUIDED_TRIES = 3


def draw(space: Space, ranked: Sequence[Point], count: int, seed: Sequence[int]) -> list[Point]:
    """Up to `count` new points, given those tried so far, best first. TPE heeds their order alone."""
    seen = {space.name(point) for point in ranked}
    if space.size <= len(ranked) + count:
        return list({name: p for p in space.points() if (name := space.name(p)) not in seen}.values())
    chance = np.random.default_rng(seed)
    shapes = {key: _distribution(axis) for key, axis in space.axes.items()}
    parting = [key for key in shapes if key not in (*MEMBER_OPTIONS, *RBF_MEMBER_KEYS)]
    together = max(math.ceil(POPULATION / space.repeats), math.ceil(count / MOST_SHAPES))
    points: list[Point] = []
    with _quiet():
        guided, blind = (
            optuna.create_study(sampler=kind(seed=int(chance.integers(2**32))))
            for kind in (optuna.samplers.TPESampler, optuna.samplers.RandomSampler)
        )
        rest = chance.permutation(range(BEST_TOLD, len(ranked)))[: TOLD - BEST_TOLD]
        for place in [*sorted(rest), *reversed(range(min(BEST_TOLD, len(ranked))))]:
            guided.add_trial(optuna.create_trial(params=ranked[place], distributions=shapes, value=place))
        while len(points) < count:
            for attempt in range(TRIES):
                study = guided if attempt < GUIDED_TRIES else blind
                if len(points) % together and len(parting) < len(shapes) and attempt < TRIES // 8:
                    study.enqueue_trial({key: points[-1][key] for key in parting})
                trial = study.ask(shapes)
                if trial.number > 2 * TOLD or study is blind:
                    study.tell(trial, state=optuna.trial.TrialState.FAIL)  # No longer counts as pending.
                point = {key: _rounded(space.axes[key], trial.params[key]) for key in shapes}
                if (name := space.name(point)) not in seen:
                    seen.add(name)
                    points.append(point)
                    break
            else:
                break
    return points


def _distribution(axis: Axis) -> BaseDistribution:
    if (span := axis.interval) and span.whole:
        return IntDistribution(int(span.low), int(span.high), log=span.log)
    if span:
        return FloatDistribution(span.low, span.high, log=span.log)
    if axis.override.is_range_sweep():
        return IntDistribution(0, len(axis.values) - 1)
    return CategoricalDistribution(range(len(axis.values)))


def _rounded(axis: Axis, value: float) -> float:
    return axis.interval.rounded(value) if axis.interval else value


@contextmanager
def _quiet() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
