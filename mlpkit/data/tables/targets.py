"""Decide whether the targets are classes or numbers, and name the classes as the user did."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from mlpkit.data.tables.cells import Cells, key, tidy
from mlpkit.data.tables.column import TRUTH, Field
from mlpkit.data.tables.limits import MAX_CLASSES, check_limit
from mlpkit.data.tables.names import listed, words_in
from mlpkit.data.tables.numbers import parse_numbers, read_number
from mlpkit.data.tables.source import as_text
from mlpkit.errors import InputError

Label = str | int | float | bool
_CLASS_WORDS = {"class", "label", "category", "type", "species", "digit", "cluster", "group", "cultivar"}
_AMOUNT_WORDS = {"count", "number", "num", "n", "rating", "score", "quality", "stars", "age", "days", "years"}


@dataclass(frozen=True)
class Targets:
    """values: class numbers (rows,) into `classes`; or, with `classes` None, numbers (rows, targets)."""

    names: tuple[str, ...]
    values: np.ndarray
    classes: tuple[Label, ...] | None


def understand(fields: list[Field], samples: list[Cells], regression: bool | None) -> Targets:
    names = tuple(field.name for field in fields)
    for field in fields:
        if field.column.kind == "date":
            raise InputError(f"The target {field.name!r} holds dates. Give a column of numbers or labels.")
    if regression is False and len(fields) > 1:
        raise InputError(f"Classification takes one target, got {listed(names)}. Train a model for each.")
    if regression is None:
        regression = len(fields) > 1 or not (fields[0].column.labelled or _counts_as_classes(fields[0]))
    if regression:
        return Targets(names, np.column_stack([_amounts(field) for field in fields]), None)
    field = fields[0]
    if field.column.labelled:
        numbers, distinct = field.values, np.flatnonzero(np.bincount(field.values))
    else:
        numbers, distinct = pd.factorize(field.values, sort=True)
    fix = "If they are amounts, set regression=true."
    check_limit(f"classes in the target {field.name!r}", len(distinct), MAX_CLASSES, fix)
    if field.column.labelled:
        labels = _typed([field.labels[code] for code in distinct], samples[0])
        order = sorted(
            range(len(labels)), key=lambda i: field.keys[distinct[i]] if type(labels[i]) is str else labels[i]
        )
        places = np.zeros(len(field.keys), np.int64)
        places[distinct[order]] = range(len(order))
        labels, numbers = [labels[i] for i in order], places.take(numbers)
    else:
        labels = _typed(_as_written(distinct, field, samples[0]), samples[0])
    if len(labels) < 2:
        raise InputError(
            f"The target {field.name!r} has one class only, {labels[0]!r}. It needs two or more."
        )
    if len(labels) > max(10, 0.6 * len(numbers)):
        raise InputError(
            f"The target {field.name!r} has {len(labels)} classes in {len(numbers)} rows, such as "
            f"{listed([str(label) for label in labels], 3)}. Choose a column whose labels repeat. {fix}"
        )
    return Targets(names, numbers.astype(np.int64, copy=False), tuple(labels))


def class_numbers(field: Field, classes: Sequence[Label]) -> np.ndarray:
    """A new file's labels as places in `classes`: (rows,), with -1 for missing and -2 for unknown."""
    column = field.column
    if column.labelled:
        known = {column.level(key(str(label))): place for place, label in enumerate(classes)}
        exact = {str(label): place for place, label in enumerate(classes)}  # Folders A and a are two classes.
        found = (
            exact.get(label, known.get(column.level(shared), -2))
            for label, shared in zip(field.labels, field.keys, strict=True)
        )
        return np.array([*found, -1])[field.values]
    texts = [str(label) for label in classes]
    # The labels are spelled as in the training file, so try the mark that suits them.
    mark = "comma" if any(read_number(text, "point") is None for text in texts) else "point"
    places = {number[0]: place for place, text in enumerate(texts) if (number := read_number(text, mark))}
    distinct, index = np.unique(field.values, return_inverse=True)
    return np.array([-1 if np.isnan(value) else places.get(value, -2) for value in distinct], np.int64)[index]


def _counts_as_classes(field: Field) -> bool:
    distinct = np.unique(field.values)
    if len(distinct) <= 2:
        return True
    if (distinct != np.floor(distinct)).any() or len(field.values) < 5 * len(distinct):
        return False
    words = set(words_in(field.name))
    if words & _AMOUNT_WORDS:
        return False
    if words & _CLASS_WORDS:
        return len(distinct) <= 100 and np.ptp(distinct) < max(2 * len(distinct), 10)
    return len(distinct) <= 10 and distinct[0] in (-1, 0, 1) and np.ptp(distinct) <= len(distinct)


def _amounts(field: Field) -> np.ndarray:
    values = field.values
    if field.column.kind == "boolean":
        values = np.array([TRUTH.get(key) == "true" for key in field.keys], float)[values]
    elif field.column.labelled:
        raise InputError(
            f"The target {field.name!r} holds labels, such as {listed(field.labels, 3)}. "
            "Regression needs numbers, and so do several targets at once."
        )
    if values.min() == values.max():
        raise InputError(f"The target {field.name!r} has one value only. There is nothing to learn.")
    return values


def _as_written(distinct: np.ndarray, field: Field, sample: Cells) -> list[str]:
    values, first = np.unique(
        parse_numbers(sample, field.column.decimal, field.column.unit), return_index=True
    )
    texts = dict(zip(values.tolist(), sample.text().take(first).to_pylist(), strict=True))
    return [tidy(texts.get(value) or as_text(value)) for value in distinct.tolist()]


def _typed(labels: list[str], sample: Cells) -> list[Label]:
    """Labels become numbers where those print just as the user wrote them."""
    if pa.types.is_boolean(sample.values.type):
        return [TRUTH.get(label.lower()) == "true" for label in labels]
    for kind in (int, float):
        with suppress(ValueError):
            if all(str(kind(label)) == label and np.isfinite(float(label)) for label in labels):
                return [kind(label) for label in labels]
    return list(labels)
