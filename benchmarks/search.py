"""Search with successive halving on faces, beside the 1,024-trial grid, by validation loss.

Each search stays within a quarter of the grid's updates. Its chosen setting is then trained again on as many
seeds as the grid gives a setting, and so is the grid's best, on seeds that neither choice has seen. Those
trials only judge the choices, and count toward neither's updates.
"""

import argparse
import csv
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, stdev

from benchmarks.report import print_header, print_row, print_setting
from benchmarks.sweep import RATES, TRAIN, WIDTHS, python

WIDTH = "model.hidden=tag(log,int(interval(3,30)))"
SPACES = {
    "same": [WIDTH, "optim.lr=tag(log,interval(0.03,1))"],
    "momentum": [WIDTH, "optim.lr=tag(log,interval(0.03,1))", "optim.momentum=interval(0,0.9)"],
}
FRESH = 1000  # The first seed that judges.
HALVED = 0.26  # The share of a trial's epochs that halving spends, on average.


def sweep(out: Path, epochs: int, *overrides: str) -> tuple[dict[str, str], list[dict[str, str]], float]:
    """The best setting, every trial and the seconds of training. A finished `out` is not trained again."""
    fixed = ["task=faces", f"train.epochs={epochs}", "train.patience=null", "select=loss", "engine=fused"]
    if not (out / "run.json").exists():
        python(*TRAIN, "-m", *fixed, *overrides, "tensorboard=none", "report=false", f"out='{out}'")
    summary, rows = (
        list(csv.DictReader((out / name).read_text("utf-8").splitlines()))
        for name in ("summary.csv", "results.csv")
    )
    return summary[0], rows, json.loads((out / "run.json").read_text())["seconds"]["training"]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=64, help="for each of the grid's 16 settings")
    parser.add_argument("--repeats", type=int, default=8, help="seeds for each of a search's settings")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--searches", type=int, default=3, help="search seeds for each space")
    parser.add_argument("--spaces", nargs="+", choices=SPACES, default=list(SPACES))
    parser.add_argument("--out", type=Path, help="keep the runs here, and reuse them")
    options = parser.parse_args(argv)
    print_setting("cpu", ("torch", "numba", "optuna"))

    grid = [f"model.hidden={WIDTHS}", f"optim.lr={RATES}"]
    runs = {"grid": (grid, [f"seed=range({options.seeds})"])}
    budget = int(16 * options.seeds / 4 / HALVED / options.repeats) // 9 * 9 * options.repeats
    for name in options.spaces:
        for seed in range(options.searches):
            how = [f"hydra.sweeper.{key}" for key in (f"n_trials={budget}", "halving=true", f"seed={seed}")]
            runs[f"{name}-{seed}"] = (SPACES[name], [f"seed=range({options.repeats})", *how])

    print_header(["Run", "Trials", "Updates", "Seconds", "Chosen", "Own seeds", "Fresh seeds"])
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        for name, (space, how) in runs.items():
            best, rows, seconds = sweep(folder / name, options.epochs, *space, *how)
            share = sum(int(row["epochs"]) for row in rows) / (16 * options.seeds * options.epochs)
            keys = [override.partition("=")[0] for override in space]
            chosen = [f"{key}={best[key]}" for key in keys]
            seeds = f"seed=range({FRESH},{FRESH + options.seeds})"
            _, fresh, _ = sweep(folder / f"{name}-fresh", options.epochs, *chosen, seeds)
            losses = [float(row["val_loss"]) for row in fresh]
            print_row(
                [
                    name,
                    f"{len(rows):,}",
                    f"{share:.1%}",
                    f"{seconds:.1f}",
                    ", ".join(best[key] for key in keys),
                    f"{float(best['val_loss_mean']):.4f}",
                    f"{mean(losses):.4f} ± {stdev(losses) / len(losses) ** 0.5:.4f}",
                ]
            )
    print("\nLosses are means over seeds; ± is the standard error.")


if __name__ == "__main__":
    main()
