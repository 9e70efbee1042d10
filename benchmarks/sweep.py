"""The 1,024-trial faces sweep as a whole process, beside the same trials as stock Hydra and Lightning jobs.

mlpkit runs the whole sweep, with a warm kernel cache. The stock program, `stock_trial.py`, runs a sample on
the CPU as one Hydra multirun: a trial of each width, for all its epochs. Every width has the same number of
trials, and neither rate nor seed changes a trial's work, so the whole is the sample's start-up, once, plus
the number of trials times the sample's mean. Hydra's cost between jobs, which is counted in that start-up,
is thus left out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

import yaml

from benchmarks.cells import cores
from benchmarks.report import figure, print_header, print_row, print_setting

WIDTHS, RATES = "3,6,12,30", "0.03,0.1,0.3,1"
TRAIN = ("-m", "mlpkit", "train")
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


def python(*arguments: str) -> tuple[float, int, str]:
    """Run a Python process: its seconds, its peak resident bytes and what it printed."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        with subprocess.Popen([sys.executable, *arguments], stdout=output, stderr=errors) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"python {' '.join(arguments)} failed:\n{output.read()}{errors.read()}")
        return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output.read()


def time_mlpkit(options: argparse.Namespace, folder: Path) -> tuple[float, int]:
    """Print the split of the sweep's time, and give the whole and the number of trials."""
    sweep = [*TRAIN, "-m", "task=faces", f"model.hidden={WIDTHS}", f"optim.lr={RATES}"]
    sweep += [f"seed=range({options.seeds})", "train.patience=null"]
    sweep += [f"device={options.device}", f"engine={options.engine}"]
    python(*sweep, "train.epochs=2", "tensorboard=none", f"out='{folder / 'warm'}'")
    seconds, peak, _ = python(*sweep, f"train.epochs={options.epochs}", f"out='{folder / 'run'}'")
    facts = json.loads((folder / "run" / "run.json").read_text())
    trials, parts = facts["trials"], facts["seconds"]
    parts["Python's own start and exit"] = seconds - sum(parts.values())

    print(f"{trials:,} trials of {options.epochs} epochs, with {', '.join(facts['trained_with'])}.\n")
    print_header(["Part", "Seconds", "ms a trial"])
    for name, spent in (parts | {"whole process": seconds}).items():
        print_row([name, figure(spent), figure(1e3 * spent / trials)])
    print(f"\nPeak resident memory of the largest process: {peak / 1e9:.2f} GB.\n", flush=True)
    return seconds, trials


def stock_overrides(config: dict[str, object]) -> list[str]:
    """The recipe of one of mlpkit's trials, as overrides of the stock program."""
    for key, value in STOCK_ASSUMES.items():
        if config[key] != value:
            sys.exit(f"stock_trial.py is written for {key}={value}, but the sweep now has {config[key]}.")
    return [f"{key.partition('.')[2]}={config[key]}" for key in STOCK_KEYS]


def time_stock(epochs: int, folder: Path) -> tuple[float, list[float]]:
    """The sample's seconds outside its trials, and each trial's."""
    import torch

    from mlpkit.data.faces import faces
    from mlpkit.sweeps.config import flatten

    task, data = faces(), folder / "faces.pt"
    torch.save([(task.x[rows], task.y[rows]) for rows in (task.train, task.validation, task.test)], data)
    trial = ["task=faces", "optim.lr=0.1", f"train.epochs={epochs}", "train.patience=null"]
    recipe = stock_overrides(flatten(yaml.safe_load(python(*TRAIN, *trial, "--cfg", "job", "--resolve")[2])))
    sample = [f"hidden={WIDTHS}", "seed=0", f"data='{data}'", f"hydra.sweep.dir='{folder / 'stock'}'"]
    seconds, _, _ = python("-m", "benchmarks.stock_trial", "-m", *sample, *recipe)
    jobs = [json.loads(path.read_text())["seconds"] for path in sorted(folder.glob("stock/*/scores.json"))]
    return seconds - sum(jobs), jobs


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
        start, jobs = time_stock(options.epochs, Path(folder))
    print(f"Stock trials took {', '.join(map(figure, jobs))} s, after {figure(start)} s of start-up.\n")
    print_header(["Program", "Seconds", "Over mlpkit's"])
    for name, seconds in {
        "mlpkit": ours,
        "Stock, one job after another (scaled up)": start + trials * mean(jobs),
        f"Stock, if shared perfectly among {cores()} cores": start + trials * mean(jobs) / cores(),
    }.items():
        print_row([name, figure(seconds), figure(seconds / ours, "×")])


if __name__ == "__main__":
    main()
