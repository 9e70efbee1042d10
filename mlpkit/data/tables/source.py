"""An opened table, whatever its format: column names, and rows a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa

from mlpkit.data.tables.cells import Cells, texts_of
from mlpkit.data.tables.names import Lookup, listed

_SAMPLED_FROM_A_CHUNK = 200


@dataclass(frozen=True)
class Chunk:
    rows: np.ndarray  # each row's number in the file, from 1
    columns: list[pa.Array]

    @classmethod
    def from_rows(cls, numbers: Sequence[int], rows: Sequence[Sequence[object]], width: int) -> "Chunk":
        columns = list(zip(*rows, strict=True)) or [()] * width
        return cls(np.array(numbers, dtype=np.int64), [_array(column) for column in columns])

    @classmethod
    def joined(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        if len(chunks) == 1:
            return chunks[0]
        columns = zip(*(chunk.columns for chunk in chunks), strict=True)
        return cls(np.concatenate([chunk.rows for chunk in chunks]), list(map(_concatenated, columns)))

    def without(self, lines: np.ndarray) -> "Chunk":
        if not len(lines):
            return self
        kept = np.flatnonzero(~np.isin(self.rows, lines))
        return Chunk(self.rows[kept], [column.take(kept) for column in self.columns])


def _concatenated(parts: Sequence[pa.Array]) -> pa.Array:
    same = len({part.type for part in parts}) == 1
    return pa.concat_arrays(parts if same else list(map(texts_of, parts)))


def _array(cells: Sequence[object]) -> pa.Array:
    types = set(map(type, cells))
    if types <= {str, type(None)}:
        return pa.array(cells, pa.string())
    if types <= {float, int, type(None)}:
        return pa.array([None if cell is None else float(cell) for cell in cells], pa.float64())  # type: ignore[arg-type]
    return pa.array([None if cell is None else as_text(cell) for cell in cells], pa.string())


def as_text(cell: object) -> str:
    if isinstance(cell, timedelta):
        cell = cell / timedelta(hours=1)
    return "" if cell is None else str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def chunk_rows(width: int) -> int:
    return max(1000, 500_000 // max(width, 1))


@dataclass
class Source:
    file: str  # its name, for messages
    names: list[str]
    has_header: bool
    chunks: Callable[[], Iterator[Chunk]]  # each call starts again from the first row
    form: str  # how it was read, in words
    separator: str | None = None
    declared: dict[int, str] = field(default_factory=dict)  # the types that the file states
    skipped: dict[int, str] = field(default_factory=dict)  # what each row was that is not data
    unread: tuple[str, ...] = ()  # the other sheets, where the user named none
    length: float = 1  # in chunks, as a guess that is at least 1

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.names, self.file)

    def skips(self) -> list[str]:
        """A sentence for the sheets, and for each kind of row, that have been skipped so far."""
        notes = [f"Read only {self.form}: set sheet to read {listed(self.unread, 4)}."] * bool(self.unread)
        for what in dict.fromkeys(self.skipped.values()):
            lines = [str(line) for line, kind in self.skipped.items() if kind == what]
            shown = ", ".join(lines[:5]) + ", ..." * (len(lines) > 5)
            notes.append(f"Skipped line{'s' * (len(lines) > 1)} {shown}: {what}.")
        return notes

    def cells(self, chunk: Chunk, index: int) -> Cells:
        return Cells(self.names[index], chunk.columns[index], chunk.rows, self.file)

    def sample(self, indices: Sequence[int], first: Chunk, throughout: bool) -> list[Cells]:
        """Cells to judge columns by: the first chunk's and, if asked, some filled ones from every other."""
        parts = [[self.cells(first, index)] for index in indices]
        for number, chunk in enumerate(self.chunks() if throughout else ()):
            for part, index in zip(parts, indices, strict=True) if number else ():
                filled = np.flatnonzero(chunk.columns[index].is_valid().to_numpy(False))
                part.append(
                    self.cells(chunk, index).take(filled[:: 1 + len(filled) // _SAMPLED_FROM_A_CHUNK])
                )
        return [_joined(part) for part in parts]


def _joined(parts: list[Cells]) -> Cells:
    if len(parts) == 1:
        return parts[0]
    values = _concatenated([part.values for part in parts])
    return Cells(parts[0].name, values, np.concatenate([part.rows for part in parts]), parts[0].file)
