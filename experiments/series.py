"""A window that slides along a series turns its future into a regression."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.linear_model import RidgeCV

from mlpkit import Predictor, load
from mlpkit.data.downloads import data_root, locate
from mlpkit.data.series import series
from mlpkit.reporting.model import model_figures
from mlpkit.reproduce import Between, Lesson, at_least, below, exactly
from mlpkit.sweeps.config.plain import propose
from mlpkit.sweeps.driver import conduct

FILES = {
    "Airline passengers": "airline-passengers.csv",
    "Melbourne's lowest temperatures": "daily-min-temperatures.csv",
    "Sunspots": "monthly-sunspots.csv",
}
LAGS = 24
SLIDE = "Week 03, Time Series Prediction"


def run(lesson: Lesson, window: Annotated[int, Between(12, 48)] = 24) -> None:
    seeds, names = range(lesson.sized(10, 1)), list(FILES)[: lesson.sized(3, 1)]
    lesson.say(
        f"Each example is {window} values in a row, and its target is the next. These are the defaults of "
        "mlpkit train task=series: ridge regression makes a first guess from the window and the calendar, and a "
        "blend of small MLPs learns what that leaves. The last fifth of each series is the test, a step at a time."
    )
    table, to_last, to_ridge = [], [], []
    for name in names:
        path = locate("series", data_root()) / FILES[name]
        task, (errors, model) = series(path, window=window), _trained(path, window, seeds)
        assert task.values is not None and task.offset is not None and task.baseline
        test = task.test.numpy()
        guesses = (task.baseline.values[test, 0], _ridge(path, len(test)), task.offset[test, 0])
        last, ridge, first = (np.sqrt(np.mean((own - task.values[test, 0]) ** 2)) for own in guesses)
        to_last.append(errors.mean() / last)
        to_ridge.append(errors.mean() / ridge)
        scores = [f"{error:.4g}" for error in (last, ridge, first)]
        table.append([name, *scores, f"{errors.mean():.4g} ± {errors.std():.2g}"])
        figure = model_figures(model, task)["forecast"]
        lesson.figure(path.stem, figure, f"{name}: the seed with the least validation error.")
    header = ["Series", "The last value", f"Ridge on {LAGS} lags", "The first guess", "With the networks"]
    lesson.table(f"Test RMSE; for the networks, mean and deviation of {len(seeds)} seeds", header, table)

    claim = "Mean test RMSE over that of the last value, for each series"
    lesson.claim(SLIDE, claim, "an MLP predicts a series", to_last, below(1, ".3f"), always=True)
    claim = f"Series of the three on which the mean test RMSE is no worse than that of ridge on {LAGS} lags"
    lesson.claim(SLIDE, claim, "an MLP predicts a series", sum(own <= 1 for own in to_ridge), at_least(2))
    end = len(task.x) + window  # The slide's T.
    lesson.claim(
        SLIDE,
        f"Values in the slide's last training window, X(T-1-d) to X(T-1), for d = {window}",
        "every window has d values",
        len(range(end - 1 - window, end)),
        exactly(window),
        slip="It is off by one, as is the test window. They are X(T-d) to X(T-1), and X(T-d+1) to X(T).",
    )


def _trained(path: Path, window: int, seeds: range) -> tuple[np.ndarray, Predictor]:
    """Each seed's test RMSE, and the chosen model."""
    keys = {
        "task": "series",
        "task.path": str(path),
        "task.window": window,
        "tensorboard": "none",
        "report": False,
    }
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        outcome = conduct(
            propose({key: [value] for key, value in keys.items()} | {"seed": seeds}), Path(folder)
        )
        return np.array([row["test_rmse"] for row in outcome.rows]), load(folder)


def _ridge(path: Path, tested: int) -> np.ndarray:
    """A rival's answers for the last `tested` values. It learns from all before, and picks its own penalty."""
    windows = sliding_window_view(np.loadtxt(path, delimiter=",", skiprows=1, usecols=1), LAGS + 1)
    x, y = windows[:, :-1] / windows[:-tested].std(), windows[:, -1]
    return RidgeCV(np.logspace(-4, 4, 17)).fit(x[:-tested], y[:-tested]).predict(x[-tested:])
