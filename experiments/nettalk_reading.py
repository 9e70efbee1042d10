"""How NETtalk's networks are trained and heard, in every part of the experiment."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlpkit import MLP, fit
from mlpkit.data.phonemes import Phonemes
from mlpkit.reproduce import Lesson

ONLINE: Any = {"optimizer": "sgd", "batch_size": 1, "lr": 0.8, "momentum": 0.3}
CODE = Phonemes()


@torch.no_grad()
def heard(networks: Sequence[MLP], x: Tensor) -> np.ndarray:
    """The numbers of each answer's phoneme and stress: (networks, rows, 2)."""
    return np.stack([CODE.nearest(network(x)) for network in networks])


def right(networks: Sequence[MLP], x: Tensor, y: Tensor) -> np.ndarray:
    """Whether each answer's phoneme and stress are right: (networks, rows, 2)."""
    return np.equal(heard(networks, x), CODE.nearest(y).numpy())


def amounts(lesson: Lesson) -> np.ndarray:
    """The numbers of examples after which `stream` is scored. Much happens within the first epoch."""
    return np.geomspace(25, 102_400, lesson.sized(25, 5)).round().astype(int)


def stream(
    networks: Sequence[MLP], x: Tensor, y: Tensor, order: np.ndarray, counts: np.ndarray
) -> Iterator[Any]:
    """The networks after each of `counts` examples, shown in `order` round and round, at a constant rate."""
    state = None
    for stretch, (start, end) in enumerate(pairwise([0, *counts]), 1):
        rows = order[np.arange(start, end) % len(order)]
        result = fit(networks, x, y, rows=rows, shuffle=False, epochs=stretch, state=state, **ONLINE)
        state = result.state
        yield result.networks


def first_reaching(level: float, curves: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """curves: (seeds, counts) -> the first count at `level` or above: (seeds,). Infinity if there is none."""
    return np.where(curves >= level, counts, np.inf).min(1)
