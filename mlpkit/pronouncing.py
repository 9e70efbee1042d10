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
_FILE_NAME = re.compile(r"(?i).*\.(txt|text|md|csv)|[.~]*/\S*")


def pronounced(model: Predictor, inputs: Sequence[Path], encoding: str | None) -> Iterator[Columns]:
    """A row for each word. An input is a text file, or else the text itself."""
    spelled = words([_text(one, encoding) for one in inputs])
    if not spelled:
        raise InputError("There is no word to pronounce. Give some text, or a file of it.")
    for start in range(0, len(spelled), WORDS):
        some = spelled[start : start + WORDS]
        distinct = list(dict.fromkeys(some))
        phonemes, stresses = map("".join, model.predict(distinct).T.tolist())
        ends = pairwise(accumulate(map(len, distinct), initial=0))
        said = {word: (phonemes[a:b], stresses[a:b]) for word, (a, b) in zip(distinct, ends, strict=True)}
        yield {
            "prediction": [said[word][0].replace(SILENT, "") for word in some],
            "ipa": [ipa(*said[word]) for word in some],
            "word": some,
        }


def _text(given: Path, encoding: str | None) -> str:
    if not os.path.isfile(given):  # noqa: PTH113  Path raises on a long name.
        if _FILE_NAME.fullmatch(str(given)):
            raise InputError(f"There is no file {given}.")
        return str(given)
    try:
        text = given.read_text(encoding or "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {given}: {error.strerror}.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{given} is not text in {encoding or 'UTF-8'}. Save it so, or give --encoding.")
    return text
