"""Settle how one file writes its numbers and dates.

The user's option comes first, then what the column itself proves, then what the file's other columns prove.
"""

from collections.abc import Sequence
from dataclasses import replace

from mlpkit.data.tables.cells import Cells
from mlpkit.data.tables.column import Column
from mlpkit.data.tables.dates import EITHER_ORDER, proven_order
from mlpkit.data.tables.numbers import check_unambiguous, proven_mark
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.tables.source import Chunk, Source


def spelled(
    columns: Sequence[Column], samples: Sequence[Cells], separator: str | None, options: FileOptions
) -> list[Column]:
    pairs = list(zip(columns, samples, strict=True))
    marks = {column: proven_mark(cells) for column, cells in pairs if column.kind == "number"}
    orders = {column: proven_order(cells) for column, cells in pairs if column.kind == "date"}
    # A workbook's true numbers are turned to text with a point, whatever its other columns hold.
    mark = _agreed(list(marks.values())) if separator else None
    order = _agreed(list(orders.values()))
    return [
        replace(column, decimal=options.decimal or marks[column] or mark)
        if column in marks
        else replace(column, date_order=options.date_order or orders[column] or order)
        if column in orders
        else column
        for column in columns
    ]


def _agreed(answers: list[str | None]) -> str | None:
    given = set(answers) - {None}
    return given.pop() if len(given) == 1 else None


def in_doubt(column: Column, cells: Cells, separator: str | None) -> bool:
    if column.kind == "date":
        return column.date_order is None and cells.first(EITHER_ORDER) is not None
    marks = ".," if separator == ";" else ","
    unsettled = column.kind == "number" and column.decimal is None
    return unsettled and cells.first_marked(marks) is not None


def check_points(source: Source, chunk: Chunk, columns: Sequence[Column], markers: Sequence[str]) -> None:
    """1.234 is a fraction, except where semicolons or other columns hint at decimal commas."""
    if source.separator == ";" or any(column.decimal == "comma" for column in columns):
        for column in columns:
            if column.kind == "number" and column.decimal is None:
                cells = source.cells(chunk, column.place).without(markers)
                if proven_mark(cells) != "point":
                    check_unambiguous(cells, ".,")
