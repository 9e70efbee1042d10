"""Numbers and users' text, as a page, a figure or a terminal shows them."""

import math
from collections.abc import Callable

LONGEST_TEXT = 80
METRICS = {"accuracy": "accuracy", "loss": "loss", "rmse": "RMSE", "r2": "R²"}
PARTS = {"train": "training", "val": "validation", "test": "test"}


def show(metric: str, value: float | None) -> str:
    if value is None or math.isnan(value):
        return "n/a"
    if metric.endswith("accuracy"):
        return f"{value:.1%}"
    if metric.endswith("r2") and abs(value) < 10:
        return f"{value:z.3f}"
    return amount(value)


def amount(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def title_of(metric: str) -> str:
    """`val_r2` is "validation R²"."""
    part, name = metric.split("_")
    return f"{PARTS[part]} {METRICS[name]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def cut(value: object, longest: int = LONGEST_TEXT, shows: Callable[[str], bool] = str.isprintable) -> str:
    """A user's words on one line, cut in the middle if long. Characters that steer the text become their escapes."""
    text, half = (
        "".join(letter if shows(letter) else ascii(letter)[1:-1] for letter in str(value)),
        longest // 2,
    )
    return text if len(text) <= longest else f"{text[:half]}…{text[1 - half :]}"
