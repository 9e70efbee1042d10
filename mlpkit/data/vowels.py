"""Peterson and Barney's 1,520 utterances of ten vowels by 76 speakers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.decoding import Classes
from mlpkit.data.downloads import data_root, locate
from mlpkit.data.encoding import Numbers
from mlpkit.data.splits import hold_out, shuffler
from mlpkit.data.task import Task
from mlpkit.errors import InputError

FORMANTS = ("F0", "F1", "F2", "F3")


def vowels(formants: Sequence[int | str] | str = (1, 2), split_seed: int = 0) -> Task:
    """The standardised frequencies of `formants`: some of 0 (the pitch) to 3, or "all".

    The even-numbered speakers are the test set, and 6 of the other 38 are drawn for validation.
    """
    generator = shuffler(split_seed)
    x, y, speaker, hertz, encoding, classes = _read(data_root(), _names(formants))
    train, validation = hold_out(np.flatnonzero(speaker % 2 == 1), 6 / 38, generator, groups=speaker)
    task = Task.from_rows(x, y, train, validation, np.flatnonzero(speaker % 2 == 0), encoding, classes)
    return replace(task, groups=speaker, raw=hertz)


def _names(formants: Sequence[int | str] | str) -> tuple[str, ...]:
    if formants == "all":
        return FORMANTS
    given = [formants] if isinstance(formants, str) or not isinstance(formants, Sequence) else formants
    names = tuple("F" + str(formant).upper().removeprefix("F") for formant in given)
    if not names or len(set(names) & set(FORMANTS)) < len(names):
        raise InputError(
            f"formants must be all, or different numbers from 0 to 3 such as [1,2], got {formants}."
        )
    return names


@cache
def _read(
    root: Path, names: tuple[str, ...]
) -> tuple[Tensor, Tensor, np.ndarray, np.ndarray, Numbers, Classes]:
    table = np.loadtxt(locate("vowels", root) / "verified_pb.data", dtype=str)
    speaker = table[:, 1].astype(int)
    hertz = table[:, [4 + FORMANTS.index(name) for name in names]].astype(float)
    # A star marks an utterance that listeners disagreed on. Its label is still what the speaker meant.
    classes, y = Classes.learn(np.char.lstrip(table[:, 3], "*"))
    encoding = Numbers.learn(hertz, np.flatnonzero(speaker % 2 == 1), names)
    return encoding.encode(hertz), torch.from_numpy(y), speaker, hertz, encoding, classes
