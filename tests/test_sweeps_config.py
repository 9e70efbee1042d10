"""Trials' configs: against stock Hydra, their defaults, and the docs."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from sweeping import OWN, column, in_empty_folder, make_trials, run, train  # noqa: F401

from mlpkit.engines import ENGINES, LOSSES, MOMENTS
from mlpkit.errors import InputError
from mlpkit.networks.mlp import ACTIVATIONS
from mlpkit.networks.network import OUTPUTS
from mlpkit.sweeps import driver
from mlpkit.sweeps.config.defaults import settle
from mlpkit.sweeps.config.flat import AUTO, flatten
from mlpkit.sweeps.config.keys import CHOICES, COMMON, OWNERS
from mlpkit.sweeps.config.plain import propose
from mlpkit.sweeps.config.variants import Shape
from mlpkit.training.options import SCHEDULES

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def proposed(monkeypatch):
    """What `mlpkit train -m` would train."""

    def ask(line):
        seen = []
        done = driver.Outcome(Path(), [], [], [], {})
        monkeypatch.setattr(driver, "conduct", lambda proposals, *_: seen.extend(proposals) or done)
        assert train(f"-m {line} out=out") == 0
        return seen

    return ask


@pytest.mark.parametrize(
    "axes",
    [
        [["task=faces"], ["model.hidden=3", "model.hidden=[8,4]"], ["optim.lr=1e-2", "optim.lr=1"]],
        [["seed=1", "seed=2"], ["task.split_seed=${seed}"], ["model=mlp", "model=rbf"]],
        [["seed=3"], ["task.split_seed=${seed}", "task.split_seed=7"], ["train.patience=null"]],
        [["model={hidden:4}", "model={hidden:5,dropout:0.1}"], ["model.hidden=6", "model.hidden=7"]],
        [["model.hidden=6", "model.hidden=7"], ["model={hidden:4}"]],
        [["+n=2", "+n=3"], ["model.hidden=[${n},${n}]"], ["++seed=5"]],
        [
            ["+logger.a={_target_:x.y,v:'${seed}',w:1}"],
            ["logger.a.w=2", "logger.a.w=3"],
            ["seed=0", "seed=1"],
        ],
        [["+callbacks.a={_target_:x.y,v:1}"], ["~callbacks.a.v"], ["optim=adam", "optim=sgd"]],
        [
            ["task=points"],
            ["model=net"],
            ["model.width=1", "model.width=2"],
            ["task.kind='a,b'", "task.kind=c"],
        ],
    ],
)
def test_each_trial_is_what_stock_hydra_composes(axes, proposed):
    sweeps = [
        f"{axis[0].partition('=')[0]}={','.join(one.partition('=')[2] for one in axis)}" for axis in axes
    ]
    ours = proposed(" ".join(f'"{sweep.rstrip("=")}"' for sweep in sweeps))
    stock = []
    with initialize_config_module("mlpkit.conf", version_base="1.3"):
        for overrides in itertools.product(*axes):
            cfg = compose("mlpkit", [*overrides, "out=out", f"hydra.searchpath=['file://{OWN}']"])
            stock.append(flatten(OmegaConf.to_container(cfg, resolve=True)))
            stock[-1].pop("n", None)
    assert [json.dumps(one.config, sort_keys=True) for one in ours] == [
        json.dumps(one, sort_keys=True) for one in stock
    ]


def test_a_key_varies_only_the_trials_that_it_applies_to(proposed):
    line = "model.activation=tanh,relu model=mlp,rbf optim=sgd,adam optim.momentum=0,0.5 model.width=0.3"
    trials = make_trials(proposed(line), lambda config: Shape(True))
    keys = ("model.activation", "model.width", "optim.momentum")
    found = [tuple(trial.config.get(key) for key in keys) for trial in trials]
    models = [("tanh", None), ("relu", None), (None, 0.3)]
    assert sorted(found, key=str) == sorted([(*m, o) for m in models for o in (0, 0.5, None)], key=str)

    trials = make_trials(
        proposed("model.hidden=0,4,[4] model.activation=tanh,relu"), lambda config: Shape(True)
    )
    assert [list(trial.swept.values()) for trial in trials] == [[0], [4, "tanh"], [4, "relu"]]


def test_plain_python_proposes_what_the_command_line_does(proposed):
    grid = {"task": list(CHOICES["task"]), "model": ["mlp", "rbf"], "model.width": [1, 2], "out": ["out"]}
    grid["task.path"] = ["data"]
    line = f"task={','.join(CHOICES['task'])} model=mlp,rbf model.width=1,2 task.path=data"
    plain, typed = (
        make_trials(given, lambda config: Shape(True)) for given in (propose(grid), proposed(line))
    )
    assert [(t.config, t.swept) for t in plain] == [(t.config, t.swept) for t in typed]


def test_plain_python_takes_arrays_tuples_and_paths():
    grid = {
        "optim.lr": np.array([0.1, 1]),
        "seed": np.arange(1),
        "model.hidden": [(8, 4)],
        "out": [Path("a")],
    }
    found = [[one.config[key] for key in grid] for one in propose(grid)]
    assert repr(found) == "[[0.1, 0, [8, 4], 'a'], [1.0, 0, [8, 4], 'a']]"
    for values in (10, "vowels", [], range(0)):
        with pytest.raises(InputError, match="task needs a list"):
            propose({"task": values})


def test_a_range_of_fractions_has_the_values_that_one_would_type(proposed):
    assert [one.config["optim.lr"] for one in proposed("optim.lr=range(0.1,0.4,0.1)")] == [0.1, 0.2, 0.3]


def test_a_users_experiment_hides_a_built_in_one_and_the_command_line_narrows_it(proposed):
    assert [one.config["model.hidden"] for one in proposed("experiment=digits")] == [5] * 6
    assert [one.swept for one in proposed("experiment=digits model=mlp seed=7,8")] == [
        {"seed": 7},
        {"seed": 8},
    ]


@pytest.mark.parametrize(("name", "task"), [("face-pose", "faces"), ("vowels", "vowels")])
def test_built_in_experiments_set_mlp_against_rbf(name, task, proposed):
    found = {
        (one.config["task._target_"], one.config["model._target_"]) for one in proposed(f"experiment={name}")
    }
    assert found == {(f"mlpkit.data.{task}.{task}", f"mlpkit.{model}") for model in ("MLP", "RBF")}


def combinations():
    groups = {group: list(names) for group, names in CHOICES.items()}
    groups["task"] = [name for name in groups["task"] if "task.path" not in CHOICES["task"][name]]
    for more in (
        {"train.loss": [AUTO, *LOSSES], "train.batch_size": [AUTO, 1, "full"]},
        {"model.output": list(OUTPUTS), "model.activation": [AUTO, *ACTIVATIONS]},
        {"task.target": ["person", "expression", "sunglasses"]},
    ):
        yield from (proposal.config for proposal in propose(groups | more))


def test_every_combination_has_defaults_that_fit_together():
    for config in combinations():
        settled = settle(config, classification=True)
        assert all(settled[key] == value for key, value in config.items() if value != AUTO)
        assert {key for key, value in settled.items() if value == AUTO} | {"select"} == {
            "engine",
            "device",
            "select",
            "ensemble",
            "train.inner_folds",
        }
        if config["train.loss"] == AUTO and settled["model.output"] == "softmax":
            assert settled["train.loss"] == "cross_entropy"


def test_writing_a_default_out_changes_no_other():
    """config.yaml relies on this."""
    for config in combinations():
        settled = settle(config, classification=True)
        for key in (key for key, value in config.items() if value == AUTO):
            assert settle(config | {key: settled[key]}, classification=True) == settled, key


def test_defaults_learn_whatever_the_model_optimiser_and_loss():
    line = "-m model=mlp,rbf optim=sgd,adam train.loss=sse,cross_entropy model.hidden=40"
    assert min(map(float, column(run(line), "val_accuracy"))) > 0.85
    rows = run("-m task=points task.rows=400 model=mlp,rbf,net optim=sgd,adam train.epochs=20", out="values")
    assert min(map(float, column(rows, "val_r2"))) > 0.9


def test_the_words_that_config_accepts_are_those_that_the_code_takes():
    from mlpkit.data import faces

    mlp = CHOICES["model"]["mlp"]
    for kind, taken in [
        (COMMON["engine"], ENGINES),
        (COMMON["train.loss"], LOSSES),
        (COMMON["optim.name"], MOMENTS),
        (COMMON["optim.schedule"], SCHEDULES),
        (mlp["model.activation"], ACTIVATIONS),
        (mlp["model.output"], OUTPUTS),
        (CHOICES["task"]["faces"]["task.target"], faces.TARGETS),
    ]:
        assert set(kind.words) == set(taken)


def test_every_key_is_documented():
    text = (DOCS / "config.md").read_text()
    assert [key for key in (*COMMON, *OWNERS) if f"`{key}`" not in text] == []
