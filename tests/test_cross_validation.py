"""Test folds."""

from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sweeping import column, facts, in_empty_folder, outcome, proposals, run, sweep, table  # noqa: F401

from mlpkit import InputError, load
from mlpkit.data.crossing import Folds
from mlpkit.data.images import images
from mlpkit.data.table import table as table_task
from mlpkit.data.task import Task
from mlpkit.data.vowels import vowels
from mlpkit.sweeps.planning.tasks import Tasks

TABLE = {"task": "table", "task__path": "data.csv", "task__target": "y"}
PLAIN = TABLE | {"ensemble": False, "model__hidden": 4, "train__epochs": 8}


def write_data(rows=60, **changes):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "who": np.arange(rows) // 5} | changes)
    frame["y"] = np.where(x[:, 0] > 0.5, "rare", "common")
    frame.to_csv("data.csv", index=False)
    return frame


def test_folds_test_each_row_once_by_class_or_by_whole_groups(data_folder):
    write_data()
    folds = Folds(task := table_task("data.csv", "y"), 4)
    each = [folds[number] for number in range(len(folds))]
    assert torch.cat([fold.test for fold in each]).sort().values.tolist() == list(range(60))
    assert np.ptp([int(task.y[fold.test].sum()) for fold in each]) <= 1
    assert len(Folds(table_task("data.csv", "y", group="who"), "loo")) == 12

    data_folder("vowels")
    fold = Folds(task := vowels(), 5)[2]
    speakers = [set(task.grouping[rows]) for rows in (fold.train, fold.validation, fold.test)]
    assert sum(map(len, speakers)) == len(set.union(*speakers)) == 76


def arrays(scale):
    x = np.random.default_rng(0).normal(size=(30, 2))
    x[0] *= scale
    return Task.from_arrays(x, x.sum(1))


def rows(scale):
    frame = write_data(30)
    frame.loc[0, ["a", "b"]] *= scale
    return table_task(frame, "b")


def pictures(scale):
    for number, pixels in enumerate(np.random.default_rng(0).integers(100, size=(12, 4, 4), dtype=np.uint8)):
        Path(f"{scale}/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels * (2 if scale > 1 and not number else 1)).save(
            f"{scale}/{number % 2}/{number}.png"
        )
    return images(str(scale), size=4)


@pytest.mark.parametrize("make", [arrays, rows, pictures])
def test_a_test_row_has_no_say_in_its_folds_encoding(make):
    one, other = (Folds(make(scale), "loo") for scale in (1, 1000))
    assert one[0].test.tolist() == [0] and not torch.equal(one[1].x[1:], other[1].x[1:])
    assert torch.equal(one[0].x[1:], other[0].x[1:]) and torch.equal(one[0].y[1:], other[0].y[1:])


def test_each_fold_chooses_for_itself_and_the_model_trains_on_all_rows(capsys):
    frame = write_data()
    grid = PLAIN | {"task__folds": 3, "train__patience": 3, "model__dropout": 0.2}
    *rows, final = sweep(**grid, optim__lr=[0.01, 0.05], seed=[0, 1], report=True)
    assert column(rows, "task.fold") == ["0", "1", "2"] * 4 and facts()["populations"] == 2
    best = table("out/summary.csv")[0]
    own = [row for row in rows if row["optim.lr"] == best["optim.lr"]]
    assert best["trials"] == "6"
    assert float(best["test_accuracy_mean"]) == pytest.approx(mean(map(float, column(own, "test_accuracy"))))

    chosen, answers = table("out/folds.csv"), table("out/predictions.csv")
    assert sorted(map(int, column(answers, "row"))) == list(range(2, 62))
    for fold in chosen:
        rivals = [row for row in rows if row["task.fold"] == fold["task.fold"]]
        means = {
            rate: mean(float(row["val_accuracy"]) for row in rivals if row["optim.lr"] == rate)
            for rate in ("0.01", "0.05")
        }
        assert means[fold["optim.lr"]] == pytest.approx(max(means.values()))
        right = [row["prediction"] == row["actual"] for row in answers if row["trial"] == fold["trial"]]
        assert mean(right) == pytest.approx(float(fold["test_accuracy"]))
    assert "On the 60 test rows of 3 folds" in capsys.readouterr().out

    assert (final["task.fold"], final["optim.lr"], final["val_loss"]) == ("all", best["optim.lr"], "")
    assert int(final["epochs"]) == sorted(map(int, column(own, "best_epoch")))[3] and facts()["chosen"] == [
        12
    ]
    assert (load("out").predict(frame) == frame.y).mean() == pytest.approx(float(final["train_accuracy"]))
    honest, flattered = Path("out/report.html").read_text().split("<h3>The chosen model")
    assert "Trial 12" in flattered and "of 3 folds" in honest and "of 3 folds" not in flattered

    (alone,) = sweep("alone", **grid, optim__lr=0.05, seed=1, task__fold=2)
    assert outcome(alone) == outcome(rows[11])


def test_hold_one_out_is_one_population_of_plain_networks():
    write_data(40)
    rows = sweep(task="table", task__path="data.csv", task__target="b", task__folds="loo", train__epochs=2)
    assert len(rows) == 41 and facts()["populations"] == 2 and len(load("out").parts) == 1
    answers = table("out/predictions.csv")
    misses = [abs(float(row["prediction"]) - float(row["actual"])) for row in answers]
    assert misses == pytest.approx([float(row["test_rmse"]) for row in rows[:40]], abs=1e-3)


def test_ensembles_and_a_users_task_take_folds_and_resume():
    write_data()
    grid = TABLE | {"task__folds": 2, "train__epochs": 2}
    rows = sweep(**grid)
    assert column(rows, "status") == ["ok"] * 3 and rows[2]["val_loss"] and len(load("out").parts) >= 5
    assert sweep(**grid) == rows
    own = run("task=points model=net task.folds=2 train.epochs=2", out="own")
    assert column(own, "task.fold") == ["0", "1", "all"]


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ({"task__folds": 61}, "at most 60, the number of rows"),
        ({"task__folds": 1}, "at least 2 or loo"),
        ({"task__folds": 3, "task__fold": "all", "seed": [0, 1]}, "takes one trial"),
        ({"task__fold": 1}, "needs task.folds"),
        ({"task__folds": 3, "task__fold": 3}, "from 0 to 2"),
        ({"task__folds": 3, "task__time": "who"}, "later rows"),
        ({"task__folds": 3, "task__test": "test.csv"}, "no use for"),
    ],
)
def test_folds_that_cannot_be_are_refused(grid, words):
    write_data()[:9].assign(a=0.1).to_csv("test.csv", index=False)
    with pytest.raises(InputError, match=words):
        sweep(**PLAIN | grid)
    assert not Path("out").exists()


@pytest.mark.parametrize("fold", [None, "all"])
def test_an_ensemble_of_seeds_ends_as_that_many_networks_on_all_rows(fold):
    write_data()
    rows = sweep(**PLAIN | {"ensemble": 3}, task__folds=2, task__fold=fold, train__patience=2, report=True)
    assert (rows[-1]["status"], rows[-1]["reason"]) == ("ok", "epochs") and not rows[-1].get("val_loss")
    assert len(load("out").parts) == 3


def test_omitted_rows_train_in_no_fold_and_are_tested_as_before():
    write_data()
    lines, tasks = list(range(2, 30)), Tasks()
    for fold in (0, 1, 2, "all"):
        plain, omitted = (
            tasks(one.config)
            for one in proposals(**PLAIN, task__folds=3, task__fold=fold, task__omit=[None, lines])
        )
        assert torch.equal(omitted.test, plain.test)
        for part in ("train", "validation"):
            before, after = (set(task.origin.rows[getattr(task, part).numpy()]) for task in (plain, omitted))
            assert after == before - set(lines)
