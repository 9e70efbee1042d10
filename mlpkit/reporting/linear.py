"""A linear model, to show how much a network's hidden units are worth."""

from dataclasses import dataclass

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from mlpkit.data.task import Task
from mlpkit.networks import MLP
from mlpkit.predictor import Part
from mlpkit.reporting.answers import targets_of

PENALTIES = (100.0, 10.0, 1.0, 0.1, 0.01)  # Times half the squared weights, beside the summed loss.
STEPS = 30  # For each penalty, from the weights of the one before.
CELLS = 6_000_000  # Read in a step, unless `FEWEST_ROWS` hold more.
FEWEST_ROWS, MOST_ROWS = 500, 20_000
MAX_WEIGHTS = 200_000


@dataclass(frozen=True)
class Linear:
    part: Part
    rows: int  # That it was fitted to,
    of: int  # and that it could have been.


def linear_model(task: Task) -> Linear | None:
    """Logistic or ridge regression on the encoded inputs, with the penalty that the validation rows like.

    Where there are test rows to score it on, it is then fitted to the validation rows too. None for a task
    that would take too many weights.
    """
    width = task.width
    if task.inputs * width > MAX_WEIGHTS:
        return None
    cells = task.inputs * (1 + width / 16) + 30 * width
    limit, generator = int(np.clip(CELLS / cells, FEWEST_ROWS, MOST_ROWS)), np.random.default_rng(0)
    # Inputs that share a large mean, as pixels do, would slow the steps down.
    centre = task.x[task.train[:: 1 + len(task.train) // limit]].mean(0)

    def examples(rows: Tensor) -> tuple[np.ndarray, np.ndarray]:
        rows = rows[generator.choice(len(rows), min(len(rows), limit), replace=False)]
        x = torch.cat([task.x[rows] - centre, torch.ones(len(rows), 1)], 1)
        return x.numpy(), targets_of(task, rows).T.contiguous().numpy()

    # Threads cost more than they give on arrays of this size.
    with threadpool_limits(1, "blas"):
        rows, checked = task.train, examples(task.validation)
        seen, weights = examples(rows), np.zeros((width, task.inputs + 1))
        least, chosen = np.inf, PENALTIES[0]
        for penalty in PENALTIES if len(task.validation) else [1.0]:
            tried = _fit(weights, *seen, penalty, task.classification)
            if (loss := _loss(tried, *checked, task.classification)[0]) >= least:
                break
            least, chosen, weights = loss, penalty, tried
        if len(task.test):
            rows = torch.cat([task.train, task.validation])
            seen = examples(rows) if len(task.train) < limit else seen
        weights = _fit(weights, *seen, chosen, task.classification)

    output = "linear" if not task.classification else "sigmoid" if width == 2 else "softmax"
    final = torch.from_numpy(weights[1:] - weights[:1] if output == "sigmoid" else weights).float()
    network = MLP([task.inputs, task.outputs], output=output)
    network.load_state_dict({"weights.0": final[:, :-1], "biases.0": final[:, -1] - final[:, :-1] @ centre})
    return Linear(Part(task.encoding, network.eval()), len(seen[0]), len(rows))


def _fit(start: np.ndarray, x: np.ndarray, y: np.ndarray, penalty: float, classes: bool) -> np.ndarray:
    from scipy.optimize import minimize

    penalties = np.append(np.full(x.shape[1] - 1, penalty), 0)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(start.shape)
        loss, errors = _loss(weights, x, y, classes)
        pull = penalties * weights
        return (loss + (pull * weights).sum() / 2) / len(x), (errors @ x + pull).ravel() / len(x)

    options = {"maxiter": STEPS, "maxcor": 5, "ftol": 1e-6}
    return minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options).x.reshape(
        start.shape
    )


def _loss(weights: np.ndarray, x: np.ndarray, y: np.ndarray, classes: bool) -> tuple[float, np.ndarray]:
    """The summed loss, and its slope by each output: (outputs, rows), as `y` is."""
    outputs = weights.astype(np.float32) @ x.T
    if not classes:
        return float(np.square(outputs - y).sum(dtype=float)) / 2, outputs - y
    outputs -= outputs.max(0)
    # The floor keeps out numbers so small that the processor slows down on them.
    shares = np.exp(np.maximum(outputs, -30))
    totals = shares.sum(0)
    return float(np.log(totals).sum(dtype=float) - (outputs * y).sum(dtype=float)), shares / totals - y
