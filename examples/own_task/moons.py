"""A task from arrays. mlpkit splits and standardises them, and its model answers in the same labels."""

import numpy as np
from sklearn.datasets import make_moons

from mlpkit.data.task import Task


def moons(noise: float, split_seed: int) -> Task:
    x, side = make_moons(600, noise=noise, random_state=0)
    labels = np.array(["upper", "lower"])[side]
    return Task.from_arrays(x, labels, input_names=["across", "up"], split_seed=split_seed)
