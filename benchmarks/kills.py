"""Kill a sweep with SIGKILL at random moments, resume it each time, and compare it with an undisturbed one.

    python -m benchmarks.kills [--kills 20] [--sweep networks|ensembles] [--seed 0] [--small]

Each attempt is forked from this process, so the moments fall in the run rather than in its imports. A sweep
that reaches its end is compared, and the remaining kills go to a new one. The exit status is 1 on a difference.
"""

import argparse
import contextlib
import csv
import io
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from sklearn.datasets import load_wine

from mlpkit.sweeps.config.plain import propose
from mlpkit.sweeps.driver import conduct
from mlpkit.sweeps.storage import checkpoints
from mlpkit.training import pacing

COMPARED = ("results.csv", "summary.csv", "folds.csv", "predictions.csv", "model.safetensors", "models/*")


def grid(name: str, folder: Path, small: bool) -> dict[str, Any]:
    shared = {"engine": ["fused"], "device": ["cpu"], "report": [False], "tensorboard": ["none"]}
    if name == "ensembles":
        load_wine(as_frame=True).frame.to_csv(folder / "wine.csv", index=False)
        return shared | {
            "task": ["table"],
            "task.path": [str(folder / "wine.csv")],
            "task.target": ["target"],
            "task.folds": [2],
        }
    return shared | {
        "model": ["mlp", "rbf"],
        "model.hidden": [12],
        "model.dropout": [0.1],
        "optim": ["adam"] if small else ["sgd", "adam"],
        "optim.lr": [0.003, 0.1],
        "train.epochs": [25 if small else 60],
        "train.patience": [4, None],
        "seed": range(1 if small else 3),
        "save": ["all"],
    }


def train(sweep: dict[str, Any], out: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        conduct(propose(sweep), out)


def files(out: Path) -> dict[Path, bytes]:
    return {path.relative_to(out): path.read_bytes() for name in COMPARED for path in out.glob(name)}


def attempt(sweep: dict[str, Any], out: Path, seconds: float | None) -> bool:
    """Whether it ended before it was killed."""
    process = multiprocessing.get_context("fork").Process(target=train, args=(sweep, out))
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    if process.exitcode not in (0, -9):
        raise SystemExit(f"A resumed run ended with {process.exitcode}.")
    return process.exitcode == 0


def left_behind(out: Path) -> str:
    if (out / "results.csv").exists():
        with (out / "results.csv").open(newline="") as file:
            if any(None in row.values() for row in csv.DictReader(file)):
                raise SystemExit("results.csv has a broken row.")
    if any(out.glob(f"jobs/*/{checkpoints.FILES}")):
        return "with a checkpoint"
    return "with finished jobs alone" if any(out.glob("jobs/*/record.json")) else "before any result"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--sweep", choices=["networks", "ensembles"], default="networks")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)  # Thread pools do not survive a fork.
    with tempfile.TemporaryDirectory() as scratch:
        folder, chance = Path(scratch), random.Random(args.seed)
        sweep = grid(args.sweep, folder, args.small)
        train(sweep, folder / "calm")
        calm = files(folder / "calm")
        # Seconds of training stand in for hours, so spans and checkpoints come that much more often.
        checkpoints.SECONDS, checkpoints.SHARE = 0.02, 0.5
        pacing.SPAN_SECONDS = 0.02
        began = time.perf_counter()
        attempt(sweep, folder / "timed", None)
        seconds, moments, same = time.perf_counter() - began, Counter[str](), []
        while moments.total() < args.kills:
            out = folder / str(len(same))
            while not attempt(
                sweep, out, chance.uniform(0, seconds / 3) if moments.total() < args.kills else None
            ):
                moments[left_behind(out)] += 1
            same.append(files(out) == calm)
    print(f"{args.kills} kills: {', '.join(f'{count} {kind}' for kind, count in moments.items())}")
    print(
        f"{sum(same)} of {len(same)} sweeps match the undisturbed one in all {len(calm)} files, byte for byte"
    )
    return int(not all(same))


if __name__ == "__main__":
    raise SystemExit(main())
