"""What many trained networks answer, as arrays with a row a network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.task import Task
from mlpkit.networks.network import classify


@torch.no_grad()
def outputs(networks: Sequence[Any], x: Tensor) -> np.ndarray:
    """(networks, rows, outputs)."""
    return torch.stack([network(x) for network in networks]).numpy()


@torch.no_grad()
def answers(networks: Sequence[Any], x: Tensor) -> np.ndarray:
    """Class numbers: (networks, rows)."""
    return torch.stack([classify(network.logits(x), network.output) for network in networks]).numpy()


def accuracy(networks: Sequence[Any], task: Task, rows: Tensor) -> np.ndarray:
    """(networks,)."""
    return (answers(networks, task.x[rows]) == task.y[rows].numpy()).mean(1)


def spread(shares: np.ndarray) -> str:
    """The mean and standard deviation over seeds, in percent."""
    return f"{shares.mean():.1%} ± {100 * shares.std():.1f}"
