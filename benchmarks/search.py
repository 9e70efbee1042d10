"""Search with successive halving on faces, beside the 1,024-trial grid, by validation loss.

Each search stays within a quarter of the grid's updates. Its chosen setting is then trained again on as many
seeds as the grid gives a setting, and so is the grid's best, on seeds that neither choice has seen. Those
trials only judge the choices, and count toward neither's updates.

Each whole process is also set beside as many epochs of stock Hydra and Lightning jobs, scaled up from one trial.
"""

import argparse
import csv
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, stdev

from benchmarks.meters import TRAIN, Cost, python
from benchmarks.report import print_duels, print_header, print_lead, print_row, print_setting
from benchmarks.sweep import RATES, WIDTHS, time_stock

WIDTH = "model.hidden=tag(log,int(interval(3,30)))"
SPACES = {
    "same": [WIDTH, "optim.lr=tag(log,interval(0.03,1))"],
    "momentum": [WIDTH, "optim.lr=tag(log,interval(0.03,1))", "optim.momentum=interval(0,0.9)"],
}
FRESH = 1000  # The first seed that judges.
HALVED = 0.26  # The share of a trial's epochs that halving spends, on average.


def sweep(out: Path, epochs: int, *overrides: str) -> tuple[dict[str, str], list[dict[str, str]], Cost]:
    """The best setting, every trial and the process's cost. A finished `out` is not trained again."""
    fixed = ["task=faces", f"train.epochs={epochs}", "train.patience=null", "select=loss", "engine=fused"]
    if not (kept := out / "cost.json").exists():
        cost = python(*TRAIN, "-m", *fixed, *overrides, "tensorboard=none", "report=false", f"out='{out}'")
        kept.write_text(json.dumps(cost[:2]))
    summary, rows = (
        list(csv.DictReader((out / name).read_text("utf-8").splitlines()))
        for name in ("summary.csv", "results.csv")
    )
    return summary[0], rows, Cost(*json.loads(kept.read_text()))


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
        folder, duels = options.out or Path(scratch), []
        stock, (job,) = time_stock("12", options.epochs, Path(scratch))
        for name, (space, how) in runs.items():
            best, rows, cost = sweep(folder / name, options.epochs, *space, *how)
            share = sum(int(row["epochs"]) for row in rows) / (16 * options.seeds * options.epochs)
            scaled = stock.seconds - job + job * share * 16 * options.seeds
            duels.append((name, cost, Cost(scaled, stock.peak)))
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
                    f"{json.loads((folder / name / 'run.json').read_text())['seconds']['training']:.1f}",
                    ", ".join(best[key] for key in keys),
                    f"{float(best['val_loss_mean']):.4f}",
                    f"{mean(losses):.4f} ± {stdev(losses) / len(losses) ** 0.5:.4f}",
                ]
            )
    print("\nLosses are means over seeds; ± is the standard error.\n")
    print_lead("search", {name: lead for name, lead in print_duels("Stock", duels).items() if name != "grid"})


if __name__ == "__main__":
    main()
