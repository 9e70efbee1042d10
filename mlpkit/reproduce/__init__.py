"""What a lecture experiment is written with. `runner` runs them."""

from mlpkit.reproduce.catalogue import Experiment
from mlpkit.reproduce.claims import above, at_least, at_most, below, exactly, falling, near
from mlpkit.reproduce.lesson import Lesson
from mlpkit.reproduce.options import Between

__all__ = [
    "Between",
    "Experiment",
    "Lesson",
    "above",
    "at_least",
    "at_most",
    "below",
    "exactly",
    "falling",
    "near",
]
