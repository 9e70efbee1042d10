"""Write CSV that a spreadsheet opens without running any of it."""

import csv
import re
from collections.abc import Iterable
from typing import TextIO

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*|\s*[+-]\s*")


def write_rows(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Append `rows` to a file opened with `newline=""`. None and NaN become empty cells.

    Text that a spreadsheet would run, such as `=1+1`, gets a leading apostrophe; `-1` and a lone `-` do not.
    """
    # The writer quotes only the line ends that it writes itself, so it needs both to protect a lone "\r".
    csv.writer(_UnixLines(file), lineterminator="\r\n").writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    if isinstance(cell, str):
        return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
    return None if cell != cell else cell


class _UnixLines:
    def __init__(self, file: TextIO) -> None:
        self.file = file

    def write(self, line: str) -> int:
        return self.file.write(line[:-2] + "\n")
