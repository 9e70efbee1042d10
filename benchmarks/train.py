"""One `mlpkit train task=faces` as a whole process, beside the same trial as a stock Hydra and Lightning job.

mlpkit has a warm kernel cache, and writes its default outputs. `stock_trial.py` says what the peer is spared.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.meters import TRAIN, python
from benchmarks.report import print_duels, print_lead, print_setting
from benchmarks.sweep import TRIAL, time_stock


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--hidden", default="12")
    options = parser.parse_args(argv)
    print_setting("cpu", ("torch", "numba", "lightning", "hydra-core"))
    trial = [*TRAIN, *TRIAL, f"model.hidden={options.hidden}", "device=cpu"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        python(*trial, "train.epochs=1", f"out='{folder / 'warm'}'")
        ours = python(*trial, f"train.epochs={options.epochs}", f"out='{folder / 'run'}'")
        stock, _ = time_stock(options.hidden, options.epochs, folder)
    job = f"960-{options.hidden}-4, online, {options.epochs} epochs"
    print_lead("one `mlpkit train`", print_duels("Stock", [(job, ours, stock)]))


if __name__ == "__main__":
    main()
