"""`fit` of mlpkit's estimators beside scikit-learn's: `python -m benchmarks.estimators`.

Both get the same float64 arrays, network, batch size, epochs and starting weights, and neither stops early.
scikit-learn is timed with one BLAS thread and with all, and the faster counts. Each time is the best of
several fits in a warm process.
"""

import argparse
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

from sklearn import neural_network
from sklearn.datasets import make_classification, make_regression
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from benchmarks.meters import Cost, call_cost
from benchmarks.report import print_duels, print_lead, print_setting
from mlpkit import estimators

# Rows, inputs, classes (0 for regression), hidden units, batch size, epochs.
CASES = [
    (150, 4, 3, (100,), "auto", 200),
    (600, 30, 2, (100,), "auto", 200),
    (1800, 64, 10, (100,), "auto", 50),
    (20_000, 8, 0, (100,), "auto", 15),
    (200_000, 20, 2, (100,), "auto", 2),
    (5000, 784, 10, (100,), "auto", 3),
    (5000, 50, 5, (256, 128), "auto", 4),
    (2000, 20, 3, (64, 32), 32, 20),
    (1000, 20, 0, (30,), 1, 3),
]
BATCHES = [(32, 20), (200, 64), (200, 784)]  # Rows and inputs.


def compare(case: tuple[Any, ...], repeats: int) -> tuple[str, Cost, Cost]:
    rows, inputs, classes, hidden, batch, epochs = case
    if classes:
        x, y = make_classification(
            rows, inputs, n_informative=min(inputs, 10), n_redundant=0, n_classes=classes, random_state=0
        )
    else:
        x, y = make_regression(rows, inputs, noise=30, random_state=0)
        y /= y.std()
    options = {"batch_size": batch, "max_iter": epochs, "n_iter_no_change": epochs, "random_state": 0}
    name = "MLPClassifier" if classes else "MLPRegressor"
    ours, theirs = (
        getattr(home, name)(hidden_layer_sizes=hidden, **options) for home in (estimators, neural_network)
    )
    ours.set_params(device="cpu").fit(x, y)
    own = call_cost(lambda: ours.fit(x, y), repeats)
    with threadpool_limits(1, "blas"):
        peer = call_cost(lambda: theirs.fit(x, y), repeats)
    peer = min(peer, call_cost(lambda: theirs.fit(x, y), repeats))
    shape = "-".join(map(str, (inputs, *hidden, ours.n_outputs_)))
    losses = f"last losses {ours.loss_:.3f} and {theirs.loss_:.3f}"
    return f"{rows:,} rows, {shape}, batch {batch}, {epochs} epochs; {losses}", own, peer


def compare_batch(rows: int, inputs: int, repeats: int) -> tuple[str, Cost, Cost]:
    """One call of `partial_fit` on one batch."""
    x, y = make_classification(rows, inputs, random_state=0)
    ours, theirs = (
        home.MLPClassifier(random_state=0).partial_fit(x, y, classes=[0, 1])
        for home in (estimators, neural_network)
    )
    own, peer = (call_cost(partial(model.partial_fit, x, y), 20 * repeats) for model in (ours, theirs))
    return f"partial_fit on {rows} rows, {inputs}-100-1", own, peer


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args(argv).repeats
    print_setting("cpu", ["mlpkit", "scikit-learn", "numpy", "numba"])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        leads = print_duels("scikit-learn", (compare(case, repeats) for case in CASES))
    print_lead("the estimators", leads)
    print_lead(
        "`partial_fit`", print_duels("scikit-learn", (compare_batch(*case, repeats) for case in BATCHES))
    )


if __name__ == "__main__":
    main()
