"""CSV, TSV and whitespace-separated text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mlpkit.data.tables.cells import fold
from mlpkit.data.tables.layout import HEAD_ROWS, Layout, Rows, find_layout, is_word
from mlpkit.data.tables.limits import MAX_LINE, check_limit, check_width
from mlpkit.data.tables.names import name_key
from mlpkit.data.tables.options import SEPARATORS, FileOptions
from mlpkit.data.tables.rows import TOTAL, data_rows
from mlpkit.data.tables.source import Chunk, Source
from mlpkit.errors import InputError

BLOCK = 2**21  # characters read at a time
_OTHER_FORMATS = ("{", "[{", "[\n", "<?xml", "<!doctype", "<html", "%pdf")
_NOT_DATA = ("```", "\x1a")  # a pasted code fence, and the end-of-file mark of DOS


def find_encoding(path: Path) -> str:
    with path.open("rb") as file:
        # Only bytes outside ASCII tell the encodings apart, and the first may be far down.
        blocks = iter(lambda: file.read(2**16) + file.readline(2**16), b"")
        telling = next((block for block in blocks if not block.isascii() or b"\0" in block), None)
    if telling is None:
        return "utf-8"
    import chardet

    choices = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
    encoding = chardet.detect(telling, include_encodings=choices, compat_names=False)["encoding"]
    if encoding is None and b"\0\0\0" in telling[:64]:
        raise InputError(f"{path.name} is not a table. Save it as CSV, xlsx, ARFF or Parquet.")
    return encoding or "utf-8"


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding) as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{path.name} is not {encoding} text. If it is a table, set encoding, or save it as CSV in UTF-8."
        ) from None


def read_line(file: TextIO) -> str:
    line = file.readline(MAX_LINE + 1)
    if len(line) > MAX_LINE:
        check_limit(f"characters in a line of {Path(file.name).name}", len(line), MAX_LINE, "Is it a table?")
    return line


def open_delimited(path: Path, options: FileOptions, expected: Collection[str] | None) -> Source:
    encoding = options.encoding or find_encoding(path)
    with open_text(path, encoding) as file:
        lines = list(islice(iter(lambda: read_line(file), ""), 2 * HEAD_ROWS))
    if "".join(lines[:5]).lstrip().lower().startswith(_OTHER_FORMATS):
        raise InputError(f"{path.name} is not a table. Save it as CSV, xlsx, ARFF or Parquet.")
    hint = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None
    lines = ["\n" if line.startswith(_NOT_DATA) or (hint and not n) else line for n, line in enumerate(lines)]
    given = options.separator or (hint[1] if hint else None)
    separator = SEPARATORS.get(given, given) if given else _find_separator(lines, expected)
    head = _with_whole_remarks(_head(lines, separator), separator)
    check_width(path.name, max((len(row) for _, row in head), default=0))
    layout = find_layout(head, path.name, options.header, expected)

    def blocks() -> Iterator[Chunk]:
        with open_text(path, encoding) as file:
            yield from _chunks(file, separator, layout)

    words = {mark: name for name, mark in SEPARATORS.items()}
    form = f"{words.get(separator, separator)}-separated {encoding}"
    length = max(1, 1.1 * path.stat().st_size / _block(layout))
    return Source(
        path.name,
        layout.names,
        layout.has_header,
        lambda: _ahead(data_rows(blocks, layout)),
        form,
        separator,
        skipped=layout.skipped,
        length=length,
    )


def _block(layout: Layout) -> int:
    return max(BLOCK, BLOCK // 500 * len(layout.names))


def _single_spaced(line: str) -> str:
    return " ".join(line.split()) + "\n"


def _head(lines: list[str], separator: str) -> Rows:
    """The first rows, leniently: they may end inside a quoted cell."""
    reader = csv.reader(
        map(_single_spaced, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    rows, number = [], 1
    try:
        for row in islice(reader, HEAD_ROWS):
            rows.append((number, row))
            number = reader.line_num + 1
    except csv.Error:
        return rows or [(1, [lines[0][:100]])]
    return rows


def _with_whole_remarks(head: Rows, separator: str) -> Rows:
    """Join again the comments, and the titles above a spaced table, that the separator has cut into words."""
    widths = Counter(len(row) for _, row in head if row and not row[0].startswith("#"))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    rows, above = [], separator == " "
    for number, row in head:
        if separator == " " and row[:1] == ["#"] and len(row) == width + 1 > 1:
            row = [f"# {row[1]}", *row[2:]]  # as NumPy writes a header
        above = above and len(row) != width
        remark = row and len(row) != width and (row[0].startswith("#") or (above and is_word(row[0])))
        rows.append((number, [separator.join(row)] if remark else row))
    return rows


def _find_separator(lines: list[str], expected: Collection[str] | None) -> str:
    """The mark that cuts most rows into one number of cells. On a tie, the one that is rarer inside cells."""
    filled = [line for line in lines if line.strip()]
    lines = [line for line in filled if not line.startswith("#")] or filled
    if len(lines) > 1 and not any(mark in lines[0] for mark in ",;\t|"):
        named = name_key(lines[0]) in map(name_key, expected or ()) and len(expected or ()) == 1
        if named or (
            len(lines[0].split()) == 1 and all(re.fullmatch(r"-?\d+(,\d+)?\s*", x) for x in lines[1:])
        ):
            return ";"  # one column, whose commas are decimal
    shares, ends = {}, {}
    for mark in SEPARATORS.values():
        if not any(mark in line for line in lines[:60]) and mark != " ":
            continue
        rows = [row for _, row in _head(lines[:60], mark)]
        width, count = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1], default=(0, 0))
        wide = [row for row in rows if len(row) > 1]
        if width <= 1 and len(wide) > 1 and len({len(row) for row in rows[-len(wide) :]}) == 1:
            count, width = len(wide), len(wide[0])  # a short table below a long title
        if width > 1:
            shares[mark], ends[mark] = count / len(rows), rows[-5:]

    def words(mark: str) -> int:
        return sum(is_word(cell) for row in ends[mark] for cell in row[:60])

    spaces = shares.pop(" ", 0)
    best = max(shares, key=shares.__getitem__, default=None)
    if best is None:
        return " " if spaces > 0.6 else ","
    if len(lines) == 1:
        return best  # a header alone, whose names may hold spaces
    if best == "\t" and spaces > shares[best] and words(" ") <= words(best):
        return " "  # columns lined up with a varying number of tabs
    return " " if spaces >= max(shares[best], 0.6) and words(" ") < words(best) else best


def _ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Another core cuts the next block into rows of data while this one's become numbers."""
    chunk = next(chunks, None)
    with ThreadPoolExecutor(1, "mlpkit") as pool:
        while chunk is not None:
            coming = pool.submit(next, chunks, None)
            yield chunk
            chunk = coming.result()


def _chunks(file: TextIO, separator: str, layout: Layout) -> Iterator[Chunk]:
    for _ in range(layout.start - 1):
        read_line(file)
    number, size = layout.start, _block(layout)
    while text := file.read(size) + read_line(file):
        if separator == " ":
            text = "".join(map(_single_spaced, io.StringIO(text)))
        chunk = _regular(text, separator, layout, number)
        if chunk is None:
            chunk, number = _irregular(text, file, separator, layout, number)
        else:
            number += len(chunk.rows)
        yield chunk


def _regular(text: str, separator: str, layout: Layout, number: int) -> Chunk | None:
    """Arrow's reading of a block, if each line is one whole row. It is several times faster than `csv`."""
    if '"' in text and (f'{separator} "' in text or text.count('"') % 2):
        return None
    if "#" in text and (text.startswith("#") or "\n#" in text):
        return None
    names = [str(index) for index in range(layout.left + len(layout.names))]
    data = text.encode()
    try:
        table = pa.csv.read_csv(
            pa.py_buffer(data),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pa.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if '"' in text and len(table) != text.count("\n") + (not text.endswith("\n")):
        return None
    columns = [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns
    ]
    return Chunk(number + np.arange(len(table)), columns[layout.left :])


def _irregular(text: str, file: TextIO, separator: str, layout: Layout, first: int) -> tuple[Chunk, int]:
    """A block with comments, ragged rows or line breaks in cells, and the number of the line after it."""
    name, width = Path(file.name).name, layout.left + len(layout.names)
    lines, ended = io.StringIO(text).readlines(), False

    def beyond() -> Iterable[str]:
        nonlocal ended
        yield from iter(lambda: read_line(file), "")
        ended = True

    reader = csv.reader(chain(lines, beyond()), delimiter=separator, skipinitialspace=True)
    numbers, rows = [], []
    while reader.line_num < len(lines):
        number = first + reader.line_num
        try:
            row = next(reader)
        except csv.Error:
            ended = True
        if ended:
            raise InputError(
                f"{name}, line {number}: a quote is never closed, or a cell has over "
                f"{csv.field_size_limit():,} characters. Correct that line."
            )
        if len(row) != width:
            if not "".join(row).strip() or row[0].startswith(_NOT_DATA):
                continue
            if row[0].startswith("#"):
                layout.skipped[number] = "comments"
                continue
            remark = len(row) == 1 and is_word(row[0])
            if "".join(row[width:]).strip() or (
                len(row) < width and not remark and not TOTAL.match(fold(row[0]))
            ):
                raise InputError(
                    f"{name}, line {number} has {len(row)} cells, and the table has {width} columns. "
                    "Give each row a cell for every column, and quote any cell that holds the separator."
                )
            row = (row + [""] * width)[:width]
        numbers.append(number)
        rows.append([cell or None for cell in row[layout.left :]])
    return Chunk.from_rows(numbers, rows, len(layout.names)), first + reader.line_num
