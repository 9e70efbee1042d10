"""A transcription as sound. espeak-ng is given phonemes alone, so it cannot mend the network's mistakes."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mlpkit.data.phonemes import SOUNDS

PROGRAM = "espeak-ng"
# Its names for American English, where they differ from the dictionary's.
NAMES = {
    **{"i": "i:", "e": "eI", "@": "a", "x": "@", "^": "V", "a": "A:", "c": "O:", "o": "oU", "u": "u:"},
    **{
        "A": "aI",
        "W": "aU",
        "O": "OI",
        "Y": "j|u:",
        "+": "w|A:",
        "M": "@|m",
        "N": "@|n",
        "L": "@L",
        "R": "3:",
    },
    **{"C": "tS", "J": "dZ", "!": "t|s", "X": "k|s", "#": "g|z", "K": "k|S", "Q": "k|w"},
    **{"G": "N", "*": "w#", "y": "j"},
}
ACCENTS = {"1": "'", "2": ","}


class Mute(Exception):
    """Why there is no sound, for the page."""


def notation(said: Sequence[tuple[str, str]]) -> str:
    """Each word's phonemes and stresses -> espeak-ng's input. Bars keep neighbours from merging."""
    spoken = (
        "|".join(
            ACCENTS.get(stress, "") * ("syllabic" in SOUNDS[symbol][1]) + NAMES.get(symbol, symbol)
            for symbol, stress in zip(*word, strict=True)
            if symbol not in "- ,."
        )
        for word in said
    )
    return " ".join(f"[[{word}]]" for word in spoken if word)


def speak(said: Sequence[tuple[str, str]]) -> bytes:
    """A WAV file."""
    if not (program := shutil.which(PROGRAM)):
        raise Mute(f"{PROGRAM} is not installed. Install it and run this again to hear the sentence.")
    with tempfile.TemporaryDirectory() as folder:
        # Only in a file does it fill in the header's length, which a player needs.
        sound = Path(folder) / "said.wav"
        command = [program, "-v", "en-us", "-s", "140", "-w", str(sound), "--", f"{notation(said)} "]
        try:
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=60)
            return sound.read_bytes()
        except (OSError, subprocess.SubprocessError) as error:
            raise Mute(f"{PROGRAM} failed. Check that `{PROGRAM} -v en-us hello` works.") from error
