"""Time and memory of `mlpkit train` on a sweep of many small trials, and of running it again once it is done.

    python -m benchmarks.scale TRIALS [--seeds 10]

A trial is two epochs of a 2-4-10 network on the vowels. The default outputs are written, and
`benchmarks.opening` times how they open.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.meters import python


def measure(words: list[str]) -> str:
    cost = python("-m", "mlpkit", *words)
    return f"{cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU, {cost.peak / 2**20:,.0f} MiB at the peak"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int)
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    rates = ",".join(f"{0.001 * (i + 1):.3f}" for i in range(args.trials // args.seeds // 10))
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "out"
        words = ["train", "-m", "task=vowels", "model.hidden=4", "train.epochs=2", "device=cpu", f"out={out}"]
        words += [f"optim.lr={rates}", "optim.momentum=range(0,0.95,0.1)", f"seed=range({args.seeds})"]
        first = measure(words)
        facts = json.loads((out / "run.json").read_bytes())
        print(f"{facts['trials']:,} trials: {first}")
        print(", ".join(f"{name} {seconds:.1f} s" for name, seconds in facts["seconds"].items()))
        size = sum(path.stat().st_size for path in out.rglob("*"))
        print(
            f"Folder {size / 1e6:.0f} MB, report {(out / 'report.html').stat().st_size / 1e6:.2f} MB",
            flush=True,
        )
        print(f"Again, with nothing left to train: {measure(words)}")


if __name__ == "__main__":
    main()
