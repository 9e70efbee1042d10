"""Read a file of words with their phonemes and stresses, laid out as NETtalk's dictionary is."""

import re
from pathlib import Path
from typing import NamedTuple

from mlpkit.data.phonemes import PHONEMES, STRESSES
from mlpkit.data.tables.delimited import find_encoding, open_text
from mlpkit.errors import InputError

# The dictionary's one entry without stresses gets those of gun and powder.
MENDED = {("gunpowder", "0"): ">1<>2<<0<"}
FIELD = re.compile(r'[^\s,;"]+')
FORM = "a word in the letters a to z, then a phoneme and a stress mark for each letter: cake kek- >1<<"


class Entry(NamedTuple):
    """All three have one character for each letter."""

    word: str
    phonemes: str
    stresses: str


def read_entries(path: Path) -> list[Entry]:
    """An entry a line, below any title or header. Fields after the third are ignored."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    with open_text(path, find_encoding(path)) as file:
        lines = file.read().split("\n")
    entries: list[Entry] = []
    for number, line in enumerate(lines, 1):
        word, phonemes, stresses = [*FIELD.findall(line), "", "", ""][:3]
        resembles_entry = len(word) == len(phonemes) or "<" in line or ">" in line
        if word and (entries or resembles_entry):
            entry = Entry(word.lower(), phonemes, MENDED.get((word, stresses), stresses))
            if not _valid(entry):
                raise InputError(f"Line {number} of {path.name} is {line!r:.60}. Give {FORM}")
            entries.append(entry)
    if not entries:
        raise InputError(f"{path.name} holds no words. Give on each line {FORM}")
    return entries


def _valid(entry: Entry) -> bool:
    aligned = len(entry.word) == len(entry.phonemes) == len(entry.stresses)
    spelled = entry.word.isascii() and entry.word.isalpha()
    return aligned and spelled and not entry.phonemes.strip(PHONEMES) and not entry.stresses.strip(STRESSES)
