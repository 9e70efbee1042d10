"""A model's answers as the columns of a CSV file."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from mlpkit.data.decoding import Classes, Coded, Decoding
from mlpkit.files import writing

DIGITS = 6  # Networks work in float32, so further digits are noise.

Columns = dict[str, list[Any]]


def answer_columns(decoding: Decoding, answers: np.ndarray) -> Columns:
    """answers: probabilities (rows, classes), values (rows, targets) or places in labels (rows, labels)."""
    if isinstance(decoding, Classes):
        shares = zip(decoding.names, answers.round(DIGITS).T.tolist(), strict=True)
        labels = [decoding.names[number] for number in answers.argmax(1).tolist()]
        return {"prediction": labels} | {f"probability_{name}": share for name, share in shares}
    return value_columns("prediction", decoding, answers)


def value_columns(title: str, decoding: Decoding, values: np.ndarray, digits: int = DIGITS) -> Columns:
    """Class numbers (rows,) or values (rows, targets). Targets after the first add their name to `title`."""
    if isinstance(decoding, Classes):
        return {title: [decoding.names[number] for number in values.tolist()]}
    titles = [title, *(f"{title}_{name}" for name in decoding.names[1:])]
    if isinstance(decoding, Coded):
        each = zip(titles, decoding.labels.values(), values.T, strict=True)
        return {title: np.array(labels)[places].tolist() for title, labels, places in each}
    return {
        title: (column.round(digits - math.floor(math.log10(scale))) + 0.0).tolist()
        for title, column, scale in zip(titles, values.T, decoding.scale, strict=True)
    }


@contextmanager
def csv_file(path: Path) -> Iterator[TextIO]:
    """Written whole or not at all."""
    with writing(path) as file:
        text = TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        try:
            yield text
        finally:
            text.detach()
