"""Alpaydin and Kaynak's 5,620 handwritten digits, tested on writers whom training never sees."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.digits import BITS, DIGITS
from mlpkit.data.downloads import data_root, locate
from mlpkit.data.splits import hold_out, shuffler
from mlpkit.data.task import Task

HEADER_LINES = 21
SIDE = 32


def optdigits(split_seed: int = 0) -> Task:
    """9×9 bits. 13 writers are the test set; a tenth of the other 30 writers' digits is for validation.

    The files do not say who wrote a digit, so validation shares its writers with training.
    """
    generator = shuffler(split_seed)
    root = data_root()
    x, y, seen, _ = _read(root)
    train, validation = hold_out(np.arange(seen), 1 / 10, generator, strata=y.numpy())
    task = Task.from_rows(x, y, train, validation, np.arange(seen, len(y)), BITS, DIGITS)
    return replace(task, ink=partial(_ink, root))


@cache
def _read(root: Path) -> tuple[Tensor, Tensor, int, np.ndarray]:
    """x, y, how many rows come before the test set, and the pictures."""
    folder = locate("optdigits", root)
    parts = [_parse(folder / f"optdigits-orig.{name}") for name in ("tra", "cv", "wdep", "windep")]
    table = np.concatenate(parts)
    pictures, y = table[:, :-1].reshape(-1, SIDE, SIDE), torch.tensor(table[:, -1], dtype=torch.int64)
    return BITS.encode(pictures), y, len(table) - len(parts[-1]), pictures


@cache
def _ink(root: Path) -> Tensor:
    return BITS.ink(_read(root)[-1])


def _parse(path: Path) -> np.ndarray:
    """A row a digit: its 32×32 bits, then its label."""
    body = path.read_bytes().split(b"\n", HEADER_LINES)[-1]
    return (np.frombuffer(b"".join(body.split()), np.uint8) - ord("0")).reshape(-1, SIDE * SIDE + 1)
