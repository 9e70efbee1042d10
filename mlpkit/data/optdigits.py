"""Alpaydin and Kaynak's 5,620 handwritten digits, tested on writers whom training never sees."""

from functools import cache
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
    x, y, seen = _read(data_root())
    train, validation = hold_out(np.arange(seen), 1 / 10, generator, strata=y.numpy())
    return Task.from_rows(x, y, train, validation, np.arange(seen, len(y)), BITS, DIGITS)


@cache
def _read(root: Path) -> tuple[Tensor, Tensor, int]:
    """x, y, and how many rows come before the test set."""
    folder = locate("optdigits", root)
    parts = [_parse(folder / f"optdigits-orig.{name}") for name in ("tra", "cv", "wdep", "windep")]
    table = np.concatenate(parts)
    x = BITS.encode(table[:, :-1].reshape(-1, SIDE, SIDE))
    return x, torch.tensor(table[:, -1], dtype=torch.int64), len(table) - len(parts[-1])


def _parse(path: Path) -> np.ndarray:
    """A row a digit: its 32×32 bits, then its label."""
    body = path.read_bytes().split(b"\n", HEADER_LINES)[-1]
    return (np.frombuffer(b"".join(body.split()), np.uint8) - ord("0")).reshape(-1, SIDE * SIDE + 1)
