"""How large a big sweep's report is, and how soon it and TensorBoard show something in Chromium.

    python -m benchmarks.opening [--trials 100000] [--seeds 4] [--epochs 5]

It trains the sweep for real, on a small made-up task. It needs the `test` extra, and `chromium` on the PATH.
"""

import argparse
import contextlib
import io
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.report import print_setting
from mlpkit.sweeps.config.plain import propose
from mlpkit.sweeps.driver import conduct
from mlpkit.sweeps.results import outputs

MOMENTA = (0.0, 0.5, 0.8, 0.9, 0.95)


def sweep(out: Path, trials: int, seeds: int, epochs: int) -> None:
    rows = np.random.default_rng(0).normal(size=(200, 2))
    table = out.with_name("rows.csv")
    np.savetxt(table, np.c_[rows, rows.prod(1) > 0], "%.4g", ",", header="a,b,label", comments="")
    rates = np.geomspace(1e-3, 3, max(1, trials // seeds // len(MOMENTA))).tolist()
    fixed = {"task": "table", "task.path": str(table), "task.target": "label", "ensemble": False}
    fixed |= {"optim": "sgd", "model.hidden": 8, "train.epochs": epochs, "device": "cpu"}
    grid = {key: [value] for key, value in fixed.items()}
    grid |= {"optim.lr": rates, "optim.momentum": list(MOMENTA), "seed": list(range(seeds))}
    write_report, seconds = outputs.write_report, []

    def timed(*arguments: object) -> None:
        start = time.perf_counter()
        write_report(*arguments)
        seconds.append(time.perf_counter() - start)

    with mock.patch.object(outputs, "write_report", timed), contextlib.redirect_stdout(io.StringIO()):
        outcome = conduct(propose(grid), out)
    size = (out / "report.html").stat().st_size
    print(
        f"{len(outcome.rows):,} trials took",
        ", ".join(f"{s:.1f} s of {k}" for k, s in outcome.seconds.items()),
    )
    print(f"report.html: {size / 1e6:.2f} MB, written in {seconds[0]:.2f} s")


def open_both(out: Path) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto((out / "report.html").as_uri())
        print(f"report.html opens in {time.perf_counter() - start:.2f} s")

        runs = len(list((out / "tensorboard").iterdir()))
        command = [sys.executable, "-m", "tensorboard.main", "--logdir", str(out / "tensorboard")]
        start = time.perf_counter()
        with subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", "0"], stderr=subprocess.PIPE, text=True
        ) as server:
            try:
                lines = (re.search(r"http://127\.0\.0\.1:\d+/", line) for line in server.stderr)
                url = next(filter(None, lines))[0]
                while len(page.request.get(f"{url}data/runs").json()) < runs:
                    time.sleep(0.05)
                served = time.perf_counter() - start
                page.goto(url)
                page.wait_for_selector("scalar-card line-chart", timeout=120_000)
                drawn = time.perf_counter() - start
                print(f"TensorBoard lists {runs} runs after {served:.1f} s, and draws after {drawn:.1f} s")
            finally:
                server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=5)
    given = parser.parse_args()
    print_setting("cpu", ["torch", "tensorboard"])
    with tempfile.TemporaryDirectory() as folder:
        sweep(out := Path(folder) / "run", given.trials, given.seeds, given.epochs)
        open_both(out)


if __name__ == "__main__":
    main()
