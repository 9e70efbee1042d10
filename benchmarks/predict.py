"""Answers for one row and for a million, in Python and as a whole process, beside scikit-learn with pandas.

Both standardise 8 numbers, one-hot encode 2 categories, and run 100 ReLU units in float32. In Python they take a
DataFrame and give labels. As a process they load the model, read CSV, and write labels and probabilities as CSV.
mlpkit's default model for a table is an ensemble. It is timed too, beside the same single network of the peer.
"""

import argparse
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from operator import methodcaller
from pathlib import Path

import joblib
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import mlpkit
from benchmarks.meters import TRAIN, Cost, call_cost, python
from benchmarks.reading import TARGET, made_up, write
from benchmarks.report import print_duels, print_lead, print_setting

MODELS = {"network": ["ensemble=false", "model.hidden=100", "model.activation=relu"], "ensemble": []}


def stock_model(table: pd.DataFrame) -> Pipeline:
    categories = (
        OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype="float32"),
        ["colour", "region"],
    )
    model = make_pipeline(
        make_column_transformer(categories, remainder=StandardScaler()),
        FunctionTransformer(methodcaller("astype", "float32")),
        MLPClassifier(max_iter=5, random_state=0),
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(table.drop(columns=TARGET), table[TARGET])


def duels(rows: int, models: Sequence[str], folder: Path) -> Iterator[tuple[str, Cost, Cost]]:
    table, out = made_up(2000), folder / "answers.csv"
    task = ["task=table", f"task.path='{write(table, folder / 'train.csv')}'", f"task.target={TARGET}"]
    for name in models:
        python(*TRAIN, *task, *MODELS[name], "report=false", "tensorboard=none", f"out='{folder / name}'")
    joblib.dump(stock := stock_model(table), folder / "stock.joblib")

    def whole(*words: object) -> Cost:
        cost = python("-m", *map(str, words))
        assert len(pd.read_csv(out, engine="pyarrow")) == count, f"{words[0]} did not answer for every row."
        out.unlink()
        return cost

    for count in (1, rows):
        new = made_up(count, seed=1).drop(columns=TARGET)
        path, repeats = write(new, folder / "new.csv"), 50 if count == 1 else 2
        theirs = call_cost(partial(stock.predict, new), repeats)
        for name in models:
            ours = call_cost(partial(mlpkit.load(folder / name).predict, new), repeats)
            yield f"{name}, {count:,}, in Python", ours, theirs
        theirs = whole("benchmarks.stock_predict", folder / "stock.joblib", path, out)
        for name in models:
            yield (
                f"{name}, {count:,}, whole process",
                whole("mlpkit", "predict", folder / name, path, "--out", out),
                theirs,
            )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args(argv)
    print_setting("cpu", ("torch", "scikit-learn", "pandas", "pyarrow"))
    with tempfile.TemporaryDirectory() as folder:
        leads = print_duels("scikit-learn", duels(options.rows, options.models, Path(folder)))
    if equal := {job: lead for job, lead in leads.items() if job.startswith("network")}:
        print_lead("`predict` with the same network", equal)


if __name__ == "__main__":
    main()
