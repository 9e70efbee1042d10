"""What a lecture says, the test that it must pass, and the verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

VERDICTS = ("true", "refuted", "uncheckable", "false")


@dataclass(frozen=True)
class Claim:
    """A row of claims.csv. `refuted` and `uncheckable` blame the lecture, and `false` blames mlpkit."""

    experiment: str
    slide: str
    claim: str
    lecture: str
    measured: str
    tolerance: str
    holds: str
    reason: str


@dataclass(frozen=True)
class Test:
    """Every measured value must pass. `form` is how the values are written, such as ".1%"."""

    words: str
    check: Callable[[np.ndarray], Any]
    form: str = ".4g"

    def passes(self, measured: Any) -> bool:
        values = np.asarray(measured, float)
        return bool(values.size and np.isfinite(values).all() and np.all(self.check(values)))


def written(values: Any, form: str = ".4g") -> str:
    numbers = np.asarray(values, float) + 0.0  # Adding zero turns -0 into 0.
    return f"[{', '.join(written(own, form) for own in numbers)}]" if numbers.ndim else format(numbers, form)


def exactly(wanted: Any) -> Test:
    return Test(f"exactly {written(wanted, 'g')}", lambda values: np.array_equal(values, wanted), "g")


def near(wanted: Any, tolerance: float, form: str = ".4g") -> Test:
    words = f"within {tolerance:{form}} of {written(wanted, form)}"
    return Test(words, lambda values: np.abs(values - wanted) <= tolerance, form)


def at_least(limit: float, form: str = ".4g") -> Test:
    return Test(f"at least {limit:{form}}", lambda values: values >= limit, form)


def at_most(limit: float, form: str = ".4g") -> Test:
    return Test(f"at most {limit:{form}}", lambda values: values <= limit, form)


def above(limit: float, form: str = ".4g") -> Test:
    return Test(f"above {limit:{form}}", lambda values: values > limit, form)


def below(limit: float, form: str = ".4g") -> Test:
    return Test(f"below {limit:{form}}", lambda values: values < limit, form)


def falling(form: str = ".3g") -> Test:
    return Test("each below the one before", lambda values: values.size > 1 and np.diff(values) < 0, form)
