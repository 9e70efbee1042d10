"""A run of one column's cells, and what counts as missing or as the same word."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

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

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.values.type)

    def text(self) -> pa.Array:
        if pa.types.is_floating(self.values.type):
            whole = pc.and_(
                pc.equal(pc.floor(self.values), self.values), pc.less(pc.abs(self.values), 2.0**63)
            )
            digits = self.values.cast(pa.int64(), safe=False).cast(pa.string())
            return pc.if_else(whole, digits, self.values.cast(pa.string()))
        return self.values.cast(pa.string())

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
        texts, places = distinct(self.text())
        return np.array([*map(convert, texts.to_pylist()), empty], dtype=type(empty))[places]

    def first(self, pattern: str) -> int | None:
        """The first cell that matches. Mostly it is among the first few, for which Arrow is slower to start."""
        if not self.is_text:
            return None
        for index, cell in enumerate(self.values[:_FEW].to_pylist()):
            if cell is not None and re.search(pattern, cell, re.ASCII):
                return index
        if (
            len(self.values) <= _FEW
            or not (found := pc.match_substring_regex(self.values, pattern)).true_count
        ):
            return None
        return pc.index(found, True).as_py()

    def error(self, index: int, problem: str) -> InputError:
        value = shorten(str(self.values[int(index)].as_py()))
        return InputError(f"{self.file}, line {self.rows[index]}, column {self.name!r}: {value!r} {problem}")


def distinct(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct values, and each cell's place among them, or -1 where it is empty."""
    coded = values.dictionary_encode()
    return coded.dictionary, (coded.indices.fill_null(-1) if coded.null_count else coded.indices).to_numpy()


def characters(text: pa.Array) -> np.ndarray:
    """The bytes of all cells, and perhaps of others beside them. What they lack needs no search, cell by cell."""
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)


def shorten(text: str) -> str:
    return text if len(text) <= 40 else text[:37] + "..."


def tidy(text: str) -> str:
    """The text without stray spaces, and with one form of each accent."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").replace("\ufeff", "").split())


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def key(text: str) -> str:
    """What spellings of one label share: `Good`, ` good ` and `good.`, or `7`, `07` and `7.0`."""
    text = fold(text)
    if whole := _WHOLE.fullmatch(text):
        return whole[1] + whole[2]
    if re.fullmatch(r"-?\d+,\d+", text):
        return text.replace(",", ".")
    return text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text


def is_missing(text: str) -> bool:
    return fold(text) in MISSING and text.strip() != "Na"  # sodium
