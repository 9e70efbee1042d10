"""scikit-learn's 1,797 handwritten digits, which need no download."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.decoding import Classes
from mlpkit.data.pixels import Bits
from mlpkit.data.splits import hold_out, shuffler
from mlpkit.data.task import Task

BITS = Bits(9, 9)
DIGITS = Classes(tuple(range(10)))


def digits(split_seed: int = 0) -> Task:
    """9×9 bits. A fifth of each class is for the test, and an eighth of the rest for validation."""
    generator = shuffler(split_seed)
    x, y = _read()
    seen, test = hold_out(np.arange(len(y)), 1 / 5, generator, strata=y.numpy())
    train, validation = hold_out(seen, 1 / 8, generator, strata=y.numpy())
    return replace(Task.from_rows(x, y, train, validation, test, BITS, DIGITS), ink=_ink)


@cache
def _read() -> tuple[Tensor, Tensor]:
    from sklearn.datasets import load_digits

    bundle = load_digits()
    return BITS.encode(bundle.images), torch.tensor(bundle.target, dtype=torch.int64)


@cache
def _ink() -> Tensor:
    from sklearn.datasets import load_digits

    return BITS.ink(load_digits().images)
