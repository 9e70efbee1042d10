"""Going on in a run's folder: after a kill, a failure or a full disk, with more trials, and round by round."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from sklearn.datasets import load_iris
from sweeping import column, contents, facts, in_empty_folder, outcome, proposals, sweep, table, train  # noqa: F401

from mlpkit import InputError, Training, load
from mlpkit.cli import main
from mlpkit.sweeps.commands.rerun import rerun
from mlpkit.sweeps.config import trials
from mlpkit.sweeps.driver import Run, conduct
from mlpkit.sweeps.running import jobs
from mlpkit.sweeps.storage import checkpoints
from mlpkit.training import pacing

SMALL = {"model__hidden": 3, "train__epochs": 4, "train__batch_size": 32}
IRIS = {"task": "table", "task__path": "iris.csv", "task__target": "target", "train__epochs": 6}


def model_bytes(out):
    return Path(out, "model.safetensors").read_bytes()


def write_iris():
    bundle = load_iris(as_frame=True)
    frame = bundle.frame.assign(target=bundle.target_names[bundle.target])
    frame.to_csv("iris.csv", index=False)
    return frame


@pytest.fixture
def spans(monkeypatch):
    """Each span is one epoch with a checkpoint. The list gets its members' number, after `spans.hook(run)`."""

    class Spans(list):
        def hook(self, run):
            pass

    seen, advance = Spans(), Training.advance

    def watched(run):
        seen.hook(run)
        seen.append(int((run.remaining > 0).sum()))
        advance(run)

    monkeypatch.setattr(Training, "advance", watched)
    monkeypatch.setattr(pacing.Pacing, "epochs", lambda *_: 1)
    monkeypatch.setattr(checkpoints, "SECONDS", 0)
    monkeypatch.setattr(checkpoints, "SHARE", 1e9)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    yield seen
    signal.signal(signal.SIGINT, before)


def test_killed_at_random_moments_a_sweep_ends_the_same():
    words = [sys.executable, "-m", "benchmarks.kills", "--kills", "5", "--small"]
    done = subprocess.run(words, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and done.stdout.startswith("5 kills"), done.stdout + done.stderr


@pytest.mark.parametrize(("grid", "at"), [(SMALL | {"model__hidden": [2, 3], "seed": [0, 1]}, 6), (IRIS, 15)])
def test_an_interrupted_run_repeats_no_epoch_that_it_saved(grid, at, spans):
    write_iris()
    calm, work = sweep("calm", **grid), sum(spans)
    spans.clear()
    spans.hook = lambda run: len(spans) == at and signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        sweep(**grid)
    assert facts()["state"] == "stopped" and table("out/results.csv")[-1]["status"] == "pending"
    spans.hook = lambda run: None
    assert sweep(**grid) == calm and model_bytes("out") == model_bytes("calm")
    assert sum(spans) == work and not list(Path("out").glob(f"jobs/*/{checkpoints.FILES}"))


def test_sigterm_stops_a_run_and_leaves_what_had_finished(spans, capsys):
    handler = signal.getsignal(signal.SIGTERM)
    spans.hook = lambda run: len(spans) == 3 and signal.raise_signal(signal.SIGTERM)
    assert train("-m task=points model.hidden=2,3 train.epochs=2 out=out tensorboard=none") == 143
    assert column(table("out/results.csv"), "status") == ["ok", "pending"]
    assert "Stopped with 1 of 2 trials done" in capsys.readouterr().err
    assert signal.getsignal(signal.SIGTERM) is handler


def test_widening_trains_only_the_new_trials_and_keeps_the_old_ones_numbers(spans):
    first = sweep(**SMALL, optim__lr=0.1, seed=[0, 1])
    wide = SMALL | {"optim__lr": [1, 0.1], "seed": range(3)}
    spans.clear()
    rows = sweep(**wide)
    assert spans == [4] * 4 and list(map(outcome, rows[:2])) == list(map(outcome, first))
    assert [(row["trial"], row["optim.lr"], row["seed"]) for row in rows[:3]] == [
        ("0", "0.1", "0"),
        ("1", "0.1", "1"),
        ("2", "1", "0"),
    ]
    spans.clear()
    Path("out").rename("moved")
    assert sweep("moved", **SMALL, optim__lr=0.1, seed=2, device="auto") == rows and not spans
    assert len(sweep("moved", **wide | {"optim__lr": 1.0})) == 6 and not spans
    sweep("at once", **wide)
    assert table("moved/summary.csv")[1] == table("at once/summary.csv")[1]
    assert model_bytes("moved") == model_bytes("at once")


def test_a_changed_setting_or_changed_data_is_named_and_harms_nothing():
    frame = write_iris()
    grid = IRIS | {"ensemble": False, "model__hidden": 2, "train__batch_size": [8, 32]}
    sweep(**grid)
    before = contents("out")

    def refused(words, **changes):
        with pytest.raises(InputError, match=words):
            sweep(**grid | changes)
        assert contents("out") == before

    refused("train.epochs was 6 and is now 7,8", train__epochs=[7, 8])
    refused("in trial 0, optim.lr was .* and is now 0.5", optim__lr=0.5)  # It followed the batch size.
    refused("save was best and is now all", save="all")
    frame[5:].to_csv("iris.csv", index=False)
    refused(r"the data of iris.csv has changed \(150 rows then, 145 now\)")
    frame.replace("setosa", "s").to_csv("iris.csv", index=False)
    refused("the data of iris.csv has changed", train__batch_size=16)
    with pytest.raises(InputError, match=r"the data of iris\.csv has changed"):
        rerun(Path("out"), 0)


def test_other_seeds_cannot_bring_another_fixed_setting_into_an_old_one():
    grid = SMALL | {"train__batch_size": [1, 32], "train__epochs": 0}
    sweep(**grid, seed=[0, 1])
    with pytest.raises(InputError, match=r"optim\.lr was 0\.5 and is now 0\.2"):
        sweep(**grid, seed=[2, 3], optim__lr=0.2)


def test_pending_trials_cost_their_setting_no_rank_and_an_outdated_report_goes(spans):
    grid = SMALL | {"model__hidden": [1, 30], "train__epochs": 2, "train__batch_size": 1}
    spans.hook = lambda run: len(spans) == 2 and signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        sweep(**grid, seed=[0, 1])
    spans.hook = lambda run: None
    Path("out/report.html").touch()
    assert column(sweep(**grid, seed=0), "status") == ["ok", "ok", "ok", "pending"]
    assert facts()["chosen"] == [2] and not Path("out/report.html").exists()


def test_a_folder_has_one_writer_and_says_what_made_it():
    with Run(Path("out")) as run:
        run.train(proposals(**SMALL))
        with pytest.raises(InputError, match="Another process is writing"):
            sweep(**SMALL)
    sweep(**SMALL)
    known = facts()
    assert (known["format"], known["trained_with"]) == (1, ["engine=fused device=cpu"])
    assert known["versions"]["torch"].split("+")[0] == torch.__version__.split("+")[0]
    assert known["data"][0]["rows"] == 1797 and len(known["data"][0]["hash"]) == 64
    Path("out/jobs/0/record.json").write_text("{")
    with pytest.raises(InputError, match=r"Remove .*jobs.0 to train its trials again"):
        sweep(**SMALL)
    Path("out/run.json").write_text(json.dumps(known | {"format": 2}))
    with pytest.raises(InputError, match="Upgrade mlpkit"):
        sweep(**SMALL)


def test_a_disk_that_fills_at_any_write_gives_a_clear_error_and_loses_nothing(spans, monkeypatch):
    write_iris()
    grid = IRIS | {"ensemble": False, "model__hidden": 2, "train__epochs": 2, "save": "all"}
    room = [0]

    def sync(_):
        room[0] -= 1
        if room[0] < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", sync)
    room[0] = 1000
    calm = sweep("calm", **grid)
    for writes in range(1000 - room[0]):
        room[0] = writes
        with pytest.raises(InputError, match=r"Cannot write .* No space left on device"):
            sweep(f"out{writes}", **grid)
        room[0] = 1000
        assert sweep(f"out{writes}", **grid) == calm and model_bytes(f"out{writes}") == model_bytes("calm")
    assert writes > 10


def test_one_bad_trial_fails_alone_at_once_and_is_tried_again(spans, monkeypatch, capsys):
    grid = SMALL | {"train__epochs": 1, "seed": range(10)}
    calm, build, seen = sweep("calm", **grid), jobs.starting_network, []
    with monkeypatch.context() as patch:
        patch.setattr(jobs, "starting_network", lambda c, *more: build(c, *more) if c["seed"] != 3 else 1 / 0)
        spans.hook = lambda run: seen.append((table("out/results.csv")[3]["status"], capsys.readouterr().err))
        done = conduct(proposals(**grid), Path("out"))
    rows = table("out/results.csv")
    assert done.failed and rows[3]["reason"] == "ZeroDivisionError: division by zero"
    assert rows[:3] + rows[4:] == calm[:3] + calm[4:]
    assert seen[-1][0] == "failed" and any("Trial 3 failed: Zero" in said for _, said in seen)
    spans.clear()
    assert sweep(**grid) == calm and spans == [1]


def test_a_fault_in_every_trial_is_not_sought_in_each(spans):
    spans.hook = lambda run: spans.append(0) or 1 / 0
    assert set(column(sweep(**SMALL, seed=range(50)), "status")) == {"failed"} and len(spans) == 4


def test_divergence_shows_while_the_population_trains_on(spans):
    seen = []
    spans.hook = lambda run: seen.append(column(table("out/results.csv"), "status"))
    sweep(**SMALL, model__output="linear", model__activation="relu", optim__lr=[0.01, 1e9])
    assert seen[0] == ["pending", "pending"] and seen[-1] == ["pending", "diverged"]


@pytest.mark.parametrize("grid", [SMALL, IRIS | {"model__hidden": 4}])
def test_a_paused_trial_goes_on_to_the_same_end_and_rounds_replay(grid, spans):
    write_iris()
    asked = proposals(**grid, seed=range(3))
    calm = sweep("calm", **grid, seed=range(3))

    def rounds():
        with Run(Path("out")) as run:
            early = run.train(asked, until=2)
            run.drop(early[1].trials)
            run.train([asked[2]], until=3)
            run.train([asked[2], asked[0]])
            assert not run.finish().failed
        return [standing.rows for standing in early]

    early, rows = rounds(), table("out/results.csv")
    assert {(row["status"], row["epochs"]) for (row,) in early} == {("paused", 2)}
    assert rows[::2] == calm[::2] and (rows[1]["status"], rows[1]["epochs"]) == ("dropped", "2")
    spans.clear()
    assert rounds() == early and table("out/results.csv") == rows and not spans
    assert sweep(**grid, seed=range(3)) == calm


def test_any_trial_runs_again_by_its_number(capsys):
    write_iris()
    rows = sweep(**IRIS, seed=[0, 1], model__hidden=4, save="all")
    assert main(["rerun", "out", "1", "--out", "again"]) == 0
    assert outcome(table("again/results.csv")[0]) == outcome(rows[1])
    assert model_bytes("again") == Path("out/models/1.safetensors").read_bytes()
    assert main(["rerun", "out", "2"]) == main(["rerun", "out", "0", "--out", "out"]) == 2
    assert "has trials 0 to 1" in capsys.readouterr().err
    path = Path("out/trials/0.json")
    path.write_text(path.read_text().replace("mlpkit.data.table.table", "builtins.dict"))
    assert main(["rerun", "out", "0"]) == 2 and "add --trust" in capsys.readouterr().err


def test_resuming_runs_no_code_that_only_the_folder_names():
    sweep(task__split_seed=[0, 1])
    path = Path("out/trials/0.json")
    path.write_text(path.read_text().replace("mlpkit.data.digits.digits", "builtins.dict"))
    with pytest.raises(InputError, match=r"builtins\.dict"):
        sweep(task__split_seed=0)


def test_results_are_never_taken_for_other_trials():
    sweep(optim__lr=[0.1, 0.5])
    Path("out/trials/0.json").unlink()
    with pytest.raises(InputError, match="folder lacks"):
        sweep(optim__lr=[0.01, 0.02])


def test_an_ensemble_is_not_ranked_against_one_network():
    write_iris()
    sweep(**IRIS | {"ensemble": [True, False]})
    assert len(facts()["chosen"]) == 2


def test_a_sweep_past_the_limit_is_refused_before_it_is_expanded(monkeypatch):
    with pytest.raises(InputError, match="at most 500,000 trials"):
        proposals(seed=range(10**12))
    monkeypatch.setattr(trials, "MAX_TRIALS", 9)
    with pytest.raises(InputError, match="at most 9 trials, got 10"):
        sweep(seed=[0, 1], task__folds=5)
    assert not Path("out").exists()


@pytest.mark.parametrize("first", [{"ensemble": False}, {}, {"model": "rbf", "ensemble": False}])
def test_init_starts_from_the_saved_answers_with_the_saved_encoding_and_classes(first):
    frame = write_iris()
    sweep("first", **IRIS | first | {"train__epochs": 30})
    fewer = frame[frame.target != "setosa"]
    fewer[fewer.columns[[2, 0, 3, 1, 4]]].to_csv("new.csv", index=False)
    more = {
        "task": "table",
        "task__path": "new.csv",
        "task__target": "target",
        "model": first.get("model", "mlp"),
        "model__init": "first",
    }
    sweep(**more, train__epochs=0)
    old, new = load("first"), load("out")
    assert new.classes == old.classes and new.parts[0].encoding == old.parts[0].encoding
    x = old.parts[0].encoding.encode(frame)
    for part in new.parts:
        gaps = [(part.network(x) - one.network(x)).abs().max().item() for one in old.parts]
        assert min(gaps) < 1e-3
    (row,) = sweep("further", **more, train__epochs=3, train__patience=None)
    assert float(row["train_accuracy"]) > 0.85 and model_bytes("further") != model_bytes("out")


def test_init_refuses_what_the_saved_model_cannot_take():
    frame = write_iris()
    sweep("first", **IRIS, ensemble=False, model__hidden=4)
    pd.concat([frame, frame[:20].assign(target="new")]).to_csv("new.csv", index=False)
    for words, grid in {
        "model.init has model.hidden=4, got 5": IRIS | {"model__hidden": 5},
        "Set model=mlp": IRIS | {"model": "rbf"},
        "no class 'new'": IRIS | {"task__path": "new.csv"},
        "Give the task that it was trained on": {},
    }.items():
        with pytest.raises(InputError, match=words):
            sweep(**grid, model__init="first")
    assert not Path("out").exists()
