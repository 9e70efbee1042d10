"""Find known columns in a new file, and learn how that file spells them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from mlpkit.data.tables.column import Column, Field, Schema
from mlpkit.data.tables.names import Names, listed
from mlpkit.data.tables.opening import open_table
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.tables.parsing import Collector
from mlpkit.data.tables.source import Chunk, Source
from mlpkit.data.tables.spelling import check_points, in_doubt, spelled
from mlpkit.errors import InputError


@dataclass(frozen=True)
class Batch:
    """Some rows of a new file."""

    rows: np.ndarray  # their numbers in the file
    fields: list[Field]
    kept: dict[str, list[str | None]]  # the columns to carry through, as written
    source: Source


def read_batches(
    data: object, columns: Sequence[Column], schema: Schema, options: FileOptions, keep: Names = None
) -> Iterator[Batch]:
    """Stream `columns` from a path, a DataFrame or an array, in memory that does not grow with the file."""
    source, found, chunks = open_matching(data, columns, schema, options)
    kept, markers = source.lookup.find_all(keep), [*schema.missing, *options.markers]
    for chunk in chunks:
        check_points(source, chunk, found, markers)
        fields = []
        for column in found:
            collector = Collector(column)
            collector.add(collector.parse(source.cells(chunk, column.place).without(markers), column))
            fields.append(collector.field())
        texts = {source.names[place]: source.cells(chunk, place).text().to_pylist() for place in kept}
        yield Batch(chunk.rows, fields, texts, source)


def open_matching(
    data: object, columns: Sequence[Column], schema: Schema, options: FileOptions
) -> tuple[Source, list[Column], Iterator[Chunk]]:
    """The source, `columns` with their places and spelling in it, and its chunks."""
    source = open_table(data, options, [column.name for column in columns] if schema.has_header else [])
    places = _places(source, columns, schema)
    chunks = source.chunks()
    head = list(islice(chunks, 2))
    found = [replace(column, place=place) for column, place in zip(columns, places, strict=True)]
    markers = [*schema.missing, *options.markers]
    for throughout in (False, True)[: len(head)]:
        samples = [cells.without(markers) for cells in source.sample(places, head[0], throughout)]
        found = spelled(found, samples, source.separator, options)
        doubts = [
            in_doubt(column, cells, source.separator) for column, cells in zip(found, samples, strict=True)
        ]
        if not any(doubts):
            break
    if head and source.separator == schema.separator:
        # A file that proves nothing is taken to come from where the training file did. But a workbook's true
        # numbers are turned to text with a point.
        found = [
            replace(new, decimal=new.decimal or old.decimal, date_order=new.date_order or old.date_order)
            if doubt or source.separator
            else new
            for old, new, doubt in zip(columns, found, doubts, strict=True)
        ]
    return source, found, chain(head or [Chunk.from_rows([], [], len(source.names))], chunks)


def _places(source: Source, columns: Sequence[Column], schema: Schema) -> list[int]:
    if source.has_header and schema.has_header:
        names = dict.fromkeys(column.name for column in columns)  # A column may be wanted in two roles.
        if lacking := [name for name in names if source.lookup.by_name(name) is None]:
            raise InputError(
                f"{source.file} lacks the column{'s' * (len(lacking) > 1)} {listed(lacking)}, which the "
                f"model needs. {source.lookup.hint(lacking[0])}"
            )
        found = [source.lookup.find(column.name) for column in columns]
        if len(set(found)) < len({column.place for column in columns}):
            twice = next(place for place in found if found.count(place) > 1)
            raise InputError(
                f"{source.file} has one column like {source.names[twice]!r}; the model needs two."
            )
        return found
    whole = range(schema.width)
    layouts = [whole, [p for p in whole if p not in schema.targets], sorted({c.place for c in columns})]
    for layout in layouts:
        if len(layout) == len(source.names):
            index = {place: index for index, place in enumerate(layout)}
            if all(column.place in index for column in columns):
                return [index[column.place] for column in columns]
    raise InputError(
        f"{source.file} has {len(source.names)} columns, which must match by position for want of a header. "
        f"Give all {schema.width} columns of the training file, or the {len(layouts[1])} without the target."
    )
