"""Weigh several models by their answers on rows that they did not train on."""

import numpy as np

from mlpkit.data.folds import deal

ROUNDS = 24
CHECKS = 5  # Parts into which the rows are cut to score a blend.


def blend(answers: np.ndarray, targets: np.ndarray, say: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The models' weights: (models,), and a blend of their answers that is fair to score: (rows, outputs).

    answers: (models, rows, outputs), probabilities or values. targets: (rows, outputs). say: (rows,).
    Weights flatter the rows that they were fitted to, so each row is blended by weights fitted to others.
    """
    parts = [held for _, held in deal(np.arange(len(targets)), CHECKS, np.random.default_rng(0))]
    products = []
    for part in parts:
        errors = (answers[:, part] - targets[part]) * np.sqrt(say[part, None], dtype=np.float64)
        errors = errors.reshape(len(answers), -1)
        products.append(errors @ errors.T)
    total = np.sum(products, axis=0)
    blended = np.empty(targets.shape, np.float32)
    for part, own in zip(parts, products, strict=True):
        blended[part] = np.tensordot(_greedy(total - own), answers[:, part], 1)
    return _greedy(total), blended


def _greedy(products: np.ndarray) -> np.ndarray:
    """Caruana's selection: each round adds the model, used or not, that leaves the least squared error.

    products: (models, models), the inner products of their errors.
    """
    counts = np.zeros(len(products))
    for _ in range(ROUNDS):
        counts[np.argmin(2 * products @ counts + products.diagonal())] += 1
    return counts / ROUNDS
