"""Running `mlpkit train` inside a test, and reading what it leaves."""

import csv
import json
import shlex
from pathlib import Path

import pytest

from mlpkit.cli import main
from mlpkit.sweeps.config.plain import propose
from mlpkit.sweeps.config.trials import draft
from mlpkit.sweeps.driver import conduct
from mlpkit.sweeps.storage.trial_store import TrialStore

OWN = Path(__file__).parent / "own_conf"


def train(line, *more):
    """The exit status. The tests' own config folder is always at hand."""
    return main(["train", *shlex.split(line), *more, "--config-dir", str(OWN)])


def make_trials(proposals, shape):
    trial_store = TrialStore()
    trial_store.enter([draft(proposal, shape(proposal.config)) for proposal in proposals])
    return trial_store.trials


def table(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run(line, *more, out="out", status=0):
    """The rows of results.csv, from a run that writes no TensorBoard files and no report."""
    assert train(line, *more, f"out={out}", "tensorboard=none", "report=false") == status
    return table(Path(out) / "results.csv")


def proposals(**grid):
    """A list or range is swept, and `a__b` stands for `a.b`."""
    grid = {"tensorboard": "none", "report": False, "device": "cpu"} | grid
    return propose(
        {key.replace("__", "."): own if isinstance(own, list | range) else [own] for key, own in grid.items()}
    )


def sweep(out="out", **grid):
    """As `run`, without the time that Hydra takes."""
    conduct(proposals(**grid), out)
    return table(Path(out) / "results.csv")


def facts(out="out"):
    return json.loads((Path(out) / "run.json").read_text())


def column(rows, name):
    return [row[name] for row in rows]


def outcome(row):
    """A row from `status` on."""
    return dict(list(row.items())[list(row).index("status") :])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
