"""Mean test accuracy of the default recipes, or with `--best` the best ones, over many seeds, through `mlpkit train`.

The digits get a new split for each seed; the other tasks have fixed test rows. To choose a recipe, pass
`--part val`, which shows no test score, and any overrides to try.
"""

import argparse
import contextlib
import csv
import io
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, stdev

from benchmarks.report import print_header, print_row, print_setting
from mlpkit import cli

SEEDS = 20
TARGETS = {
    "faces": {"mlp": 0.91, "rbf": 0.93},
    "digits": {"mlp": 0.94, "rbf": 0.94},
    "optdigits": {"mlp": 0.94, "rbf": 0.935},
    "vowels": {"mlp": 0.765, "rbf": 0.75},
}
BEST = {  # The task, what `mlpkit train` is given, and the target.
    "faces_best, the lists": ("faces", ["experiment=faces_best"], 0.97),
    "faces_best, new people": ("faces", ["experiment=faces_best", "task.split=people"], 0.83),
    "optdigits_best": ("optdigits", ["experiment=optdigits_best"], 0.97),
}


def accuracies(
    task: str, model: str, seeds: int = SEEDS, part: str = "test", overrides: Sequence[str] = ()
) -> list[float]:
    """One for each seed. A trial that diverged scores 0."""
    words = ["train", "-m", f"task={task}", f"model={model}", f"seed=range({seeds})", "tensorboard=none"]
    if task == "digits":
        words.append("task.split_seed=${seed}")
    with tempfile.TemporaryDirectory() as out:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            status = cli.main([*words, *overrides, f"out='{out}'"])
        if status:
            sys.exit(f"mlpkit {' '.join([*words, *overrides])} failed:\n{errors.getvalue()}")
        with (Path(out) / "results.csv").open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
    return [float(row[f"{part}_accuracy"]) if row["status"] == "ok" else 0.0 for row in rows]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", help="for every run, such as optim=adam or device=cuda")
    parser.add_argument("--tasks", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--models", nargs="+", choices=("mlp", "rbf"), default=("mlp", "rbf"))
    parser.add_argument("--best", action="store_true", help="the recipes with warps and ensembles")
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--part", choices=("test", "val"), default="test")
    options = parser.parse_args(argv)
    print_setting("cpu", ("torch", "numba", "scikit-learn"))
    print(f"Percent of {options.part} rows right, over {options.seeds} seeds.\n")
    print_header(["Task", "Recipe", "Mean", "Standard deviation", "Worst", "Test target", "Seconds"])
    for task in options.tasks:
        recipes = (
            [(name, "mlp", words, target) for name, (own, words, target) in BEST.items() if own == task]
            if options.best
            else [(model, model, [], TARGETS[task][model]) for model in options.models]
        )
        for name, model, words, target in recipes:
            started = time.perf_counter()
            found = accuracies(task, model, options.seeds, options.part, [*words, *options.overrides])
            figures = mean(found), stdev(found) if found[1:] else 0, min(found), target
            print_row(
                [task, name, *(f"{100 * f:.1f}" for f in figures), f"{time.perf_counter() - started:.1f}"]
            )


if __name__ == "__main__":
    main()
