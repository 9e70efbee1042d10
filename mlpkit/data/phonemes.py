"""The sounds of English as a network's outputs, and from its outputs back to sounds."""

# ruff: noqa: RUF001

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mlpkit.data.decoding import Coded
from mlpkit.errors import check_choice

PLACES = ("labial", "dental", "alveolar", "palatal", "velar", "glottal")
MANNERS = ("stop", "fricative", "nasal", "liquid", "glide", "voiced", "syllabic")
SHAPES = ("high", "mid", "low", "front", "back", "tense")
FEATURES = (*PLACES, *MANNERS, *SHAPES, "silent", "pause")
# Before a syllable's nucleus, after it, and a nucleus with no, primary or secondary stress.
STRESSES = "><012"
NO_STRESS = " "  # Between words: no stress unit is on.

# Each of the dictionary's symbols: its IPA and its features. A vowel is also voiced and syllabic, and is labial
# if the lips are rounded. A symbol for two sounds has the features of both.
VOWELS = {
    "i": ("i", "high front tense"),  # bee
    "I": ("ɪ", "high front"),  # give
    "e": ("eɪ", "mid front tense"),  # way
    "E": ("ɛ", "mid front"),  # end
    "@": ("æ", "low front"),  # cab
    "x": ("ə", "mid"),  # pirate
    "^": ("ʌ", "mid back"),  # up
    "a": ("ɑ", "low back"),  # odd
    "c": ("ɔ", "low back labial"),  # caught
    "o": ("oʊ", "mid back tense labial"),  # own
    "U": ("ʊ", "high back labial"),  # put
    "u": ("u", "high back tense labial"),  # boot
    "A": ("aɪ", "low front tense glide"),  # ice
    "W": ("aʊ", "low back tense labial glide"),  # out
    "O": ("ɔɪ", "mid back labial palatal glide"),  # oil
    "Y": ("ju", "high back tense labial palatal glide"),  # use
    "+": ("wɑ", "low back labial velar glide"),  # abattoir
}
CONSONANTS = {
    "p": ("p", "labial stop"),
    "b": ("b", "labial stop voiced"),
    "t": ("t", "alveolar stop"),
    "d": ("d", "alveolar stop voiced"),
    "k": ("k", "velar stop"),
    "g": ("ɡ", "velar stop voiced"),
    "f": ("f", "labial dental fricative"),
    "v": ("v", "labial dental fricative voiced"),
    "T": ("θ", "dental fricative"),  # bath
    "D": ("ð", "dental fricative voiced"),  # the
    "s": ("s", "alveolar fricative"),
    "z": ("z", "alveolar fricative voiced"),
    "S": ("ʃ", "palatal fricative"),  # wish
    "Z": ("ʒ", "palatal fricative voiced"),  # vision
    "h": ("h", "glottal fricative"),
    "C": ("tʃ", "palatal stop fricative"),  # chart
    "J": ("dʒ", "palatal stop fricative voiced"),  # jam
    "!": ("ts", "alveolar stop fricative"),  # pizza
    "X": ("ks", "velar alveolar stop fricative"),  # annex
    "#": ("ɡz", "velar alveolar stop fricative voiced"),  # exist
    "K": ("kʃ", "velar palatal stop fricative"),  # anxious
    "Q": ("kw", "velar labial stop glide"),  # quilt
    "m": ("m", "labial nasal voiced"),
    "n": ("n", "alveolar nasal voiced"),
    "G": ("ŋ", "velar nasal voiced"),  # long
    "l": ("l", "alveolar liquid voiced"),
    "r": ("ɹ", "palatal liquid voiced"),
    "w": ("w", "labial velar glide voiced"),
    "*": ("ʍ", "labial velar glide"),  # what
    "y": ("j", "palatal glide voiced"),  # yes
}
OTHERS = {
    "M": ("əm", "labial nasal voiced syllabic"),  # chasm
    "N": ("ən", "alveolar nasal voiced syllabic"),  # basin
    "L": ("əl", "alveolar liquid voiced syllabic"),  # able
    "R": ("ɚ", "palatal liquid voiced syllabic"),  # after
    "-": ("", "silent"),  # A letter with no sound of its own.
    " ": (" ", "pause"),
    ",": (",", "pause high"),  # The voice rises,
    ".": (".", "pause low"),  # or falls.
}
SOUNDS = (
    {symbol: (written, f"{features} voiced syllabic") for symbol, (written, features) in VOWELS.items()}
    | CONSONANTS
    | OTHERS
)
PHONEMES = "".join(SOUNDS)
# The targets of a unit that is off, of a sound's unit that is on, and of a stress's.
LEVELS = {"features": (0.1, 0.9, 0.9), "phonemes": (0.0, 0.85, 0.15)}


@dataclass(frozen=True)
class Phonemes(Coded):
    """A letter's outputs: first its sound, then a unit for each of the five `STRESSES`.

    The sound's `code` is "features", the lecture's 21 sigmoid units, or "phonemes", a unit for each phoneme.
    There a letter's targets sum to 1, so that one softmax learns both its phoneme and its stress.
    """

    kind: ClassVar[str] = "phonemes"
    code: str = "features"

    def __post_init__(self) -> None:
        check_choice("code", self.code, LEVELS)

    @property
    def outputs(self) -> int:
        return self._sounds.shape[1] + len(STRESSES)

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        return {"phoneme": tuple(PHONEMES), "stress": tuple(STRESSES)}

    def encode(self, phonemes: str, stresses: str) -> Tensor:
        """A symbol and a mark for each row -> targets: (rows, outputs)."""
        off, _, on = LEVELS[self.code]
        marks = torch.where(torch.eye(len(STRESSES) + 1, len(STRESSES), dtype=torch.bool), on, off)
        sound, stress = places(phonemes, PHONEMES), places(stresses, STRESSES + NO_STRESS)
        return torch.cat([self._sounds[sound], marks[stress]], 1)

    def nearest(self, outputs: Tensor) -> Tensor:
        """The phoneme whose targets make the smallest angle with the outputs, and the strongest stress unit."""
        sound, stress = outputs.tensor_split([-len(STRESSES)], -1)
        cosines = sound @ functional.normalize(self._sounds.to(sound)).T  # Times the outputs' length.
        return torch.stack([cosines.argmax(-1), stress.argmax(-1)], -1)

    @cached_property
    def _sounds(self) -> Tensor:
        """Each phoneme's targets: (phonemes, outputs less the stresses)."""
        off, on, _ = LEVELS[self.code]
        if self.code == "phonemes":
            return torch.where(torch.eye(len(PHONEMES), dtype=torch.bool), on, off)
        bits = [[name in features.split() for name in FEATURES] for _, features in SOUNDS.values()]
        return torch.where(torch.tensor(bits), on, off)


def places(text: str, alphabet: str) -> Tensor:
    """Where each character of `text` stands in `alphabet`, which must hold them all: (characters,)."""
    table = np.zeros(128, np.int64)
    table[list(alphabet.encode())] = range(len(alphabet))
    return torch.from_numpy(table[np.frombuffer(text.encode(), np.uint8)])


def ipa(phonemes: str, stresses: str) -> str:
    """In the International Phonetic Alphabet, with each stress mark just before its vowel."""
    return "".join(
        {"1": "ˈ", "2": "ˌ"}.get(stress, "") * ("syllabic" in SOUNDS[symbol][1]) + SOUNDS[symbol][0]
        for symbol, stress in zip(phonemes, stresses, strict=True)
    )
