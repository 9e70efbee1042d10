"""What a check reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Changes = Mapping[str, Any]  # By config key, such as {"optim.lr": 0.1}.

TITLES = {
    "oscillation": "Oscillating error",
    "conflicts": "Conflicting examples",
    "saturation": "Saturated hidden units",
    "rate": "Too high a rate",
    "examples": "Too few examples for the weights",
    "coverage": "Inputs that the training set does not cover",
    "overfitting": "Overfitting",
    "underfitting": "Underfitting",
}


@dataclass(frozen=True)
class Remedy:
    """Overrides to try. `effect` says what they did, if they were tried."""

    changes: Changes
    effect: str = ""
    helped: bool | None = None


@dataclass(frozen=True)
class Check:
    """One item of the checklist, by its name in TITLES. One that is `found` is a finding.

    `rows` are the rows of the task that it points at, worst first. `options` are the changes that may help,
    likeliest first, of which `remedy` is the one to try.
    """

    name: str
    verdict: Literal["found", "passed", "skipped"]
    evidence: str
    advice: str = ""
    options: Sequence[Changes] = ()
    rows: Sequence[int] = ()
    tried: Remedy | None = None

    @property
    def title(self) -> str:
        return TITLES[self.name]

    @property
    def found(self) -> bool:
        return self.verdict == "found"

    @property
    def remedy(self) -> Remedy | None:
        return self.tried or (Remedy(self.options[0]) if self.found and self.options else None)


def rounded(value: float) -> float:
    """As a person would type it."""
    return float(f"{value:.2g}")
