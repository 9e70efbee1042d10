"""`mlpkit predict` with a model that reads letters."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

from mlpkit.data.letters import words
from mlpkit.data.phonemes import ipa
from mlpkit.errors import InputError
from mlpkit.predictor import Predictor
from mlpkit.reporting.predictions import Columns

WORDS = 2048  # In a batch.
SILENT = "-"
_FILE_NAME = re.compile(r"(?i).*\.(txt|text|md|csv|pdf|docx?|odt|rtf|html?)|[.~]*/\S*")


def pronounced(model: Predictor, inputs: Sequence[Path], encoding: str | None) -> Iterator[Columns]:
    """A row for each word. An input is a text file, or else the text itself."""
    spelled = words([_text(one, encoding) for one in inputs])
    if not spelled:
        raise InputError("There is no word to pronounce. Give some text, or a file of it.")
    said: dict[str, tuple[str, str]] = {}
    for start in range(0, len(spelled), WORDS):
        some = spelled[start : start + WORDS]
        if new := [word for word in dict.fromkeys(some) if word not in said]:
            phonemes, stresses = map("".join, model.predict(new).T.tolist())
            for word, (a, b) in zip(new, pairwise(accumulate(map(len, new), initial=0)), strict=True):
                said[word] = phonemes[a:b].replace(SILENT, ""), ipa(phonemes[a:b], stresses[a:b])
        yield {
            "prediction": [said[word][0] for word in some],
            "ipa": [said[word][1] for word in some],
            "word": some,
        }


def _text(given: Path, encoding: str | None) -> str:
    from mlpkit.data.tables.delimited import find_encoding, open_text

    if not os.path.isfile(given):  # noqa: PTH113  Path raises on a long name.
        if os.path.isdir(given) and _FILE_NAME.fullmatch(str(given)):  # noqa: PTH112
            raise InputError(f"{given} is a folder. Give a text file.")
        if _FILE_NAME.fullmatch(str(given)):
            raise InputError(f"There is no file {given}.")
        return str(given)
    try:
        with open_text(given, encoding or find_encoding(given)) as file:
            text = file.read()
    except OSError as error:
        raise InputError(f"Cannot read {given}: {error.strerror}.") from None
    except InputError:  # Its advice is for tables.
        text = "\0"
    if "\0" in text:
        raise InputError(f"{given} is not text that can be read. Save it as plain UTF-8, or give --encoding.")
    return text
