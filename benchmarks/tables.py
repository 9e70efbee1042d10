"""`mlpkit train task=table` with its defaults, beside scikit-learn's models with theirs, on eight tables.

    MLPKIT_DATA=FOLDER python -m benchmarks.tables [--tables NAME...] [--shuffles 0 1 2] [--record FILE]

A score is the mean over 5 folds × 3 shuffles of accuracy or R². mlpkit gets each fold as a CSV file, and its
saved model answers for the held-out file. The peers get the same columns, filled in, standardised and one-hot
encoded, and standardised targets.
"""

import argparse
import contextlib
import io
import json
import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import arff
from sklearn import ensemble, neural_network
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import mlpkit
from benchmarks.report import print_header, print_row, print_setting
from mlpkit.sweeps.config.plain import propose
from mlpkit.sweeps.driver import conduct

FOLDS = 5
# File -> its targets, whether they are classes, and the columns that carry no signal.
TABLES = {
    "iris.arff": (["class"], True, []),
    "credit-g.arff": (["class"], True, []),
    "titanic.csv": (["Survived"], True, ["PassengerId", "Name", "Ticket", "Cabin"]),
    "breast-cancer-wisconsin.data": (["c10"], True, ["c0"]),
    "cpu.arff": (["class"], False, []),
    "winequality-red.csv": (["quality"], False, []),
    "auto-mpg.data": (["c0"], False, ["c8"]),
    "ENB2012_data.xlsx": (["Y1", "Y2"], False, []),
}
PEERS = {
    "MLP": (neural_network.MLPClassifier, neural_network.MLPRegressor),
    "boosting": (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor),
    "histogram boosting": (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor),
    "forest": (ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
}
CONTENDERS = ("mlpkit", *PEERS)
MLP_EPOCHS = 1000  # Its default of 200 stops it short on the small tables.


def read(path: Path) -> pd.DataFrame:
    """Without mlpkit's reader, so that a fault there cannot reach the peers."""
    if path.suffix == ".arff":
        return pd.DataFrame(arff.loadarff(path)[0]).map(lambda v: v.decode() if isinstance(v, bytes) else v)
    if path.suffix == ".xlsx":
        return pd.read_excel(path, engine="calamine").dropna(how="all").dropna(how="all", axis=1)
    if path.suffix == ".data":
        separator = r"\s+" if path.stem == "auto-mpg" else ","
        return pd.read_csv(path, sep=separator, header=None, na_values="?").add_prefix("c")
    return pd.read_csv(path, sep=None, engine="python")


def ours(train: pd.DataFrame, test: pd.DataFrame, targets: list[str], classes: bool, seed: int) -> np.ndarray:
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(io.StringIO()):
        folder = Path(name)
        train.to_csv(folder / "train.csv", index=False)
        test.drop(columns=targets).to_csv(folder / "test.csv", index=False)
        keys = {
            "task": "table",
            "task.path": str(folder / "train.csv"),
            "task.target": targets,
            "task.regression": not classes,
            "task.test": 0,
            "seed": seed,
            "tensorboard": "none",
            "report": False,
        }
        with contextlib.redirect_stderr(io.StringIO()):
            conduct(propose({key: [value] for key, value in keys.items()}), folder / "run")
        return mlpkit.load(folder / "run").predict(folder / "test.csv")


def theirs(
    peer: str, x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame, classes: bool, seed: int
) -> np.ndarray:
    model = PEERS[peer][not classes](random_state=seed, **({"max_iter": MLP_EPOCHS} if peer == "MLP" else {}))
    if "boosting" in peer and y.ndim > 1:
        model = MultiOutputRegressor(model)
    if not classes:
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    labels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encode = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (labels, make_column_selector(dtype_exclude="number")),
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return make_pipeline(encode, model).fit(x, y).predict(test)


def measure(path: Path, shuffle: int, contenders: list[str]) -> dict[str, tuple[float, float]]:
    """Each contender's mean score and seconds over the folds."""
    (targets, classes, useless), frame = TABLES[path.name], read(path)
    frame = frame.drop(columns=useless)
    x, y = frame.drop(columns=targets), frame[targets].to_numpy().squeeze()
    score, found = accuracy_score if classes else r2_score, {name: [] for name in contenders}
    for train, test in (StratifiedKFold if classes else KFold)(
        FOLDS, shuffle=True, random_state=shuffle
    ).split(x, y):
        for name, own in found.items():
            started = time.perf_counter()
            if name == "mlpkit":
                answers = ours(frame.iloc[train], frame.iloc[test], targets, classes, shuffle)
            else:
                answers = theirs(name, x.iloc[train], y[train], x.iloc[test], classes, shuffle)
            own.append((score(y[test], answers), time.perf_counter() - started))
    return {name: tuple(np.mean(own, axis=0)) for name, own in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES), metavar="NAME")
    parser.add_argument("--shuffles", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--record", type=Path, help="keep each figure in this file, and measure only what it lacks"
    )
    args = parser.parse_args()
    if not (folder := Path(os.environ.get("MLPKIT_DATA", ""), "tables")).is_dir():
        parser.error(f"MLPKIT_DATA must name a folder with these files in tables/: {', '.join(TABLES)}")
    record = json.loads(args.record.read_text()) if args.record and args.record.exists() else {}
    print_setting("cpu", ["torch", "scikit-learn"])
    print_header(["Table", *CONTENDERS])
    tables = []
    for name in args.tables:
        for shuffle in args.shuffles:
            known = record.setdefault(f"{name} {shuffle}", {})
            known |= measure(folder / name, shuffle, [one for one in CONTENDERS if one not in known])
            if args.record:
                args.record.write_text(json.dumps(record))
        tables.append([[record[f"{name} {shuffle}"][one] for one in CONTENDERS] for shuffle in args.shuffles])
        show(f"{Path(name).stem} ({'accuracy' if TABLES[name][1] else 'R²'})", np.mean(tables[-1], 0)[:, 0])
    means = np.mean(tables, axis=0)  # (shuffles, contenders, score or seconds)
    for shuffle, own in zip(args.shuffles, means, strict=True):
        show(f"Mean of shuffle {shuffle}", own[:, 0])
    show("**Mean**", means.mean(0)[:, 0])
    show("Seconds a fold", means.mean(0)[:, 1])


def show(title: str, figures: np.ndarray) -> None:
    print_row([title, *(f"{figure:.3f}" for figure in figures)])


if __name__ == "__main__":
    main()
