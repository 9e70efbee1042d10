"""Tell a sheet's data from what people put above it: titles, a header and units."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import median

from mlpkit.data.tables.cells import NO_VALUE, fold
from mlpkit.data.tables.dates import is_date
from mlpkit.data.tables.names import distinct_names, name_key
from mlpkit.data.tables.numbers import unit_of
from mlpkit.errors import InputError

HEAD_ROWS = 100
JUDGED_COLUMNS = 60
_BARE = re.compile(r"-?[0-9]{1,40}([.,][0-9]{1,40})?")  # most values, known at a tenth of the cost
_YEAR = re.compile(r"(1[89]|20)\d\d")

Rows = list[tuple[int, list[str]]]  # the cells of each row, with its number


@dataclass(frozen=True)
class Layout:
    header: list[str]  # as written, and all blank if there is none
    has_header: bool
    start: int  # the number of the first row of data
    left: int  # how many empty columns come before the table
    skipped: dict[int, str]

    @cached_property
    def names(self) -> list[str]:
        return distinct_names(self.header)


@lru_cache(maxsize=8192)
def is_value(cell: str) -> bool:
    return _BARE.fullmatch(cell) is not None or unit_of(cell) is not None or is_date(cell)


def is_word(cell: str) -> bool:
    return not is_value(cell) and fold(cell) not in NO_VALUE


def find_layout(head: Rows, file: str, header: bool | int | None, expected: Collection[str] | None) -> Layout:
    """`expected` holds the names that a model was trained on, and is empty if its file had no header."""
    width = max((len(row) for _, row in head), default=0)
    rows = [(n, [*map(str.strip, row), *[""] * (width - len(row))]) for n, row in head]
    rows = [(n, row) for n, row in rows if any(row)]
    if not rows:
        raise InputError(f"{file} is empty.")
    judge = _Judge([(n, row[:JUDGED_COLUMNS]) for n, row in rows])
    if header is None or isinstance(header, bool):
        found = None if header is False else _naming(rows, expected)
        if found is None and header is not False:
            found = judge.header(words_suffice=expected is None or bool(expected))
        has_header = found is not None or bool(header)
        top = judge.top() if found is None else found
    else:
        has_header, top = True, next((i for i, (n, _) in enumerate(rows) if n == header), -1)
        if top < 0:
            raise InputError(f"header={header}, but that row of {file} is empty or past row {HEAD_ROWS}.")
    skipped = {n: "above the table" for n, _ in rows[:top]}
    start = rows[top][0] + has_header
    if has_header and judge.has_units(top + 1):
        skipped[rows[top + 1][0]], start = "units", rows[top + 1][0] + 1
    if has_header:
        names = [rows[top][1][0].removeprefix("# "), *rows[top][1][1:]]
        if len(dict(head)[rows[top][0]]) == width - 1 and _has_row_names([row for _, row in rows[top + 1 :]]):
            names = ["", *names[:-1]]

        def used(c: int) -> bool:
            return any(row[c] for _, row in rows[top:])

        left = next(filter(used, range(width)))
        right = next(
            c
            for c in reversed(range(width))
            if used(c) and (names[c] or mostly(row[c] for _, row in rows[top + 1 :]))
        )
        return Layout(names[left : right + 1], True, start, left, skipped)
    # Without names an empty column may be a missing value, and only its place says which.
    lengths = [len(row) for n, row in head if n >= start and any(row)]
    return Layout([""] * max(lengths, key=lengths.count), False, start, 0, skipped)


def _has_row_names(rows: list[list[str]]) -> bool:
    """R, and pandas with index_label=False, start each row with a name that the header has no cell for."""
    return len({row[0] for row in rows}) == len(rows) and mostly(row[-1] for row in rows)


def mostly(flags: Iterator[object]) -> bool:
    return sum(1 if flag else -1 for flag in flags) > 0


def _naming(rows: Rows, expected: Collection[str] | None) -> int | None:
    """The row that holds most of the expected names."""
    keys = {name_key(name) for name in expected or ()}
    counts = [len(keys.intersection(map(name_key, row))) for _, row in rows[: 30 if keys else 0]]
    return counts.index(max(counts)) if counts and 2 * max(counts) > len(keys) else None


class _Judge:
    """Compares the first rows with the ones below them."""

    def __init__(self, rows: Rows) -> None:
        self.numbers, self.rows = [n for n, _ in rows], [row for _, row in rows]
        body = self.rows[len(rows) // 2 :]
        self.usual = int(median(len(row) - row.count("") for row in body))
        self.columns = [
            [cell for cell in column if fold(cell) not in NO_VALUE] for column in zip(*body, strict=True)
        ]
        self.typed = [c for c, column in enumerate(self.columns) if mostly(map(is_value, column))]

    def top(self) -> int:
        """The first row of the table, which is the first with a value or with most cells filled."""
        for index, row in enumerate(self.rows):
            filled = sum(map(bool, row))
            if row[0].startswith("#") and filled < self.usual:
                continue
            if 2 * filled > self.usual or any(is_value(row[c]) for c in self.typed):
                return index
        return 0

    def header(self, words_suffice: bool) -> int | None:
        if not self.typed and not words_suffice:
            return None
        found, fullest = None, 0
        for index, row in enumerate(self.rows[:30]):
            cells = [cell for cell in row if cell]
            size = len(set(cells)) if all(map(is_word, cells)) else len(cells)
            after_gap = index and self.numbers[index] > self.numbers[index - 1] + 1
            # A block of export details can be as wide as a narrow table, but a gap follows it.
            restarts = after_gap and index <= 10 and size >= max(fullest, self.usual) and self.typed
            repeats = found is not None and row == self.rows[found]
            filled = 2 * size > self.usual or (not row[0] and all(row[1:]))  # R and pandas name no index.
            if (size > fullest or restarts) and not repeats and filled and self._names(index):
                found = index
            fullest = max(fullest, 0 if row[0].startswith("#") and row[0] != "#" else size)
        top = self.top()
        if found is None and self._counts_columns(self.rows[top]):
            return top
        return found

    def _names(self, index: int) -> bool:
        row = self.rows[index]
        if len(self.rows) == 1:
            return not any(map(is_value, row))
        if not self.typed:
            below = self.rows[index + 1 :]
            if 10 * below.count(row) < len(below):  # Joined files repeat their header, but seldom.
                below = [other for other in below if other != row]
            columns = zip(row, zip(*below, strict=True), strict=False)
            recurs = [
                cell in column for cell, column in columns if cell and 2 * len(set(column)) <= len(column)
            ]
            return index == self.top() and (not recurs or 2 * sum(recurs) < len(recurs))
        named = [c for c in self.typed if fold(row[c]) not in NO_VALUE]
        words = [c for c in named if is_word(row[c])]
        years = [
            c for c in named if _YEAR.fullmatch(row[c]) and not mostly(map(_YEAR.fullmatch, self.columns[c]))
        ]
        return bool(words or len(years) > 1) and 2 * len(words + years) > len(named)

    def _counts_columns(self, row: Sequence[str]) -> bool:
        """Whether the row reads 0, 1, 2 and on, as pandas names columns, or has a word above numbers only."""
        digits = [cell for cell in row if is_value(cell)]
        fractions = all("." in cell for c in self.typed for cell in self.columns[c])
        enough = len(digits) >= 3 - fractions or row == ["", "0"]
        if enough and digits == [str(n) for n in range(len(digits))] and self.rows[1:]:
            return True
        return any(is_word(row[c]) and not any(map(is_word, self.columns[c])) for c in self.typed)

    def has_units(self, index: int) -> bool:
        if index + 1 >= len(self.rows):
            return False
        row, below = self.rows[index], self.rows[index + 1 :]
        return (
            any(is_word(row[c]) for c in self.typed)
            and not any(is_value(cell) for cell in row)
            and not any(is_word(cell) and cell == other[c] for other in below for c, cell in enumerate(row))
        )
