"""The command, its verdicts and its keys, on the quick experiments."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mlpkit.experiments
from mlpkit.cli import main
from mlpkit.experiments import gradient_descent
from mlpkit.reproduce import Lesson, above, at_least, at_most, below, exactly, falling, near, options
from mlpkit.reproduce.catalogue import catalogue


def reproduce(words, folder):
    return main(["reproduce", *words.split(), "--out", str(folder)])


def claims(folder):
    with (folder / "claims.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_list_has_every_experiment_and_does_not_wait_for_torch():
    code = "import sys; from mlpkit.cli import main; main(['reproduce']); sys.exit('torch' in sys.modules)"
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert [line.split()[0] for line in lines[:-2]] == list(catalogue())
    assert "(weights, examples, rate)" in next(line for line in lines if line.startswith("backprop"))


def test_the_manual_names_every_key_and_its_examples_run(tmp_path):
    manual = (Path(__file__).parents[1] / "docs/lectures.md").read_text(encoding="utf-8")
    for name, experiment in catalogue().items():
        keys = re.search(rf"^\| `{name}` \|.*\|(.*)\|$", manual, re.MULTILINE)[1]
        assert re.findall(r"`(\w+)`", keys) == experiment.keys()
    names, lesson = {}, Lesson(catalogue()["logic-gates"], tmp_path)
    for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(block, names)
    names["run"](lesson)
    assert [claim.holds for claim in lesson.claims] == ["true"]


@pytest.mark.parametrize("experiment", catalogue().values(), ids=catalogue())
def test_each_default_can_be_typed_as_the_page_shows_it(experiment):
    run = experiment.load()
    assert list(options.defaults(run)) == experiment.keys()
    assert options.parse(run, options.spelled(options.defaults(run))) == {}


@pytest.mark.parametrize(
    ("test", "passing", "failing"),
    [
        (exactly([1, 1]), [1, 1], 1),
        (near([1, 2], 0.1), [1.05, 2], [1, 2.2]),
        (at_least(1), [1, 2], [0.9, 2]),
        (at_most(1), 1, 1.1),
        (above(1), 1.1, 1),
        (below(1), 0.9, 1),
        (falling(), [3, 2, 1], [3, 2, 2]),
    ],
)
def test_a_test_can_fail_and_nothing_broken_passes(test, passing, failing):
    assert test.passes(passing)
    assert not any(map(test.passes, [failing, np.nan, np.inf, -np.inf, [], [np.inf, 1]]))


def test_a_false_claim_fails_the_command_and_the_page_is_still_written(tmp_path, monkeypatch, capsys):
    descend = gradient_descent.descend
    monkeypatch.setattr(gradient_descent, "descend", lambda *given: descend(*given) * 1.01)
    assert reproduce("gradient-descent", tmp_path) == 1
    assert [claim["holds"] for claim in claims(tmp_path)] == ["false", "true", "true", "true"]
    assert "false: gradient-descent: w from 4" in capsys.readouterr().out
    assert "3 true, 1 false" in (tmp_path / "index.html").read_text(encoding="utf-8")


def test_a_varied_experiment_judges_only_what_always_holds(tmp_path):
    assert main(["reproduce", "Gradient_Descent", "rate=.25", "--out", str(tmp_path), "start=-8"]) == 0
    first, *others = claims(tmp_path)
    assert first["measured"] == "[-8, -4, -2, -1]"
    assert first["reason"] == "Varied by rate=0.25 start=-8.0. The test would fail."
    assert [claim["holds"] for claim in [first, *others]] == ["uncheckable", "uncheckable", "true", "true"]


def test_backprop_takes_other_weights_and_examples(tmp_path):
    # With zero weights c = d = 1/2, so δ_d = 1/8 and δ_c = 0.
    assert reproduce("backprop weights=0,0,0,0,0 examples=[1,1,1] rate=2", tmp_path) == 0
    *checked, answer = claims(tmp_path)
    assert {claim["holds"] for claim in checked} == {"true"}
    assert answer["measured"].endswith("w_c0 = 0.00000, w_cd = 0.12500, w_d0 = 0.25000")


def test_xor_says_when_no_bias_serves(tmp_path):
    assert reproduce("xor output=[1,1]", tmp_path) == 0
    assert claims(tmp_path)[-1]["measured"] == "no bias at all"


def test_all_says_its_time_first_and_goes_on_past_missing_data(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLPKIT_DATA", str(tmp_path / "nothing"))
    some = [catalogue()[name] for name in ("vowels", "gradient-descent")]
    monkeypatch.setattr(mlpkit.experiments, "EXPERIMENTS", some)
    assert reproduce("all", tmp_path) == 0
    assert capsys.readouterr().out.startswith("2 experiments take about ")
    missing, *others = claims(tmp_path)
    assert (missing["experiment"], missing["holds"]) == ("vowels", "uncheckable")
    assert "mlpkit download vowels" in missing["reason"]
    assert {claim["holds"] for claim in others} == {"true"}
    assert reproduce("vowels", tmp_path) == 2


@pytest.mark.parametrize("name", ["index.html", "claims.csv"])
def test_a_users_own_file_is_not_replaced(name, tmp_path, capsys):
    (tmp_path / name).write_text("mine")
    assert reproduce("gradient-descent", tmp_path) == 2
    assert f"{name} is not from mlpkit reproduce" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_second_run_replaces_the_first_with_the_same_bytes(tmp_path):
    runs = []
    for _ in range(2):
        assert reproduce("gradient-descent", tmp_path) == 0
        runs.append({path: path.read_bytes() for path in tmp_path.rglob("*.*")})
    assert runs[0] == runs[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("encodr", "Did you mean encoder?"),
        ("all hidden=3", "Only one experiment"),
        ("encoder width=2", "defaults are hidden=3 epochs=5000"),
        ("encoder 2", "does not take '2'"),
        ("logic-gates low=0", "It has no keys"),
        ("encoder hidden=0", "a whole number from 1 to 16"),
        ("encoder hidden=2.5", "a whole number"),
        ("encoder hidden=True", "a whole number"),
        ("encoder hidden=", "a whole number"),
        ("backprop rate=nan", "a number from 0 to 100"),
        ("backprop rate=1e999", "a number from 0 to 100"),
        ("backprop examples=1,0,-1", "a target from 0 to 1"),
        ("backprop weights=[1,2]", "5 numbers"),
        ("backprop examples=[[1,0,1],[0,1]]", "up to 16 rows of 3 numbers"),
        ("backprop examples=" + "[1,0,1]," * 17, "up to 16 rows"),
        ("backprop examples=" + "[" * 1000, "up to 16 rows"),
        ("backprop rate=" + "1" * 3000, "at most 2,000 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_gets_one_line_and_writes_nothing(words, message, tmp_path, capsys):
    assert reproduce(words, tmp_path / "out") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()
