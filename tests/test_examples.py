"""The commands in examples/README.md, as typed."""

import csv
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from sklearn.datasets import load_digits

from mlpkit import load
from mlpkit.data.digits import digits

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path):
    """Runs the commands that mention a word, and gives what each printed."""
    (tmp_path / "examples").symlink_to(EXAMPLES)
    settings = {
        "OMP_NUM_THREADS": "1",
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }

    def run_all(word):
        printed = []
        for line in re.findall(rf"^(?:mlpkit|python) .*{word}.*", (EXAMPLES / "README.md").read_text(), re.M):
            program, *arguments = shlex.split(line)
            command = [sys.executable, *["-m", "mlpkit"] * (program == "mlpkit"), *arguments]
            done = subprocess.run(
                command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True, timeout=300
            )
            assert done.returncode == 0, done.stderr
            printed.append(done.stdout + done.stderr)
        return printed

    return run_all


def summary(folder):
    return list(csv.DictReader((folder / "summary.csv").read_text().splitlines()))


def test_own_module_in_a_sweep(run, tmp_path):
    run("own_module")
    settings, task = summary(tmp_path / "runs/residual"), digits()
    assert len(settings) == 4
    residual = runpy.run_path(EXAMPLES / "own_module/residual.py")["Residual"]
    network = residual(task.inputs, task.outputs, blocks=int(settings[0]["model.blocks"]))
    model, known = load(tmp_path / "runs/residual", network=network), load_digits()
    assert (model.predict(known.images) == known.target).mean() > 0.85


def test_own_task_and_experiment(run, tmp_path):
    run("own_task")
    assert [row["ok"] for row in summary(tmp_path / "runs/moons")] == ["3"] * 4
    assert load(tmp_path / "runs/moons").predict([[0, 1], [1, -0.5]]).tolist() == ["upper", "lower"]


def test_two_ddp_processes_save_and_resume(run, tmp_path):
    first, second = run("lightning_ddp")
    assert "2 processes, 3 epochs" in first
    assert "Restored all states" in second
    assert float(re.search(r"2 processes, 6 epochs, validation accuracy (\S+)", second)[1]) > 0.85
    checkpoint = torch.load(tmp_path / "runs/ddp/last.ckpt", weights_only=True)
    batches = -(-len(digits().train) // 64)  # Each process takes half of the rows.
    assert checkpoint["global_step"] == (checkpoint["epoch"] + 1) * batches > 3 * batches
    assert load(tmp_path / "runs/ddp").classes == tuple(range(10))
