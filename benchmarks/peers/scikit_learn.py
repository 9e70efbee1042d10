"""scikit-learn's MLPs. They are spared a sigmoid on the outputs, and for two classes the second output."""

import warnings
from collections.abc import Iterator
from typing import Any

from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor
from threadpoolctl import threadpool_limits

from benchmarks.cells import MOMENTUM, Cell, Run, cores


def trainer(cell: Cell, shuffle: bool = True) -> Any:
    """A function from epochs to a fitted estimator."""
    x, targets = cell.examples()
    kind, y = (MLPClassifier, targets.argmax(1)) if cell.output == "softmax" else (MLPRegressor, targets)

    def run(epochs: int) -> Any:
        model = kind(
            hidden_layer_sizes=cell.sizes[1:-1],
            activation="logistic" if cell.hidden == "sigmoid" else cell.hidden,
            solver=cell.optimizer,
            alpha=0,
            batch_size=cell.batch,
            learning_rate_init=cell.rate,
            momentum=MOMENTUM,
            nesterovs_momentum=False,
            max_iter=epochs,
            n_iter_no_change=epochs,
            shuffle=shuffle and cell.steps > 1,
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.fit(x, y)

    return run


def forms(cell: Cell) -> Iterator[tuple[str, Run]]:
    if cell.hidden == "gaussian":
        return
    choice = cell.members == 1 and cell.batch > 1  # Several networks are credited with the other cores.
    for threads in {1, cores()} if choice else {1}:
        with threadpool_limits(threads):
            yield f"threads: {threads}" if choice else "", trainer(cell)
