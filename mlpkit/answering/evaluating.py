"""`mlpkit evaluate`: a model's answers beside the right ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mlpkit.answering.pieces import answers_for, pieces
from mlpkit.data.encoding import Numbers, Reading
from mlpkit.data.tables.column import Field
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.timeseries.windows import Windows
from mlpkit.errors import InputError
from mlpkit.predictor import Predictor, load
from mlpkit.reporting.judgement import judge

NOUNS = {"table": "rows", "numbers": "rows", "series": "windows", "letters": "letters", "weather": "hours"}


def evaluate(model_path: Path, path: Path, target: str | None, options: FileOptions) -> str:
    """The judgement of a model on a table with its targets, or on a folder of pictures for each class."""
    model = load(model_path)
    judgement, unlabelled = judge(model.decoding), 0
    for reading in _labelled(model, path, target, options):
        actual, baseline = reading.actual, reading.baseline
        assert actual is not None
        known = actual >= 0 if model.classes else ~np.isnan(actual).any(1)
        judgement.add(actual[known], answers_for(model, reading.raw)[known], baseline and baseline[known])
        unlabelled += int((~known).sum())
    if not judgement.rows:
        raise InputError(
            f"{path} has no row with a target, so there is nothing to judge. Use mlpkit predict."
        )
    left_out = f", and {unlabelled:,} left out for want of a target" * bool(unlabelled)
    noun = NOUNS.get(model.parts[0].encoding.kind, "pictures")
    return f"On {judgement.rows:,} {noun} of {path}{left_out}:\n{judgement}"


def _labelled(model: Predictor, path: Path, target: str | None, options: FileOptions) -> Iterator[Reading]:
    """A class is its number, or -1 where it is missing."""
    from mlpkit.data.tables.targets import class_numbers

    encoding = model.parts[0].encoding
    if target and type(encoding) is not Numbers:
        raise InputError("This model knows where to find its target. Leave out --target.")
    if isinstance(encoding, Windows):
        yield encoding.reading(encoding.history(path, options), model.decoding.outputs)
    elif hasattr(encoding, "read"):
        yield encoding.read([path], True)
    else:
        for piece in pieces(model, path, options, labelled=True, target=target):
            if model.classes:
                actual = class_numbers(field := piece.targets[0], model.classes)
                if (actual == -2).any():
                    raise _unknown_class(field, int(np.argmax(actual == -2)), path, model.classes)
            else:
                actual = np.column_stack([_amounts(field) for field in piece.targets])
            yield Reading(piece.raw, {}, actual)


def _amounts(field: Field) -> np.ndarray:
    if not field.column.labelled:
        return field.values
    truths = [{"true": 1.0, "false": 0.0}.get(field.column.level(key), np.nan) for key in field.keys]
    return np.array([*truths, np.nan])[field.values]


def _unknown_class(field: Field, row: int, path: Path, classes: Sequence[object]) -> InputError:
    from mlpkit.data.tables.names import listed

    label = field.labels[field.values[row]] if field.column.labelled else f"{field.values[row]:g}"
    return InputError(
        f"{path} has the class {label!r:.60}, which the model never saw. It knows "
        f"{listed(list(map(str, classes)))}. Relabel or remove those examples."
    )
