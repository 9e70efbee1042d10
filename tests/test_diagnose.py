"""`mlpkit diagnose` on real run folders: each planted fault is found, and the printed remedy helps."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from browser import PHONE, overflows
from PIL import Image
from sweeping import contents, facts, in_empty_folder, run, sweep, table  # noqa: F401

from mlpkit import MLP, Task, fit
from mlpkit.cli import main
from mlpkit.diagnosis import Case, Curves, guess_idle, read_curves
from mlpkit.diagnosis.conflicts import conflicts
from mlpkit.diagnosis.probes import Prober

ONE = "task=table task.path=data.csv task.target=y ensemble=false model.hidden=32 train.epochs=60"
TANH = "model.activation=tanh model.hidden=10"
STEADY = "optim.schedule=constant"
SGD = f"{ONE} optim=sgd {STEADY} train.epochs=150"


def blobs(rows=300, inputs=2, apart=4.0):
    generator, y = np.random.default_rng(0), np.arange(rows) % 2
    x = generator.normal(size=(rows, inputs))
    x[:, :2] += apart * y[:, None]
    return pd.DataFrame(x).add_prefix("x").assign(y=np.array(["no", "yes"])[y])


def wave(rows=300, noise=0.05):
    generator = np.random.default_rng(0)
    x = generator.uniform(-2, 2, (rows, 2))
    y = np.sin(2 * x[:, 0]) + x[:, 1] + generator.normal(0, noise, rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def trained(frame, line, **options):
    frame.to_csv("data.csv", index=False)
    return run(shlex.join({word.partition("=")[0]: word for word in shlex.split(line)}.values()), **options)[
        0
    ]


def quickly(frame, line, *more, out="out"):
    """As `trained`, without the time that Hydra takes, and so with no config.yaml. Later words win."""
    frame.to_csv("data.csv", index=False)
    pairs = (word.split("=") for word in [*line.split(), *more])
    # In YAML, 1e-05 is text.
    grid = {key: [float(value) if "e-" in value else yaml.safe_load(value)] for key, value in pairs}
    return sweep(out, **grid)[0]


def tried(finding):
    return shlex.split(re.search("Try: (.*)", finding)[1])


@pytest.fixture
def diagnose(capsys):
    """The text, and each finding's by its title."""

    def call(*words, out="out"):
        capsys.readouterr()
        assert main(["diagnose", out, *words]) == 0
        text = capsys.readouterr().out
        return text, dict(re.findall(r"^\d\. (.*)\n((?:   .*\n)+)", text, re.MULTILINE))

    return call


def remedied(finding):
    """The results of the run, repeated with the finding's overrides."""
    return run("out/config.yaml", *tried(finding), out="again")[0]


def lines(finding):
    return {int(line) for line in re.findall(r"data\.csv, line (\d+)", finding)}


def lines_tested():
    return set(pd.read_csv("out/predictions.csv").query("split == 'test'")["row"])


NOISE = blobs(100, 60, 0).drop(columns="y").add_prefix("noise")
UNDECAYED = f"{ONE} optim.weight_decay=0"
# The data, the run, and the share of its validation loss that the remedy must get under.
FAULTS = {
    "Oscillating error": (wave(), f"{UNDECAYED} {TANH} {STEADY} optim.lr=1 train.epochs=auto", 0.5),
    "Too high a rate": (wave(), f"{ONE} {STEADY} optim.lr=0.5 model.hidden=[64,64]", 0.5),
    "Saturated hidden units": (wave(), f"{UNDECAYED} {TANH} optim.lr=5", 0.5),
    "Too few examples for the weights": (wave(100).join(NOISE), f"{UNDECAYED} task.validation=0.3", 0.95),
    "Overfitting": (
        wave(120, 1.0),
        f"{UNDECAYED} model.hidden=[64,64] train.epochs=300 task.validation=0.4",
        0.8,
    ),
    "Underfitting": (wave(), f"{ONE} {TANH} optim.lr=0.00001", 0.5),
}


@pytest.mark.parametrize("title", FAULTS)
def test_a_planted_fault_is_found_and_its_override_helps(title, diagnose):
    frame, line, share = FAULTS[title]
    before = quickly(frame, line)
    after = quickly(frame, line, *tried(diagnose()[1][title]), out="again")
    assert float(after["val_loss"]) < share * float(before["val_loss"])


def test_far_too_few_epochs_are_not_blamed_on_the_inputs(data_folder, diagnose):
    data_folder("vowels")
    sweep(task="vowels", train__epochs=9, seed=1, task__split_seed=1)
    assert tried(diagnose()[1]["Underfitting"]) == ["train.epochs=144"]


@pytest.mark.parametrize(
    ("frame", "model"),
    [(blobs(), ""), (wave(), ""), (wave(), "model=rbf"), (blobs(), "ensemble=true train.inner_folds=2")],
)
def test_a_healthy_run_has_no_finding_and_its_folder_is_only_read(frame, model, diagnose):
    quickly(frame, f"{ONE} train.epochs=40 {model}")
    before = contents("out")
    text, found = diagnose()
    assert not found
    assert "No findings." in text
    assert contents("out") == before


@pytest.mark.parametrize("kind", ["classes", "values"])
def test_wrong_targets_are_named_by_line_but_never_a_test_row(kind, diagnose):
    frame, planted = blobs(apart=6) if kind == "classes" else wave(), np.arange(5, 300, 19)
    wrong = frame.y[planted].map({"yes": "no", "no": "yes"}) if kind == "classes" else frame.y[planted] + 5
    frame.loc[planted, "y"] = wrong
    before = quickly(frame, UNDECAYED)
    finding = diagnose()[1]["Conflicting examples"]
    assert set(planted + 2) & lines_tested()
    assert lines(finding) == set(planted + 2) - lines_tested()
    after = quickly(frame, UNDECAYED, *tried(finding), out="again")
    assert float(after["train_loss"]) < 0.2 * float(before["train_loss"])
    assert "Conflicting examples" not in diagnose(out="again")[1]


def pruned(x, y):
    task, recipe = Task.from_arrays(x, y), {"lr": 0.01, "epochs": 30}
    network = MLP([task.inputs, 16, 1], "relu", "sigmoid" if task.classification else "linear")
    result = fit(network, task.x, task.y, rows=task.train, validation_rows=task.validation, **recipe)
    case = Case.of(task, network, result, may_omit=True, **recipe)
    return case, conflicts(case, Prober(case), {})


@pytest.mark.parametrize("kind", ["rare class", "mostly zero", "long tail"])
def test_targets_that_are_unevenly_spread_are_no_conflict(kind):
    generator = np.random.default_rng(0)
    x, size = generator.normal(size=(1000, 4)), generator.normal(size=1000)
    rare = generator.random(1000) < 1 / (1 + np.exp(3 - x[:, 0]))
    y = {"rare class": rare, "mostly zero": rare * (10 + size), "long tail": np.exp(1.4 * size)}[kind]
    check = pruned(x, y)[1]
    assert not check.found
    assert "spread so unevenly" in check.evidence


def test_omitting_rows_is_scored_in_the_same_units_as_keeping_them():
    frame = wave()
    frame.loc[:9, "y"] += 30
    case, check = pruned(frame[["x0", "x1"]].to_numpy(), frame.y.to_numpy())
    figures = re.findall(r"-?\d+\.\d+(?:e-\d+)?", Prober(case).remedy(list(check.options)).effect)
    after, before, loss_after, loss_before = map(float, figures)
    assert loss_after / loss_before == pytest.approx((1 - after) / (1 - before), rel=0.05)


def test_checks_that_the_curves_cannot_bear_out():
    def verdicts(**history):
        return {check.name: check.verdict for check in read_curves(Curves(history, {}), 99, 99, "", 0.7)}

    assert set(verdicts().values()) == {"skipped"}
    falling, rising = torch.linspace(0.6, 0.1, 20), torch.linspace(0.6, 40, 20)
    assert verdicts(train_loss=falling, val_loss=rising)["overfitting"] == "found"
    assert verdicts(train_loss=100 * falling, val_loss=rising)["overfitting"] == "passed"


def test_rows_that_are_not_covered(diagnose):
    frame = wave().assign(**{"serial no.": np.arange(300), "day": np.arange(300)})
    frame.loc[240:, "serial no."] += 10**6
    frame["serial no."] += np.random.default_rng(0).random(300)
    frame[240:].to_csv("later.csv", index=False)
    before = trained(frame[:240], f"{ONE} task.validation=later.csv task.drop=day optim.weight_decay=0")
    finding = diagnose()[1]["Inputs that the training set does not cover"]
    assert "serial no. is beyond its range" in " ".join(finding.split())
    assert "later.csv, line" in finding
    assert "and 40 more" in finding
    assert diagnose("--all-rows")[0].count("later.csv, line") == 60
    assert float(remedied(finding)["val_loss"]) < 0.5 * float(before["val_loss"])


def test_test_rows_change_nothing(diagnose):
    texts = []
    for out, test in (("near", wave(50, 0.1)), ("far", wave(80) * -100)):
        test.to_csv("test.csv", index=False)
        quickly(wave(), f"{ONE} task.test=test.csv optim.lr=0.5 train.epochs=20", out=out)
        texts.append(diagnose(out=out)[0].replace(out, ""))
    assert texts[0] == texts[1]


def test_rbf_units_that_reach_no_row(diagnose):
    before = quickly(wave(), line := f"{ONE} model=rbf model.width=0.003")
    finding = diagnose()[1]["Saturated hidden units"]
    assert float(quickly(wave(), line, *tried(finding), out="again")["val_loss"]) < 0.2 * float(
        before["val_loss"]
    )


def test_a_diverged_run_and_the_command_that_mends_it(diagnose):
    assert trained(wave(), f"{SGD} optim.lr=1000", status=1)["status"] == "diverged"
    text, found = diagnose()
    assert "stopped being finite" in found["Too high a rate"]
    assert float(run(text.splitlines()[-1].removeprefix("mlpkit train"), out="again")[0]["val_r2"]) > 0.9


@pytest.mark.parametrize(
    "axis", ["optim.lr=0.01,0.7", "'optim.lr=interval(0.6,0.8)' hydra.sweeper.n_trials=2"]
)
def test_a_sweep_gives_its_chosen_trial_or_one_that_is_named(axis, diagnose):
    trained(wave(), f"-m {ONE} {STEADY} {axis} seed=0,1")
    rows = table("out/results.csv")
    assert diagnose()[0].startswith(f"Trial {facts()['chosen'][0]} of out")
    worst = max(rows, key=lambda row: float(row["val_loss"]))
    text, found = diagnose("--trial", worst["trial"])
    assert "Too high a rate" in found
    again = run(text.splitlines()[-1].removeprefix("mlpkit train"), out="again")
    assert len(again) == 2
    assert max(float(row["val_loss"]) for row in again) < 0.5 * float(worst["val_loss"])


def test_folds_and_the_final_trial_that_holds_nothing_out(diagnose):
    quickly(blobs(), f"{ONE} task.folds=2 train.epochs=20")
    assert "validation rows lie outside" in diagnose()[0]
    text, found = diagnose("--trial", "2")
    assert not found
    assert "It takes validation rows" in text


def test_pictures_are_named_by_file(diagnose):
    generator = np.random.default_rng(0)
    for number in range(80):
        name = ["dark", "light"][(number % 2) ^ (number < 8)]
        Path("photos", name).mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(0, 100, (6, 6), np.uint8) + 150 * (number % 2)
        Image.fromarray(pixels).save(f"photos/{name}/{number}.png")
    run("task=images task.path=photos task.size=6 task.test=0 ensemble=false train.epochs=20")
    named = re.findall(r"(\d+)\.png", diagnose()[1]["Conflicting examples"])
    assert sorted(map(int, named)) == list(range(8))


def test_moved_and_changed_data(diagnose):
    trained(wave(), FAULTS["Oscillating error"][1])
    whole = diagnose()[1]
    Path("data.csv").rename("moved here.csv")
    text, found = diagnose()
    assert "give --data" in " ".join(text.split())
    assert list(found) == ["Oscillating error"]
    text, found = diagnose("--data", "moved here.csv")
    assert found == whole
    assert run(text.splitlines()[-1].removeprefix("mlpkit train"), out="again")
    wave(200).to_csv("data.csv", index=False)
    assert "300 rows then, 200 now" in " ".join(diagnose()[0].split())


@pytest.mark.parametrize(("first", "idle"), [(0.3, 0.3), (40.0, 2 * np.log(2))])
def test_a_first_epoch_that_blew_up_is_not_taken_for_the_idle_loss(first, idle):
    assert guess_idle(Curves({"train_loss": torch.tensor([first, 0.2])}, {}), outputs=2) == pytest.approx(
        idle
    )


def test_a_folder_s_code_runs_only_when_trusted(diagnose, capsys, monkeypatch):
    run("task=points model=net train.epochs=10")
    monkeypatch.delitem(sys.modules, "own_parts")
    assert main(["diagnose", "out"]) == 2
    assert "add --trust" in capsys.readouterr().err
    assert "own_parts" not in sys.modules
    assert "Passed" in diagnose("--trust")[0]


def test_mistakes_get_one_line(capsys):
    sweep(task="digits", model__hidden=2, train__epochs=1)
    for words, said in (
        ("nowhere", "holds no run"),
        ("out --trial 1", "trials 0 to 0"),
        ("out --data a", "none"),
    ):
        capsys.readouterr()
        assert main(["diagnose", *words.split()]) == 2
        assert said in capsys.readouterr().err


def test_help_does_not_wait_for_torch():
    code = "import sys, mlpkit.cli\ntry: mlpkit.cli.main(['diagnose', '-h'])\nfinally: print('torch' in sys.modules)"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--trial" in out
    assert out.endswith("False\n")


def test_the_report_has_the_quick_checks(visit):
    frame = blobs().replace({"yes": "<b>yes</b>"})
    quickly(pd.concat([frame, frame[:8:2].assign(y="<b>yes</b>")]), f"{ONE} task.test=0 report=true")
    page = visit(Path("out/report.html"), PHONE)
    assert page.locator(".finding h4").all_text_contents() == ["Conflicting examples"]
    named = page.locator(".finding li").all_text_contents()
    assert named[:2] == ["data.csv, line 2 (no)", "data.csv, line 302 (<b>yes</b>)"]
    assert page.inner_text(".checklist pre") == "mlpkit diagnose out --trial 0"
    assert not overflows(page)

    quickly(frame, f"{SGD} optim.lr=1000000000 report=true", out="lost")
    assert "optim.lr=0.01" in visit(Path("lost/report.html")).inner_text(".finding")
