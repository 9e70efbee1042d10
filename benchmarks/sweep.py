"""The 1,024-trial faces sweep as a whole process, beside the same trials as stock Hydra and Lightning jobs.

mlpkit runs the whole sweep, with a warm kernel cache. The stock program, `stock_trial.py`, runs a sample on
the CPU as one Hydra multirun: a trial of each width, for all its epochs. Every width has the same number of
trials, and neither rate nor seed changes a trial's work, so the whole is the sample's start-up, once, plus
the number of trials times the sample's mean. Hydra's cost between jobs, which is counted in that start-up,
is thus left out.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

import yaml

from benchmarks.cells import cores
from benchmarks.meters import TRAIN, Cost, python
from benchmarks.report import (
    figure,
    megabytes,
    print_duels,
    print_goal,
    print_header,
    print_row,
    print_setting,
)

WIDTHS, RATES = "3,6,12,30", "0.03,0.1,0.3,1"
TRIAL = ("task=faces", "optim.lr=0.1", "train.patience=null")
STOCK_KEYS = (
    "model.input_dropout",
    "train.targets",
    "train.batch_size",
    "train.epochs",
    "optim.lr",
    "optim.momentum",
    "optim.weight_decay",
    "optim.schedule",
)
STOCK_ASSUMES = {
    "model.activation": "sigmoid",
    "model.output": "sigmoid",
    "model.dropout": 0,
    "train.loss": "sse",
    "optim.name": "sgd",
}


def time_mlpkit(options: argparse.Namespace, folder: Path) -> tuple[Cost, int]:
    """Print the split of the sweep's time, and give the whole and the number of trials."""
    sweep = [*TRAIN, "-m", "task=faces", f"model.hidden={WIDTHS}", f"optim.lr={RATES}"]
    sweep += [f"seed=range({options.seeds})", "train.patience=null"]
    sweep += [f"device={options.device}", f"engine={options.engine}"]
    python(*sweep, "train.epochs=2", "tensorboard=none", f"out='{folder / 'warm'}'")
    cost = python(*sweep, f"train.epochs={options.epochs}", f"out='{folder / 'run'}'")
    facts = json.loads((folder / "run" / "run.json").read_text())
    trials, parts = facts["trials"], facts["seconds"]
    parts["Python's own start and exit"] = cost.seconds - sum(parts.values())

    print(f"{trials:,} trials of {options.epochs} epochs, with {', '.join(facts['trained_with'])}.\n")
    print_header(["Part", "Seconds", "ms a trial"])
    for name, spent in (parts | {"whole process": cost.seconds}).items():
        print_row([name, figure(spent), figure(1e3 * spent / trials)])
    print(f"\nPeak resident memory of the largest process: {megabytes(cost.peak)} MB.\n", flush=True)
    return cost, trials


def stock_overrides(config: dict[str, object]) -> list[str]:
    """The recipe of one of mlpkit's trials, as overrides of the stock program."""
    for key, value in STOCK_ASSUMES.items():
        if config[key] != value:
            sys.exit(f"stock_trial.py is written for {key}={value}, but the sweep now has {config[key]}.")
    return [f"{key.partition('.')[2]}={config[key]}" for key in STOCK_KEYS]


def time_stock(widths: str, epochs: int, folder: Path) -> tuple[Cost, list[float]]:
    """The cost of a stock process with a trial of each width, and the seconds of each trial in it."""
    import torch

    from mlpkit.data.faces import faces
    from mlpkit.sweeps.config.flat import flatten

    task, data = faces(), folder / "faces.pt"
    torch.save([(task.x[rows], task.y[rows]) for rows in (task.train, task.validation, task.test)], data)
    trial = [*TRIAL, f"train.epochs={epochs}"]
    recipe = stock_overrides(
        flatten(yaml.safe_load(python(*TRAIN, *trial, "--cfg", "job", "--resolve").printed))
    )
    sample = [f"hidden={widths}", "seed=0", f"data='{data}'", f"hydra.sweep.dir='{folder / 'stock'}'"]
    cost = python("-m", "benchmarks.stock_trial", "-m", *sample, *recipe)
    jobs = [json.loads(path.read_text())["seconds"] for path in sorted(folder.glob("stock/*/scores.json"))]
    return cost, jobs


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--engine", default="fused")
    parser.add_argument("--seeds", type=int, default=64, help="for each of the 16 settings")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--no-stock", action="store_true", help="time mlpkit alone")
    options = parser.parse_args(argv)
    print_setting(options.device, ("torch", "numba", "triton", "lightning", "hydra-core"))
    with tempfile.TemporaryDirectory() as folder:
        ours, trials = time_mlpkit(options, Path(folder))
        if options.no_stock:
            return
        stock, jobs = time_stock(WIDTHS, options.epochs, Path(folder))
    start = stock.seconds - sum(jobs)
    print(f"Stock trials took {', '.join(map(figure, jobs))} s, after {figure(start)} s of start-up.\n")
    in_turn, shared = (start + trials * mean(jobs) / at_once for at_once in (1, cores()))
    leads = print_duels(
        "Stock",
        [
            ("stock jobs one after another, scaled up", ours, Cost(in_turn, stock.peak)),
            (f"if they shared {cores()} cores perfectly", ours, Cost(shared, cores() * stock.peak)),
        ],
    )
    lead = max(leads.values())
    print_goal(
        "the faces sweep at 500× stock Hydra and Lightning",
        f"{figure(lead, '×')} on {trials:,} trials",
        lead >= 500,
    )


if __name__ == "__main__":
    main()
