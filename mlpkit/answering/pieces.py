"""A table or some pictures, in pieces that a model takes one at a time."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mlpkit.data.decoding import Coded
from mlpkit.data.encoding import Numbers
from mlpkit.data.tables.column import Column, Field, Schema
from mlpkit.data.tables.encoding import TableEncoding
from mlpkit.data.tables.options import FileOptions
from mlpkit.errors import InputError
from mlpkit.predictor import Predictor
from mlpkit.reporting.predictions import Columns

if TYPE_CHECKING:
    from mlpkit.data.tables.matching import Batch

PICTURES = 256  # In a batch.


@dataclass(frozen=True)
class Piece:
    """Some rows of an input."""

    raw: Any  # What the model takes.
    kept: Columns
    targets: Sequence[Field] = ()


def answers_for(model: Predictor, raw: Any) -> np.ndarray:
    """Probabilities (rows, classes), values (rows, targets) or places in coded labels (rows, labels)."""
    if model.classes:
        return model.predict_proba(raw)
    if isinstance(model.decoding, Coded):
        return model.decoding.nearest(model.outputs(raw)).numpy()
    return model.predict(raw).reshape(-1, model.decoding.outputs)


def takes_pictures(model: Predictor) -> bool:
    return not isinstance(model.parts[0].encoding, TableEncoding | Numbers)


def pieces(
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
