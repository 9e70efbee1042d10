"""`mlpkit predict`: a model's answers as CSV."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from mlpkit.answering.pieces import answers_for, pieces, takes_pictures
from mlpkit.answering.pronouncing import pronounced
from mlpkit.data.letters import Letters
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.timeseries.windows import Windows
from mlpkit.errors import InputError
from mlpkit.predictor import FILE_NAME, Predictor, load
from mlpkit.reporting.predictions import Columns, answer_columns, csv_file, value_columns
from mlpkit.spreadsheet import write_columns, write_rows

NOT_CSV = re.compile(r"(?i)\.(xlsx|xlsm|xls|ods|parquet|arff|tsv|json|gz|zip|safetensors)")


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
        if NOT_CSV.fullmatch(out.suffix):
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
        blocks = [answer_columns(model.decoding, answers_for(model, reading.raw)) | about]
    else:
        blocks = _row_by_row(model, model_path, inputs, keep, out, options)
    with csv_file(out) if out else nullcontext(sys.stdout) as file:
        for number, columns in enumerate(blocks):
            write_rows(file, [] if number else [columns])
            write_columns(file, columns.values())
        file.flush()


def _row_by_row(
    model: Predictor,
    model_path: Path,
    inputs: Sequence[Path],
    keep: Sequence[str],
    out: Path | None,
    options: FileOptions,
) -> Iterator[Columns]:
    pictures = takes_pictures(model)
    for path in inputs:
        for piece in pieces(model, path, options, keep):
            columns = answer_columns(model.decoding, answers_for(model, piece.raw))
            if out and pictures:
                check_spared(out, model_path, piece.raw)
            named = len(inputs) > 1 and not pictures
            yield _beside(columns, piece.kept, path if named else None)


def _beside(answers: Columns, kept: Columns, path: Path | None) -> Columns:
    if path:
        kept = kept | {"source file" if "file" in kept else "file": [str(path)] * len(answers["prediction"])}
    return answers | {f"{name} (input)" if name in answers else name: own for name, own in kept.items()}


def _continued(
    model: Predictor, windows: Windows, path: Path, options: FileOptions, steps: int | None, named: bool
) -> Columns:
    times, values = windows.continued(windows.history(path, options), model.predict, steps)
    about = {windows.time.name if windows.time else "step": times.tolist()}
    rounded = value_columns("prediction", model.decoding, np.tile(values[:, None], model.decoding.outputs))
    return _beside({"prediction": rounded["prediction"]}, about, path if named else None)


def check_spared(out: Path, model: Path, inputs: Sequence[Path]) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give the name of a file to write.")
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is no ordinary file, and would be replaced by one. Give another name.")
    files = filter(os.path.exists, (model, model / FILE_NAME, *inputs))  # A text may be too long for a Path.
    if out.exists() and any(map(out.samefile, files)):
        raise InputError(f"{out} is an input, and would be written over. Give another file to write.")
