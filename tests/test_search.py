import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sweeping import column, contents, facts, in_empty_folder, outcome, run, table, train  # noqa: F401

from mlpkit.sweeps.config.axes import Interval
from mlpkit.sweeps.driver import Run
from mlpkit.sweeps.search import rounds

RATE = "optim.lr=tag(log,interval(1e-5,0.1))"
SMALL = "-m task=points model.hidden=4 train.epochs=9 train.patience=null engine=fused"


def budget(trials, *more):
    return " ".join(f"hydra.sweeper.{option}" for option in (f"n_trials={trials}", *more))


def test_a_search_draws_from_each_kind_of_axis_and_repeats_each_setting_over_seeds():
    axes = f"{RATE} model.hidden=int(interval(2,40)) optim.momentum=interval(0,1) model.activation=tanh,relu"
    rows = run(f"-m task=points train.epochs=1 {axes} seed=3,4 {budget(25)}")
    keys = ("optim.lr", "model.hidden", "optim.momentum", "model.activation")
    assert set(Counter(tuple(row[key] for key in keys) for row in rows).values()) == {2}
    assert column(rows, "seed") == ["3", "4"] * 12
    assert all(2 <= int(row["model.hidden"]) <= 40 and 0 <= float(row["optim.momentum"]) < 1 for row in rows)
    rates = sorted(map(float, column(rows, "optim.lr")))
    assert 1e-5 <= rates[0] < 1e-3 < rates[-1] < 0.1
    assert facts()["populations"] <= 4  # Not one for each width.


def test_its_config_with_a_rows_values_trains_that_trial_alone():
    best = min(run(f"{SMALL} {RATE} {budget(3, 'halving=true')}"), key=lambda row: row["status"] != "ok")
    (again,) = run(f"out/config.yaml optim.lr={best['optim.lr']}", out="again")
    assert outcome(again) == outcome(best)


def test_later_rounds_gather_where_validation_was_good():
    rows = run(f"{SMALL} {RATE} {budget(54)}")
    errors = list(map(float, column(rows, "val_rmse")))
    good = sorted(errors[:18])[4]  # Chance would put a quarter of the last round here.
    assert sum(error <= good for error in errors[36:]) > 9


def test_test_figures_guide_nothing(monkeypatch):
    line = f"{SMALL} {RATE} {budget(21, 'halving=true')}"
    rows, honest = run(line), Run.train

    def blinded(*arguments, **options):
        standings = honest(*arguments, **options)
        for one in standings:
            one.rows[:] = [{k: v for k, v in row.items() if not k.startswith("test_")} for row in one.rows]
        return standings

    monkeypatch.setattr(Run, "train", blinded)
    assert run(line, out="blind") == rows


def test_halving_drops_the_worst_settings_whole_and_spares_the_rest():
    line = f"{SMALL} optim.schedule=cosine {RATE} seed=0,1"
    rows = run(f"{line} {budget(36, 'halving=true')}")
    ends = Counter((row["status"], row["epochs"]) for row in rows)
    assert ends == {("dropped", "1"): 24, ("dropped", "3"): 8, ("ok", "9"): 4}
    assert column(rows[::2], "epochs") == column(rows[1::2], "epochs")
    assert rows[facts()["chosen"][0]]["status"] == "ok"
    assert column(table("out/summary.csv"), "ok") == ["2"] * 2 + ["0"] * 16

    whole = run(f"{line} {budget(36)}", out="whole")
    assert all(row == whole[i] for i, row in enumerate(rows) if row["status"] == "ok")
    assert table("out/summary.csv")[0]["optim.lr"] in column(table("whole/summary.csv")[:3], "optim.lr")


def test_halving_takes_a_plain_grid_too():
    rows = run(f"{SMALL.removeprefix('-m')} optim.lr=1e-6,0.01,1e-5 hydra.sweeper.halving=true")
    assert column(rows, "status") == ["dropped", "ok", "dropped"]


def test_the_rungs_follow_the_epochs_that_the_data_brings():
    Path("data.csv").write_text("x,y\n" + "".join(f"{n % 7 + n / 99},{n % 2}\n" for n in range(40)))
    keys = "task=table task.path=data.csv task.target=y ensemble=false model.hidden=2"
    rows = run(f"-m {keys} optim.lr=0.01,0.02 hydra.sweeper.halving=true")
    dropped, ended = sorted(int(row["epochs"]) for row in rows)
    assert (dropped, ended) == (44, 400)


def test_a_small_space_is_tried_once_and_a_key_varies_only_where_it_applies():
    axes = "model=mlp,rbf model.activation=tanh,relu model.hidden=int(interval(2,3))"
    rows = run(f"-m task=points train.epochs=1 {axes} {budget(1000)}")
    assert Counter(column(rows, "model.activation")) == {"tanh": 2, "relu": 2, "": 2}


def test_a_search_repeats_resumes_and_extends(monkeypatch, capsys):
    line = f"{SMALL} {RATE} {budget(24, 'halving=true')}"
    rows = run(line)
    assert train("out/config.yaml out=again") == 0 and table("again/results.csv") == rows
    other = run(f"{SMALL} {RATE} {budget(2, 'seed=1')}", out="other")
    assert column(other, "optim.lr") != column(rows[:2], "optim.lr")

    calls, honest = [], Run.train

    def interrupted(*arguments, **options):
        calls.append(1)
        if len(calls) in (2, 7):
            raise KeyboardInterrupt
        return honest(*arguments, **options)

    monkeypatch.setattr(Run, "train", interrupted)
    assert [train(line, "out=cut", "tensorboard=none", "report=false") for _ in range(2)] == [130, 130]
    assert run(line, out="cut") == rows

    kept = {path: text for path, text in contents("out/jobs").items() if path.name == "record.json"}
    longer = run(f"{SMALL} {RATE} {budget(30, 'halving=true')}")
    assert longer[:24] == rows and len(longer) == 30
    assert kept.items() <= contents("out/jobs").items()
    assert list(map(len, json.loads(Path("out", rounds.SEARCH).read_text())["rounds"])) == [18, 6, 6]

    capsys.readouterr()
    assert train(line.replace("0.1))", "0.2))"), "out=out", "tensorboard=none", "report=false") == 2
    assert "optim.lr was tag(log,interval(1e-05,0.1)), and is now" in capsys.readouterr().err


MISTAKES = {
    "optim.lr=interval(1,0)": "from a lower number to a higher",
    "optim.lr=interval(0,inf)": "both finite",
    "optim.lr=tag(log,interval(0,1))": "must start above 0",
    "optim.lr=tag(lgo,interval(1,2))": "The only one is log",
    "optim.momentum=interval(0,2)": "optim.momentum must be",
    "model.hidden=interval(3,30)": "Write int(interval(...))",
    "seed=int(interval(0,9))": "is not searched",
    f"seed=0,1 {budget(8)}": "nothing to search",
    f"{RATE} seed=range(4) {budget(3)}": "must be at least 4",
    f"{RATE} {budget('many')}": "n_trials must be a whole number",
    f"{RATE} {budget(10**9)}": "can have at most",
    f"{RATE} task=digits,points": "Run a search for each",
    f"{RATE} train.inner_folds=1,3": "the same train.inner_folds",
    f"{RATE} task.folds=3": "guided by their test rows",
    f"{RATE} hydra/sweeper=basic": "needs a search",
    "model=rbf model.hidden=tag(log,int(interval(2,5000)))": "the training rows",
}


@pytest.mark.parametrize(("line", "message"), MISTAKES.items())
def test_a_mistake_is_one_line_and_writes_nothing(line, message, capsys):
    assert train(f"-m {line}") == 2
    said = capsys.readouterr().err
    assert message in said and said.count("\n") == 1
    assert not contents(".")


@given(st.floats(-1e6, 1e6), st.floats(1e-6, 1e6), st.floats(0, 1))
def test_rounding_stays_inside_the_interval_and_close(low, width, share):
    interval, value = Interval(low, low + width, log=False), min(low + share * width, low + width)
    assert low <= interval.rounded(value) < interval.high
    assert abs(interval.rounded(value) - value) <= 0.02 * width
