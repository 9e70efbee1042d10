"""Which settings cannot be told from the best. docs/report.md states the test."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

RISK = 0.05
MAX_POOLED = 20


@dataclass(frozen=True)
class Comparison:
    """Each array is (settings,). A margin is NaN where a setting could not be tested."""

    gaps: np.ndarray
    margins: np.ndarray
    paired: bool

    @property
    def within(self) -> np.ndarray:
        return self.gaps <= self.margins


def compare(
    errors: Sequence[Mapping[Hashable, float]], overlap: float = 0.0, resolution: float = 0.0
) -> Comparison | None:
    """Gupta's subset selection, with Bonferroni's bound. None where there is nothing to test.

    errors: for each setting, best first, a score that is better when lower, by seed or by split.
    overlap: where those are splits of the same data, validation rows over training rows. This is Nadeau and
    Bengio's allowance for the rows that they share.
    resolution: a gap that is always noise, such as one row's worth of accuracy.
    """
    from scipy.special import stdtrit

    tested = [place for place, own in enumerate(errors) if len(own) > 1]
    if len(tested) < 2 or tested[0]:
        return None
    scores = [errors[place] for place in tested]
    counts = np.array([len(own) for own in scores])
    # A few repeats say little of a variance, so it is pooled; but poor settings are often wild ones.
    leaders = int(np.clip((len(scores) + 1) // 2, 2, MAX_POOLED))
    if paired := all(own.keys() == scores[0].keys() for own in scores):
        table = np.array([[own[repeat] for repeat in scores[0]] for own in scores])
        means, freedom = table.mean(1), (leaders - 1) * (counts[0] - 1)
        residuals = table[:leaders] - means[:leaders, None]
        pooled = np.square(residuals - residuals.mean(0)).sum() / freedom
        variances = np.maximum((table - table[0]).var(1, ddof=1), 2 * pooled) * (1 / counts + overlap)
    else:
        values = np.array([value for own in scores for value in own.values()])
        setting = np.repeat(np.arange(len(scores)), counts)
        means, freedom = np.bincount(setting, values) / counts, (counts[:leaders] - 1).sum()
        squares = np.bincount(setting, np.square(values - means[setting]))
        each = np.maximum(squares / (counts - 1), squares[:leaders].sum() / freedom) * (1 / counts + overlap)
        variances = each + each[0]
    gaps, margins = np.full((2, len(errors)), np.nan)
    gaps[tested] = means - means[0]
    critical = stdtrit(freedom, 1 - RISK / (len(scores) - 1))
    # Accuracies are kept in float32, so a gap of one row can come out a little larger.
    margins[tested] = np.maximum(critical * np.sqrt(variances), 1.001 * resolution)
    return Comparison(gaps, margins, paired)
