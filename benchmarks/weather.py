"""Tomorrow's weather: `mlpkit train` beside persistence, ridge regression and gradient boosting.

All see the same inputs and training years. Each peer is tuned on the validation year, for each output apart.
To choose a recipe, pass `--part val`, which shows no test score, and any overrides to try.
"""

import argparse
import contextlib
import csv
import io
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.report import print_header, print_row, print_setting
from mlpkit import cli
from mlpkit.data.decoding import Values
from mlpkit.data.task import Task
from mlpkit.data.weather import TARGETS, UNITS, weather

ALPHAS = 10 ** np.arange(-1, 5.1, 0.5)
BOOSTING = {"learning_rate": 0.05, "feature_fraction": 0.1, "min_data_in_leaf": 300, "force_col_wise": True}
TREES = [{"num_leaves": leaves, "extra_trees": extra} for leaves in (7, 31) for extra in (False, True)]
MOST_TREES, PATIENCE = 3000, 60


def rmse(task: Task, part: str, outputs: np.ndarray) -> np.ndarray:
    """outputs: (..., the part's rows, 4), standardised -> (..., 4), in the targets' units."""
    assert isinstance(task.decoding, Values) and task.values is not None
    forecasts = task.decoding.decode(torch.from_numpy(outputs))  # Within the same limits as mlpkit's.
    return np.sqrt(np.square(forecasts - task.values[_rows(task, part)]).mean(-2))


def persistence(task: Task, part: str, seeds: int) -> np.ndarray:
    """Like the other forecasters, it gives the RMSE for each of its seeds and outputs: (seeds, 4)."""
    assert task.baseline and task.values is not None
    return np.sqrt(np.square(task.baseline.values - task.values)[_rows(task, part)].mean(0))[None]


def ridge(task: Task, part: str, seeds: int) -> np.ndarray:
    from sklearn.linear_model import Ridge

    x, y = task.x.double().numpy(), task.y.double().numpy()
    # One fit serves every penalty, since each copy of the targets may have its own.
    model = Ridge(ALPHAS.repeat(len(TARGETS))).fit(x[task.train], np.tile(y[task.train], len(ALPHAS)))
    outputs = np.stack(np.split(model.predict(x), len(ALPHAS), 1))
    best = rmse(task, "val", outputs[:, task.validation]).argmin(0)
    return rmse(task, part, outputs[:, _rows(task, part)])[best, range(len(TARGETS))][None]


def boosting(task: Task, part: str, seeds: int) -> np.ndarray:
    """The first seed chooses the kind of tree; every seed stops early on the validation year."""
    import lightgbm

    x, y = task.x.numpy(), task.y.numpy()
    binning = {"max_bin": 63, "verbose": -1}
    train = lightgbm.Dataset(x[task.train], params=binning)
    validation = train.create_valid(x[task.validation], params=binning)

    def boosted(trees: dict[str, int], seed: int) -> lightgbm.Booster:
        stop = lightgbm.early_stopping(PATIENCE, verbose=False)
        options = BOOSTING | binning | trees | {"feature_fraction_seed": seed, "extra_seed": seed}
        return lightgbm.train(options, train, MOST_TREES, [validation], callbacks=[stop])

    outputs = np.empty((seeds, len(_rows(task, part)), len(TARGETS)))
    for target in range(len(TARGETS)):
        train.set_label(y[task.train, target])
        validation.set_label(y[task.validation, target])
        tried = [boosted(trees, 0) for trees in TREES]
        best = np.argmin([model.best_score["valid_0"]["l2"] for model in tried])
        for seed in range(seeds):
            model = boosted(TREES[best], seed) if seed else tried[best]
            outputs[seed, :, target] = model.predict(x[_rows(task, part)])
    return rmse(task, part, outputs)


def command_line(words: Sequence[str], task: Task, part: str, seeds: int) -> np.ndarray:
    words = ["train", "-m", *words, f"seed=range({seeds})", "tensorboard=none", "report=false"]
    with tempfile.TemporaryDirectory() as out:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            status = cli.main([*words, f"out='{out}'"])
        if status:
            sys.exit(f"mlpkit {' '.join(words)} failed:\n{errors.getvalue()}")
        with (Path(out) / "results.csv").open(encoding="utf-8", newline="") as file:
            return np.array(
                [[float(row[f"{part}_rmse_{t}"]) for t in TARGETS] for row in csv.DictReader(file)]
            )


def _rows(task: Task, part: str) -> np.ndarray:
    return (task.test if part == "test" else task.validation).numpy()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", help="for mlpkit's runs, such as device=cuda")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--part", choices=("test", "val"), default="test")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args(argv)
    forecasters: dict[str, Callable[[Task, str, int], np.ndarray]] = {}
    if not options.no_peers:
        forecasters |= {"Persistence": persistence, "Ridge": ridge, "Gradient boosting": boosting}
    for word in ("task=weather", "experiment=weather_best"):
        forecasters[f"`{word}`"] = partial(command_line, [word, *options.overrides])
    task = weather()
    print_setting("cpu", ("torch", "numba", "scikit-learn", "lightgbm"))
    print(f"RMSE on the {options.part} rows: mean ± standard deviation of {options.seeds} seeds.\n")
    print_header(["", *(f"{name}, {unit}" for name, unit in zip(TARGETS, UNITS, strict=True)), "CPU seconds"])
    for name, forecaster in forecasters.items():
        started = time.process_time()
        cells = [
            f"{errors.mean():.4f}" + (f" ± {errors.std(ddof=1):.4f}" if len(errors) > 1 else "")
            for errors in forecaster(task, options.part, options.seeds).T
        ]
        print_row([name, *cells, f"{time.process_time() - started:.1f}"])


if __name__ == "__main__":
    main()
