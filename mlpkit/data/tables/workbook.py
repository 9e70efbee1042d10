"""Excel and OpenDocument workbooks."""

import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mlpkit.data.tables.layout import HEAD_ROWS, find_layout
from mlpkit.data.tables.limits import MAX_SHEET_CELLS, MAX_UNPACKED, check_limit, check_width
from mlpkit.data.tables.names import Lookup, listed
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.tables.rows import data_rows
from mlpkit.data.tables.source import Chunk, Source, as_text, chunk_rows
from mlpkit.errors import InputError

_FIX = "Save the table alone as CSV or Parquet."


def open_workbook(path: Path, options: FileOptions, expected: Collection[str] | None) -> Source:
    merges = path.suffix.lower() != ".ods"  # calamine cannot read them there
    try:
        if zipfile.is_zipfile(path):
            _check_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet, others = _choose_sheet(book, path.name, options.sheet, merges)
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError):
        raise InputError(
            f"{path.name} is not a workbook, or is damaged or locked. Unpack it, or save it again."
        ) from None
    check_width(path.name, sheet.width)

    def rows() -> Iterator[tuple[int, list]]:
        # calamine starts at the sheet's first row, but at its first filled column.
        merged: dict[int, list[tuple[int, int]]] = {}
        for (top, left), (bottom, right) in sheet.merged_cell_ranges if merges else ():
            if left == right and sheet.start and 0 <= left - sheet.start[1] < sheet.width:
                merged.setdefault(top, []).append((left - sheet.start[1], bottom))
        spanning: list[tuple[int, int, Any]] = []  # A cell merged down a column belongs to each of its rows.
        for index, row in enumerate(sheet.iter_rows() if sheet.height else ()):
            spanning = [span for span in spanning if span[1] >= index]
            spanning += [(column, bottom, row[column]) for column, bottom in merged.get(index, ())]
            for column, _, value in spanning:
                row[column] = value
            yield index + 1, row

    filled = ((number, row) for number, row in rows() if any(cell != "" for cell in row))
    head = [(number, list(map(as_text, row))) for number, row in islice(filled, HEAD_ROWS)]
    layout = find_layout(head, f"{path.name} (sheet {sheet.name!r})", options.header, expected)
    width = len(layout.names)

    def blocks() -> Iterator[Chunk]:
        remaining = islice(rows(), layout.start - 1, None)
        while block := list(islice(remaining, chunk_rows(width))):
            cells = [
                [None if c == "" else c for c in row[layout.left : layout.left + width]] for _, row in block
            ]
            yield Chunk.from_rows([number for number, _ in block], cells, width)

    return Source(
        path.name,
        layout.names,
        layout.has_header,
        lambda: data_rows(blocks, layout),
        f"sheet {sheet.name!r}",
        skipped=layout.skipped,
        unread=tuple(others),
    )


def _check_size(path: Path) -> None:
    """calamine holds a whole sheet as a dense grid, so one far-off cell can exhaust the memory."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_limit(f"bytes in {path.name} once unpacked", size, MAX_UNPACKED, _FIX)
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                height = width = 0
                with archive.open(name) as member:
                    while block := member.read(2**22):
                        # Filled cells only: an empty one with a style closes its own tag.
                        cells = re.findall(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>', block)
                        width = max([width, *map(_column_number, {letters for letters, _ in cells})])
                        height = max(height, int(cells[-1][1]) if cells else 0)
                check_limit(f"cells in a sheet of {path.name}", height * width, MAX_SHEET_CELLS, _FIX)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))


def _choose_sheet(
    book: CalamineWorkbook, file: str, wanted: str | int | None, merges: bool
) -> tuple[CalamineSheet, list[str]]:
    """The sheet asked for, or the first visible one that holds a table rather than a few notes."""
    if wanted is not None:
        index = Lookup(book.sheet_names, file, "sheet").find(wanted)
        return book.get_sheet_by_index(index, load_merged_cells=merges), []
    names = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    ]
    if not names:
        raise InputError(f"{file} has no visible sheet. Set sheet to one of {listed(book.sheet_names)}.")
    sheets = []
    for name in names:
        sheets.append(book.get_sheet_by_name(name, load_merged_cells=merges))
        if sheets[-1].width > 1 and sheets[-1].height > 20:
            break
    chosen = max(sheets, key=lambda sheet: (sheet.width > 1, sheet.width * sheet.height))
    return chosen, [name for name in names if name != chosen.name]
