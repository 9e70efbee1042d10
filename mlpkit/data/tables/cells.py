"""A run of one column's cells, and what counts as missing or as the same word."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpkit.errors import InputError

MISSING = frozenset(
    (
        "",
        "?",
        "-",
        "--",
        "\N{EN DASH}",
        "\N{EM DASH}",
        "na",
        "n/a",
        "n.a.",
        "nan",
        "nat",
        "null",
        "<na>",
        "\\n",
    )
) | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
# Among words these may be labels; among numbers or dates they cannot be.
NO_VALUE = MISSING | {".", "none", "nil", "missing", "unknown"}

FIX = "Correct it, list it under missing, or give the column another type in types."

_FEW = 8  # cells
_WHOLE = re.compile(r"\+?(-?)0*(\d+)(?:[.,](?!000$)0*)?")


@dataclass(frozen=True)
class Cells:
    name: str
    values: pa.Array  # text, or typed where the file has types
    rows: np.ndarray  # each cell's row number in the file
    file: str
    # What `plain_numbers` has found, by decimal mark: a sample is asked many times.
    numbers: dict[str, np.ndarray | None] = field(default_factory=dict, init=False, repr=False)

    @property
    def is_text(self) -> bool:
        return isinstance(self.values, pa.StringArray)

    @cached_property
    def distinct(self) -> tuple[list[str], np.ndarray]:
        texts, places = distinct(self.text())
        return texts.to_pylist(), places

    @cached_property
    def counts(self) -> dict[str, int]:
        """How often each text occurs, in the order of their first cells."""
        texts, places = self.distinct
        return dict(zip(texts, np.bincount(places + 1)[1:].tolist(), strict=True))

    @cached_property
    def head(self) -> list[Any]:
        return self.values.slice(0, _FEW).to_pylist()

    def text(self) -> pa.Array:
        return texts_of(self.values)

    def take(self, index: np.ndarray) -> "Cells":
        return replace(self, values=self.values.take(index), rows=self.rows[index])

    def without(self, markers: Sequence[str]) -> "Cells":
        """The same cells, with the user's own markers of a missing value emptied."""
        if not markers:
            return self
        keys = {key(marker) for marker in markers}
        return replace(self, values=pc.if_else(self.map(lambda t: key(t) in keys, False), None, self.values))

    def map(self, convert: Callable[[str], object], empty: object) -> np.ndarray:
        """Convert each distinct text once. `empty` stands for empty cells, and sets the result's type."""
        texts, places = self.distinct
        return np.array([*map(convert, texts), empty], dtype=type(empty))[places]

    def first(self, pattern: str) -> int | None:
        """The first cell that matches. Mostly it is among the first few, for which Arrow is slower to start."""
        if not self.is_text:
            return None
        search = _compiled(pattern).search
        for index, cell in enumerate(self.head):
            if cell is not None and search(cell):
                return index
        if len(self.values) <= _FEW:
            return None
        found = pc.match_substring_regex(self.values, pattern)
        return pc.index(found, True).as_py() if found.true_count else None

    def first_marked(self, marks: str) -> int | None:
        """The first cell with one of these `marks` between digits."""
        return self.first(rf"\d[{marks}]\d") if self.is_text and held(self.values, marks) else None

    def error(self, index: int, problem: str) -> InputError:
        value = shorten(str(self.values[int(index)].as_py()))
        return InputError(f"{self.file}, line {self.rows[index]}, column {self.name!r}: {value!r} {problem}")


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def texts_of(values: pa.Array) -> pa.Array:
    if isinstance(values, pa.StringArray):
        return values
    if pa.types.is_floating(values.type):
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        return pc.if_else(
            whole, values.cast(pa.int64(), safe=False).cast(pa.string()), values.cast(pa.string())
        )
    return values.cast(pa.string())


def distinct(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct values, and each cell's place among them, or -1 where it is empty."""
    coded = values.dictionary_encode()
    return coded.dictionary, (coded.indices.fill_null(-1) if coded.null_count else coded.indices).to_numpy()


def characters(text: pa.Array) -> np.ndarray:
    """The bytes of all cells, and perhaps of others beside them. What they lack needs no search, cell by cell."""
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)


def held(text: pa.Array, signs: str) -> str:
    """Those of the ASCII `signs` that are among the `characters`."""
    written = bytes(text.buffers()[2] or b"")
    return "".join(sign for sign in signs if ord(sign) in written)


def shorten(text: str) -> str:
    return text if len(text) <= 40 else text[:37] + "..."


def tidy(text: str) -> str:
    """The text without stray spaces, and with one form of each accent."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").replace("\ufeff", "").split())


def fold(text: str) -> str:
    if text.isascii() and "\0" not in text:
        return " ".join(text.lower().split())
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def key(text: str) -> str:
    """What spellings of one label share: `Good`, ` good ` and `good.`, or `7`, `07` and `7.0`."""
    text = fold(text)
    if whole := _WHOLE.fullmatch(text):
        return whole[1] + whole[2]
    if "," in text and re.fullmatch(r"-?\d+,\d+", text):
        return text.replace(",", ".")
    return text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text


def is_missing(text: str) -> bool:
    return fold(text) in MISSING and text.strip() != "Na"  # sodium
