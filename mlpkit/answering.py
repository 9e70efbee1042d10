"""`mlpkit predict` and `mlpkit evaluate`: a saved model on new files, a batch at a time."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mlpkit.data.decoding import Coded
from mlpkit.data.encoding import Numbers, Reading
from mlpkit.data.letters import Letters
from mlpkit.data.tables.column import Column, Field, Schema
from mlpkit.data.tables.encoding import TableEncoding
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.windows import Windows
from mlpkit.errors import InputError
from mlpkit.predictor import FILE_NAME, Predictor, load
from mlpkit.pronouncing import pronounced
from mlpkit.reporting.judgement import judge
from mlpkit.reporting.predictions import Columns, answer_columns, csv_file, value_columns
from mlpkit.spreadsheet import write_rows

if TYPE_CHECKING:
    from mlpkit.data.tables.matching import Batch

PICTURES = 256  # In a batch.
NOUNS = {"table": "rows", "numbers": "rows", "series": "windows", "letters": "letters", "weather": "hours"}
NOT_CSV = (
    ".xlsx",
    ".xlsm",
    ".xls",
    ".ods",
    ".parquet",
    ".arff",
    ".tsv",
    ".json",
    ".gz",
    ".zip",
    ".safetensors",
)


@dataclass(frozen=True)
class Piece:
    """Some rows of an input."""

    raw: Any  # What the model takes.
    kept: Columns
    targets: Sequence[Field] = ()


def predict(
    model_path: Path,
    inputs: Sequence[Path],
    keep: Sequence[str],
    out: Path | None,
    options: FileOptions,
    steps: int | None = None,
) -> None:
    """Write a row of CSV for each row, picture, word or future step, to `out` or else to standard output."""
    model = load(model_path)
    encoding = model.parts[0].encoding
    if out:
        check_spared(out, model_path, inputs)
        if out.suffix.lower() in NOT_CSV:
            raise InputError(f"Predictions are written as CSV. Name the file {out.stem}.csv, not {out.name}.")
    if steps is not None and not isinstance(encoding, Windows):
        raise InputError("--steps continues a series, and this model was not trained on one. Leave it out.")
    if keep and (isinstance(encoding, Windows) or hasattr(encoding, "read")):
        raise InputError(
            "--keep copies a table's rows, but this model does not answer row by row. Leave it out."
        )
    for path in () if isinstance(encoding, Letters) else inputs:
        if not path.exists():
            raise InputError(f"There is no file {path}.")
    blocks: Iterable[Columns]
    if isinstance(encoding, Letters):
        blocks = pronounced(model, inputs, options.encoding)
    elif isinstance(encoding, Windows):
        blocks = (_continued(model, encoding, path, options, steps, bool(inputs[1:])) for path in inputs)
    elif hasattr(encoding, "read"):
        reading = encoding.read(inputs, False)
        about = {name: np.asarray(column).tolist() for name, column in reading.about.items()}
        blocks = [answer_columns(model.decoding, _answers(model, reading.raw)) | about]
    else:
        blocks = _row_by_row(model, model_path, inputs, keep, out, options)
    with csv_file(out) if out else nullcontext(sys.stdout) as file:
        for number, columns in enumerate(blocks):
            write_rows(file, [] if number else [columns])
            write_rows(file, zip(*columns.values(), strict=True))
        file.flush()


def _row_by_row(
    model: Predictor,
    model_path: Path,
    inputs: Sequence[Path],
    keep: Sequence[str],
    out: Path | None,
    options: FileOptions,
) -> Iterator[Columns]:
    pictures = _takes_pictures(model)
    for path in inputs:
        for piece in _pieces(model, path, options, keep):
            columns = answer_columns(model.decoding, _answers(model, piece.raw))
            if out and pictures:
                check_spared(out, model_path, piece.raw)
            yield _beside(
                columns, piece.kept if pictures or not inputs[1:] else _with_file(piece, path, columns)
            )


def _beside(answers: Columns, kept: Columns) -> Columns:
    return answers | {f"{name} (input)" if name in answers else name: own for name, own in kept.items()}


def _continued(
    model: Predictor, windows: Windows, path: Path, options: FileOptions, steps: int | None, named: bool
) -> Columns:
    times, values = windows.continued(windows.history(path, options), model.predict, steps)
    about = {windows.time.name if windows.time else "step": times.tolist()}
    rounded = value_columns("prediction", model.decoding, np.tile(values[:, None], model.decoding.outputs))
    answers = {"prediction": rounded["prediction"]}
    return _beside(answers, _with_file(Piece(None, about), path, answers) if named else about)


def evaluate(model_path: Path, path: Path, target: str | None, options: FileOptions) -> str:
    """The judgement of a model on a table with its targets, or on a folder of pictures for each class."""
    model = load(model_path)
    judgement, unlabelled = judge(model.decoding), 0
    for reading in _labelled(model, path, target, options):
        actual, baseline = reading.actual, reading.baseline
        assert actual is not None
        known = actual >= 0 if model.classes else ~np.isnan(actual).any(1)
        judgement.add(actual[known], _answers(model, reading.raw)[known], baseline and baseline[known])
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
        for piece in _pieces(model, path, options, labelled=True, target=target):
            if model.classes:
                actual = class_numbers(field := piece.targets[0], model.classes)
                if (actual == -2).any():
                    raise _unknown_class(field, int(np.argmax(actual == -2)), path, model.classes)
            else:
                actual = np.column_stack([_amounts(field) for field in piece.targets])
            yield Reading(piece.raw, {}, actual)


def _answers(model: Predictor, raw: Any) -> np.ndarray:
    """Probabilities (rows, classes), values (rows, targets) or places in coded labels (rows, labels)."""
    if model.classes:
        return model.predict_proba(raw)
    if isinstance(model.decoding, Coded):
        return model.decoding.nearest(model.outputs(raw)).numpy()
    return model.predict(raw).reshape(-1, model.decoding.outputs)


def _takes_pictures(model: Predictor) -> bool:
    return not isinstance(model.parts[0].encoding, TableEncoding | Numbers)


def _pieces(
    model: Predictor,
    path: Path,
    options: FileOptions,
    keep: Sequence[str] = (),
    labelled: bool = False,
    target: str | None = None,
) -> Iterator[Piece]:
    encoding = model.parts[0].encoding
    if isinstance(encoding, TableEncoding):
        for batch in _noting_skips(encoding.batches(path, options, keep, labelled)):
            inputs, targets = batch.fields[: len(encoding.codes)], batch.fields[len(encoding.codes) :]
            yield Piece(replace(batch, fields=inputs), dict(batch.kept), targets)
    elif isinstance(encoding, Numbers):
        for batch in _noting_skips(_number_batches(model, encoding, path, options, keep, labelled, target)):
            values = np.column_stack([field.values for field in batch.fields[: encoding.inputs]])
            for row, place in np.argwhere(np.isnan(values))[:1]:
                raise InputError(
                    f"{path.name} lacks {encoding.names[place]!r} on line {batch.rows[row]}, and this model "
                    "was trained with no missing values. Fill it in."
                )
            yield Piece(values, dict(batch.kept), batch.fields[encoding.inputs :])
    elif keep:
        raise InputError("--keep names a table's columns, but this model takes pictures. Leave it out.")
    else:
        yield from _picture_pieces(path, labelled)


def _noting_skips(batches: Iterable["Batch"]) -> Iterator["Batch"]:
    """Whoever pastes the answers beside the file must know which of its rows got none."""
    for batch in batches:
        yield batch
    for note in batch.source.skips():
        print(f"{batch.source.file}: {note}", file=sys.stderr)


def _number_batches(
    model: Predictor,
    encoding: Numbers,
    path: Path,
    options: FileOptions,
    keep: Sequence[str],
    labelled: bool,
    target: str | None,
) -> Iterator["Batch"]:
    """A model of plain numbers saw no file. Without a header, its inputs come first and then the targets."""
    from mlpkit.data.tables.matching import read_batches
    from mlpkit.data.tables.opening import open_table

    inputs = [Column(name, place, "number") for place, name in enumerate(encoding.names)]
    names = [str(name) for name in model.decoding.names]
    if model.classes:
        names = ["class"]
    if labelled and (target or model.classes):
        source = open_table(path, options, encoding.names)
        names[0] = source.names[source.lookup.find(target or -1)]
        if source.has_header and source.lookup.by_name(names[0]) in map(
            source.lookup.by_name, encoding.names
        ):
            raise InputError(f"{names[0]!r} is an input. Name the column of right answers with --target.")
    kind = "category" if model.classes else "number"
    targets = [Column(name, place, kind) for place, name in enumerate(names, len(inputs))]
    schema = Schema(True, len(inputs) + len(targets), tuple(column.place for column in targets), None, ())
    return read_batches(path, inputs + targets * labelled, schema, options, keep)


def _picture_pieces(path: Path, labelled: bool) -> Iterator[Piece]:
    from mlpkit.data.images import labelled_pictures, pictures_in
    from mlpkit.data.tables.cells import key

    if labelled:
        files, folders = labelled_pictures(path)
    else:
        files, folders = pictures_in(path) if path.is_dir() else [str(path)], []
    if not files:
        raise InputError(f"{path} holds no pictures, and this model takes only those.")
    for start in range(0, len(files), PICTURES):
        some, labels = files[start : start + PICTURES], tuple(folders[start : start + PICTURES])
        field = Field(
            Column("folder", 0, "category"), np.arange(len(labels)), tuple(map(key, labels)), labels
        )
        yield Piece(list(map(Path, some)), {"file": some}, [field])


def _with_file(piece: Piece, path: Path, columns: Columns) -> Columns:
    name = "source file" if "file" in piece.kept else "file"
    return piece.kept | {name: [str(path)] * len(columns["prediction"])}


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


def check_spared(out: Path, model: Path, inputs: Sequence[Path]) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give the name of a file to write.")
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is no ordinary file, and would be replaced by one. Give another name.")
    files = filter(os.path.exists, (model, model / FILE_NAME, *inputs))  # A text may be too long for a Path.
    if out.exists() and any(map(out.samefile, files)):
        raise InputError(f"{out} is an input, and would be written over. Give another file to write.")
