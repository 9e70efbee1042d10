"""Whole runs, through `mlpkit train`."""

import signal
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import r2_score
from sweeping import OWN, column, facts, in_empty_folder, make_trials, outcome, run, sweep, table, train  # noqa: F401
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mlpkit import load
from mlpkit.data.digits import digits
from mlpkit.networks.network import classify
from mlpkit.sweeps.config.plain import propose
from mlpkit.sweeps.config.variants import Shape
from mlpkit.sweeps.planning import populations
from mlpkit.sweeps.ranking import contests, rank
from mlpkit.sweeps.running import fitting

NOTE = "+callbacks.note={_target_:own_parts.Note,folder:notes}"


def weights(path):
    return load(path).parts[0].network.state_dict()


def same(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def test_a_sweep_leaves_its_tables_model_and_curves(capfd):
    assert (
        train("-m model.hidden=4,12 optim.lr=0.03,0.3 seed=range(3) train.epochs=4 device=cpu out=out") == 0
    )
    said = capfd.readouterr()
    assert said.err == "Training 12 trials as 2 populations\n"
    assert "settings, by val_accuracy" in said.out and "engine=fused device=cpu" in said.out
    assert set(facts()["seconds"]) == {"startup", "config", "training", "output"}

    rows, summary = table("out/results.csv"), table("out/summary.csv")
    assert list(rows[0])[:4] == ["trial", "model.hidden", "optim.lr", "seed"]
    assert column(rows, "trial") == [str(number) for number in range(12)]
    means = [float(mean) for mean in column(summary, "val_accuracy_mean")]
    assert len(means) == 4 and means == sorted(means, reverse=True)
    best = [row for row in rows if all(row[key] == summary[0][key] for key in ("model.hidden", "optim.lr"))]
    tested = [float(row["test_accuracy"]) for row in best]
    assert float(summary[0]["test_accuracy_mean"]) == pytest.approx(statistics.mean(tested))
    assert float(summary[0]["test_accuracy_std"]) == pytest.approx(statistics.stdev(tested))

    chosen = max(best, key=lambda row: (float(row["val_accuracy"]), -float(row["val_loss"])))
    assert facts()["chosen"] == [int(chosen["trial"])]
    task, network = digits(), load("out").parts[0].network
    right = classify(network.logits(task.x[task.test]), network.output) == task.y[task.test]
    assert float(right.float().mean()) == pytest.approx(float(chosen["test_accuracy"]))

    runs = sorted(path for path in Path("out/tensorboard").iterdir() if path.name != "chosen-model")
    assert len(runs) == 4 and Path("out/tensorboard/chosen-model").is_dir()
    assert [event.step for event in EventAccumulator(str(runs[0])).Reload().Scalars("mean/val_loss")] == [
        1,
        2,
        3,
        4,
    ]


def test_curves_fill_while_a_job_trains(monkeypatch):
    monkeypatch.setattr(fitting, "CURVE_SECONDS", 0)
    handler = signal.getsignal(signal.SIGINT)
    assert train("task=points out=out +callbacks.stop._target_=own_parts.Interrupt") == 130
    assert signal.getsignal(signal.SIGINT) is handler
    (only,) = Path("out/tensorboard").iterdir()
    assert EventAccumulator(str(only)).Reload().Scalars("mean/train_loss")


@pytest.mark.parametrize("model", ["mlp", "rbf"])
def test_a_trial_has_the_same_bits_alone_as_in_a_sweep(model, monkeypatch):
    fixed = {"model": model, "model__hidden": 7, "train__patience": 2, "engine": "fused", "save": "all"}
    grid = fixed | {"optim__lr": [0.001, 0.01], "train__epochs": [2, 4], "task__split_seed": [0, 1, 2]}
    rows = sweep(**grid)
    assert facts()["populations"] == 1
    (alone,) = sweep("alone", **fixed, optim__lr=0.01, train__epochs=4, task__split_seed=1)
    assert outcome(alone) == outcome(rows[10])
    assert same(weights("alone"), weights("out/models/10.safetensors"))

    monkeypatch.setattr(populations, "MAX_MEMBERS", 5)
    assert sweep("cut", **grid) == rows
    assert facts("cut")["populations"] == 3 and same(weights("cut"), weights("out"))


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("optim.lr=0.1,0.2 optim.momentum=0,0.5 optim.weight_decay=0,0.1 train.patience=1,null", 1),
        ("model=rbf model.hidden=4 model.width=0.4,0.5 model.ridge=0.1,1", 1),
        ("train.batch_size=8,full optim.schedule=constant,cosine seed=0,1", 4),
        ("task=digits seed=0,1 task.split_seed=${seed} train.class_weight=balanced", 2),
        (
            "seed=0,1 task.split_seed=${seed}",
            1,
        ),  # Though each split standardises these inputs in its own way.
    ],
)
def test_trials_share_a_population_where_they_can(line, count):
    assert set(column(run(f"-m task=points train.epochs=1 {line}"), "status")) == {"ok"}
    assert facts()["populations"] == count


def test_populations_are_cut_to_fit_memory(monkeypatch):
    monkeypatch.setattr(populations, "HOST_BYTES", 100_000)  # Two members of 930 weights, with their rows.
    run(f"-m model.hidden=10 seed=range(5) train.epochs=1 device=cpu {NOTE}")
    assert sorted(path.read_text().split()[0] for path in Path("notes").iterdir()) == ["1", "2", "2"]


@pytest.mark.parametrize(
    "line",
    [
        "model=rbf model.hidden=6 optim=adam seed=3 task.split_seed=${seed} train.epochs=2",
        "-m model=mlp,rbf model.hidden=6 model.dropout=0.2 model.width=0.3,0.6 seed=5 train.epochs=2",
        "-m task=points model=net,mlp +n=2,3 train.epochs=${n} model.width=3",
        "experiment=digits seed=4 callbacks.note.folder=here,there",
    ],
)
def test_config_yaml_repeats_the_run(line):
    from mlpkit.cli import main

    first = run(line)
    assert main(["train", "out/config.yaml", "out=again"]) == 0
    assert table("again/results.csv") == first
    assert Path("again/model.safetensors").read_bytes() == Path("out/model.safetensors").read_bytes()


def test_only_validation_ranks_and_a_setting_that_lost_trials_comes_last():
    trials = make_trials(propose({"model.hidden": [1, 2, 3, 4], "seed": [0, 1]}), lambda config: Shape(True))
    figures = [
        (0.5, 1, 1.0),
        (0.9, 1, 1.0),
        (0.8, 2, 0),
        (0.8, 2, 0),
        (0.7, 1, 0),
        (0.9, 1, 0),
        (1.0, 0, 1.0),
    ]
    names = ("val_accuracy", "val_loss", "test_accuracy")
    rows = [{"status": "ok"} | dict(zip(names, own, strict=True)) for own in figures] + [
        {"status": "diverged"}
    ]
    ranking = rank(contests(trials)[0], dict(enumerate(rows)), ("val_accuracy", "val_loss"))
    assert [one.trials[0].config["model.hidden"] for one in ranking.standings] == [3, 2, 1, 4]
    assert ranking.chosen.number == 5


def test_each_target_has_its_own_ranking_and_model():
    run("-m task=points task.kind=values,signs model.hidden=2,4 model.output=auto train.epochs=3")
    summary = table("out/summary.csv")
    assert [(row["task.kind"], row["rank"]) for row in summary] == [
        (kind, rank) for kind in ("values", "signs") for rank in "12"
    ]
    models = [load(f"out/models/{trial}.safetensors") for trial in facts()["chosen"]]
    assert [model.classes for model in models] == [None, ("minus", "plus")]
    assert load("out").classes is None


@pytest.mark.parametrize("kind", ["values", "pairs"])
def test_regression_is_scored_in_the_targets_units(kind, monkeypatch):
    (row,) = run(f"task=points task.kind={kind} train.epochs=5")
    monkeypatch.syspath_prepend(OWN)
    task = __import__("own_parts").points(kind=kind)
    actual = task.decoding.decode(task.y[task.test])
    answers = load("out").predict(task.raw_units(task.x[task.test])).reshape(actual.shape)
    assert float(row["test_rmse"]) == pytest.approx(np.sqrt(np.mean((answers - actual) ** 2)), rel=1e-4)
    assert float(row["test_r2"]) == pytest.approx(r2_score(actual, answers), abs=1e-4)
    assert "val_accuracy" not in row


def test_a_task_without_test_rows_and_a_run_without_epochs():
    (row,) = run("task=points +task.test=0 model=rbf model.hidden=9 train.epochs=0")
    assert float(row["val_r2"]) > 0.5 and "test_r2" not in row


def test_a_diverged_trial_is_marked_and_never_chosen(capsys):
    line = "task=points model.hidden=0 train.epochs=30 train.patience=null"
    assert train(f"-m {line} optim.lr=1e6,0.01 out=out tensorboard=seeds") == 0
    rows = table("out/results.csv")
    assert column(rows, "status") == ["diverged", "ok"] and rows[0]["val_rmse"] == ""
    assert facts()["chosen"] == [1] and "1 trial diverged" in capsys.readouterr().err
    run(f"{line} optim.lr=1e6", out="none", status=1)
    assert not Path("none/model.safetensors").exists()


def test_a_failed_job_says_why_and_the_others_finish(capsys):
    rows = run(f"-m task=points model.hidden=0,2 train.epochs=1 {NOTE} +callbacks.note.fail_at=4", status=1)
    assert [(row["status"], row["reason"]) for row in rows] == [
        ("failed", "RuntimeError: the callback broke"),
        ("ok", "epochs"),
    ]
    assert "the callback broke" in capsys.readouterr().err
    assert "Traceback" in Path("out/jobs/0/error.txt").read_text() and facts()["chosen"] == [1]


def test_a_users_module_trains_and_loads(monkeypatch):
    line = (
        "-m task=points task.kind=signs model=net +model.unit._target_=torch.nn.ReLU seed=0,1 train.epochs=20"
    )
    rows = run(line)
    assert column(rows, "engine") == ["autograd"] * 2 and rows[0]["val_loss"] != rows[1]["val_loss"]
    monkeypatch.syspath_prepend(OWN)
    model = load("out", network=__import__("own_parts").net(3, 1, 8, torch.nn.ReLU()))
    assert model.predict([[2, 0, 0], [-2, 0, 0]]).tolist() == ["plus", "minus"]


def test_lightning_callbacks_and_loggers_come_from_config():
    run(
        f"-m task=points seed=0,1 train.epochs=3 {NOTE}",
        "+logger={_target_:lightning.pytorch.loggers.CSVLogger,save_dir:${out}}",
        "+callbacks.save._target_=lightning.pytorch.callbacks.ModelCheckpoint",
    )
    assert Path("notes/0").read_text().split()[0] == "2"
    assert column(table("out/lightning_logs/version_0/metrics.csv"), "step") == ["1", "2", "3"]
    assert list(Path("out").rglob("*.ckpt"))


def test_an_experiments_params_sweep_and_each_population_is_one_hydra_job():
    rows = run("experiment=digits +hydra.callbacks.count._target_=own_parts.CountJobs")
    assert column(rows, "model.width") == ["", "", "0.4", "0.4", "0.6", "0.6"]
    assert Path("jobs.txt").read_text().split() == ["5", "5"]


def test_the_basic_sweeper_gives_the_same_results_a_folder_a_trial():
    line = "-m task=points optim.lr=0.01,0.02 train.epochs=2"
    rows = run(line)
    assert train(f"{line} hydra/sweeper=basic out=basic tensorboard=none report=false") == 0
    assert [outcome(table(f"basic/{job}/results.csv")[0]) for job in (0, 1)] == list(map(outcome, rows))


def test_another_launcher_gets_all_it_needs_from_the_plan_file(monkeypatch):
    from mlpkit.sweeps.launching import launchers

    line = "-m task=points model.hidden=2,[3,2] seed=0,1 train.epochs=2 device=cpu"
    rows = run(line)
    monkeypatch.setattr(launchers, "BASIC_LAUNCHER", "none")
    assert run(line, out="remote") == rows


def test_a_swept_engine_has_a_column_apart_from_the_one_that_ran():
    rows = run("-m engine=auto,autograd train.epochs=1 report=false")
    assert [(row["engine_asked"], row["engine"]) for row in rows] == [
        ("auto", "fused"),
        ("autograd", "autograd"),
    ]
