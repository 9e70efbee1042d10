"""Write CSV that a spreadsheet opens without running any of it."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_QUOTED = re.compile(r'[",\r\n]')  # The csv module would leave a lone "\r" bare between Unix line ends.
_NUMBER = re.compile(r"\s*[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*|\s*[+-]\s*")


def write_rows(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Append `rows` to a file opened with `newline=""`. None and NaN become empty cells.

    Text that a spreadsheet would run, such as `=1+1`, gets a leading apostrophe; `-1` and a lone `-` do not.
    """
    _write(file, (map(_cell, row) for row in rows))


def write_columns(file: TextIO, columns: Iterable[Sequence[object]]) -> None:
    """As `write_rows` on the rows that `columns` make, but several times faster on many."""
    _write(file, zip(*map(_written, columns), strict=True))


def _write(file: TextIO, rows: Iterable[Iterable[str]]) -> None:
    # A row of one empty cell must not look like no row.
    file.write("".join([(line or '""') + "\n" for line in map(",".join, rows)]))


def _written(column: Sequence[Any]) -> Iterable[str]:
    """Numbers need no care, and a label needs it only once."""
    kinds = set(map(type, column))
    if kinds <= {int, float} and not math.isnan(sum(column)):
        return map(repr, column)
    if kinds <= {str, type(None)}:
        return map({cell: _cell(cell) for cell in set(column)}.__getitem__, column)
    return map(_cell, column)


def _cell(cell: object) -> str:
    text = "" if (cell := _inert(cell)) is None else str(cell)
    return '"' + text.replace('"', '""') + '"' if _QUOTED.search(text) else text


def _inert(cell: object) -> object:
    if isinstance(cell, str):
        return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
    return None if cell != cell else cell
