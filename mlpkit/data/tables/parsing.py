"""Turn a column's cells into values, a chunk at a time."""

import mmap

import numpy as np

from mlpkit.data.tables.cells import Cells, is_missing, key, tidy
from mlpkit.data.tables.column import Column, Field
from mlpkit.data.tables.dates import parse_dates
from mlpkit.data.tables.numbers import parse_numbers

_MOST_ROOM = 256  # chunks. A file too large to hold must get as far as the limit that says so.


class Collector:
    """Gathers one column. A grown buffer is mapped, so that it goes back to the system once outgrown."""

    def __init__(self, column: Column, narrow: bool = False, chunks: float = 1) -> None:
        """Room is made at once for `chunks` times as many values as the first to be added."""
        self.column, self._chunks = column, chunks
        self._dtype = np.dtype(np.int32 if column.labelled else np.float32 if narrow else np.float64)
        self._buffer, self._count = np.empty(0, self._dtype), 0
        self._keys: dict[str, int] = {}
        self._codes: dict[str, int] = {}
        self._counts: dict[str, int] = {}

    def parse(self, cells: Cells, column: Column) -> np.ndarray:
        """`column` is this collector's own, as the file of `cells` spells it."""
        if column.kind == "number":
            return parse_numbers(cells, column.decimal, column.unit)
        if column.kind == "date":
            return parse_dates(cells, column.date_order, column.local)
        texts, places = cells.distinct
        for text, count in cells.counts.items():
            if text not in self._codes:
                missing = is_missing(text) and not (column.signs and text.strip() == "-")
                self._codes[text] = -1 if missing else self._keys.setdefault(key(text), len(self._keys))
            self._counts[text] = self._counts.get(text, 0) + count
        return np.array([*map(self._codes.get, texts), -1], np.int32).take(places)

    def add(self, values: np.ndarray) -> None:
        end = self._count + len(values)
        if not self._count:
            self._buffer = np.empty(int(end * min(self._chunks, _MOST_ROOM)), self._dtype)
        elif end > len(self._buffer):
            pages = mmap.mmap(-1, 4 * end * self._dtype.itemsize, access=mmap.ACCESS_COPY)
            old, self._buffer = self._buffer, np.frombuffer(pages, self._dtype)
            self._buffer[: self._count] = old[: self._count]
        self._buffer[self._count : end] = values
        self._count = end

    def field(self) -> Field:
        commonest = {
            self._codes[text]: text
            for text in sorted(self._counts, key=self._counts.__getitem__, reverse=True)[::-1]
        }
        labels = tuple(tidy(commonest[code]) for code in range(len(self._keys)))
        return Field(self.column, self._buffer[: self._count], tuple(self._keys), labels)
