"""scikit-learn's `MLPRegressor`: the same recipe, but with linear outputs, the only kind it gives `sse`."""

import warnings
from collections.abc import Iterator

from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

from benchmarks.cells import MOMENTUM, RATE, Cell, Run


def forms(cell: Cell) -> Iterator[tuple[str, Run]]:
    warnings.filterwarnings("ignore", category=ConvergenceWarning)
    threadpool_limits(1)

    def run(epochs: int) -> None:
        MLPRegressor(
            hidden_layer_sizes=cell.sizes[1:-1],
            activation="logistic",
            solver="sgd",
            alpha=0,
            batch_size=cell.batch,
            learning_rate_init=RATE,
            momentum=MOMENTUM,
            nesterovs_momentum=False,
            max_iter=epochs,
            n_iter_no_change=epochs,
            random_state=0,
        ).fit(*cell.examples())

    yield "stock", run
