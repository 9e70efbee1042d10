"""Engines advance a population by some epochs. `span` says how, and `choice` picks one."""

from mlpkit.engines.choice import ENGINES, Choice, choose
from mlpkit.engines.estimates import Job
from mlpkit.engines.span import LOSSES, MOMENTS, Engine, Examples, Recipe, Rows, Span

__all__ = [
    "ENGINES",
    "LOSSES",
    "MOMENTS",
    "Choice",
    "Engine",
    "Examples",
    "Job",
    "Recipe",
    "Rows",
    "Span",
    "choose",
]
