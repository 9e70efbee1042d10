"""Sejnowski and Rosenberg's dictionary: 20,008 entries with a phoneme and a stress mark for each letter."""

from dataclasses import replace
from functools import cache, lru_cache
from numbers import Real
from pathlib import Path

import numpy as np
from torch import Tensor

from mlpkit.data.downloads import data_root, locate
from mlpkit.data.letters import Letters, rows_of
from mlpkit.data.phonemes import Phonemes
from mlpkit.data.pronunciations import Entry, read_entries
from mlpkit.data.splits import hold_out, shuffler
from mlpkit.data.task import Task
from mlpkit.errors import InputError, check_choice

SPLITS = ("common", "dictionary")


def nettalk(
    split: str = "common",
    window: int = 7,
    code: str = "features",
    validation: float = 0.05,
    split_seed: int = 0,
) -> Task:
    """A row for each letter of the dictionary. No split parts a word: `groups` has each row's word number.

    "common" trains on the 1,000 commonest words, and draws the share `validation` from the others, which test.
    "dictionary" tests on a random tenth, and draws `validation` from the nine tenths, which train.
    """
    check_choice("split", split, SPLITS)
    if not isinstance(validation, Real) or not 0 < float(validation) < 1:
        raise InputError(f"validation must be a share above 0 and below 1, got {validation!r}.")
    encoding, decoding, generator = Letters(window), Phonemes(code), shuffler(split_seed)
    x, y, word = _encoded(data_root(), encoding, decoding)
    rows = np.arange(len(word))
    if split == "common":
        common = np.isin(list(dictionary()), common_words())[word]
        train = rows[common]
        test, validated = hold_out(rows[~common], validation, generator, groups=word)
    else:
        seen, test = hold_out(rows, 0.1, generator, groups=word)
        train, validated = hold_out(seen, validation, generator, groups=word)
    task = Task.from_rows(x, y, train, validated, test, encoding, decoding)
    return replace(task, groups=word, about=rows_of(list(dictionary())))


def dictionary() -> dict[str, Entry]:
    """A word with several entries keeps the first."""
    return _entries(data_root())


def common_words() -> list[str]:
    """Fahlman's reconstruction of the 1,000 commonest words, commonest first."""
    listing = (locate("nettalk", data_root()) / "nettalk.list").read_text()
    return listing[listing.rindex("(") + 1 : listing.rindex(")")].lower().split()


@cache
def _entries(root: Path) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for entry in read_entries(locate("nettalk", root) / "nettalk.data"):
        entries.setdefault(entry.word, entry)
    return entries


@lru_cache(2)  # Each takes 17 MB for every letter of its window.
def _encoded(root: Path, encoding: Letters, decoding: Phonemes) -> tuple[Tensor, Tensor, np.ndarray]:
    entries = _entries(root)
    _, phonemes, stresses = map("".join, zip(*entries.values(), strict=True))
    word = np.arange(len(entries)).repeat([len(spelling) for spelling in entries])
    return encoding.encode(list(entries)), decoding.encode(phonemes, stresses), word
