"""From any text to the 29 symbols that NETtalk reads, and to the window that slides over them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from string import ascii_lowercase
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.encoding import Reading
from mlpkit.data.phonemes import PHONEMES, STRESSES, places
from mlpkit.errors import InputError, check_count

SYMBOLS = " ,." + ascii_lowercase
WIDEST = 25  # The dictionary then takes 420 MB.
LONGEST = 1000  # Letters in a word.
SIGNS = str.maketrans({"&": " and ", "%": " percent ", "+": " plus ", "=": " equals ", "@": " at "})
MINUS = re.compile(r"(?<![^\s(])-(?=\.?\d)")
BARE_POINT = re.compile(r"(?<![^\s(])(?=\.\d)")
NUMBER = re.compile(r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:(?:st|nd|rd|th)\b|(?:\.\d+)*)")


@dataclass(frozen=True)
class Letters:
    """A row for each letter: the `window` symbols around it, with blanks beyond the ends of its word."""

    kind: ClassVar[str] = "letters"
    window: int = 7

    def __post_init__(self) -> None:
        check_count("window", self.window)
        if self.window % 2 == 0 or self.window > WIDEST:
            raise InputError(f"window must be an odd number of letters up to {WIDEST}, got {self.window}.")

    @property
    def inputs(self) -> int:
        return self.window * len(SYMBOLS)

    @property
    def sources(self) -> dict[str, range]:
        """The inputs of each place in the window."""
        side, size = self.window // 2, len(SYMBOLS)
        before, after = (f"{n} before" for n in range(side, 0, -1)), (f"{n + 1} after" for n in range(side))
        return {
            name: range(i * size, (i + 1) * size) for i, name in enumerate([*before, "the letter", *after])
        }

    def encode(self, raw: Any) -> Tensor:
        """One text or many -> (letters, inputs), of 0 and 1, for the letters of `words(raw)` in order."""
        around = self._around((" " * (self.window // 2)).join(words(raw)))
        return _units(around[around[:, self.window // 2] != SYMBOLS.index(" ")])

    def read(self, paths: Sequence[Path], labelled: bool = True) -> Reading:
        """Files in the dictionary's form, which always hold the right answers."""
        from mlpkit.data.pronunciations import (
            read_entries,
        )  # It brings pandas, which every model would wait for.

        spelled, phonemes, stresses = zip(
            *(entry for path in paths for entry in read_entries(path)), strict=True
        )
        actual = np.column_stack([places("".join(phonemes), PHONEMES), places("".join(stresses), STRESSES)])
        return Reading(list(spelled), rows_of(spelled), actual)

    def running(self, text: str) -> Tensor:
        """`text`, all of `SYMBOLS` -> (symbols, inputs). Gaps get rows too, and the window sees across them."""
        return _units(self._around(text))

    def _around(self, text: str) -> Tensor:
        """(symbols, window), as places in `SYMBOLS`."""
        margin = " " * (self.window // 2)
        return places(f"{margin}{text}{margin} ", SYMBOLS).byte().unfold(0, self.window, 1)[:-1]


def rows_of(spelled: Sequence[str]) -> dict[str, np.ndarray]:
    """Each row's word and letter."""
    word = np.array(spelled, object).repeat([len(word) for word in spelled])
    return {"word": word, "letter": np.array(list("".join(spelled)))}


def _units(around: Tensor) -> Tensor:
    return torch.eye(len(SYMBOLS))[around.int()].flatten(1)


def words(raw: Any) -> list[str]:
    """The words of one text or many, as they are read: in the letters a to z, with numbers written out."""
    texts: list[Any] = [raw] if isinstance(raw, str | bytes) or not isinstance(raw, Iterable) else list(raw)
    for text in texts:
        if not isinstance(text, str):
            raise InputError(
                f"This model pronounces text, got {text!r:.60}. Pass a string or a list of them."
            )
    text = " ".join(texts)
    if not text.isascii():
        from anyascii import anyascii

        # Composing first keeps an accent from parting its word.
        text = unicodedata.normalize("NFC", text).replace("\N{MINUS SIGN}", "-")
        text = anyascii(re.sub(r"[^\0-\x7f]", lambda found: _apart(found[0]), text))
    text = BARE_POINT.sub("0", MINUS.sub("minus ", text))
    text = NUMBER.sub(lambda number: f" {_said(number[0])} ", text.lower().translate(SIGNS))
    found = re.findall("[a-z]+", text.replace("'", ""))
    if len(longest := max(found, key=len, default="")) > LONGEST:
        raise InputError(
            f"A word can have {LONGEST:,} letters, but {longest[:20]}... has {len(longest):,}. Add spaces."
        )
    return found


def _apart(character: str) -> str:
    """Spelled out in place, the sign in 25°C would join a word, and the fraction in 3½ would make it 31/2."""
    kind = unicodedata.category(character)
    return " " if kind in ("Sc", "Sm", "So") else f" {character} " if kind == "No" else character


@lru_cache(4096)
def _said(number: str) -> str:
    """A code such as 007, a very long number and what follows a point are read a digit at a time."""
    import inflect

    say: Any = inflect.engine().number_to_words
    whole, *fractions = number.replace(",", "").split(".")
    by_digit = whole.startswith("0") or len(whole) > 15
    parts = [re.findall(r"\d", whole) if by_digit else [whole], *fractions]
    return " point ".join(" ".join(say(piece, andword="") for piece in part) for part in parts)
