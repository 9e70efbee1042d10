import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from mlpkit import MLP, RBF, InputError, Result, co_learn, fit, fit_virtual
from mlpkit.experiments.few_labels import judge
from mlpkit.reproduce import Experiment, Lesson

GENERATOR = np.random.default_rng(0)
X, EXTRA = (torch.from_numpy(GENERATOR.normal(size=(rows, 3))).float() for rows in (12, 40))
CLASSES = torch.arange(12) % 3
CODES = 0.1 + 0.8 * torch.eye(3)
OPTIONS = {"lr": 0.05, "batch_size": 4, "engine": "fused"}

# The outputs, y, further options, and how an answer is written as a label.
KINDS = {
    "classes": (3, "softmax", CLASSES, {}, lambda out: out.argmax(1)),
    "two classes": (1, "sigmoid", CLASSES % 2, {}, lambda out: (out[:, 0] > 0.5).long()),
    "soft targets": (3, "sigmoid", CLASSES, {"targets": (0.1, 0.9)}, lambda out: out.argmax(1)),
    "coded": (3, "sigmoid", CODES[CLASSES], {}, lambda out: CODES[out.argmax(1)]),
    "values": (2, "linear", X[:, :2] * 2, {}, lambda out: out),
    "whole values": (1, "linear", torch.arange(12), {}, lambda out: out[:, 0]),
}


def networks(count, outputs=3, output="softmax"):
    return [MLP([3, 5, outputs], "tanh", output, seed=seed) for seed in range(count)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("method", "teachers"), [(fit_virtual, [0, 1, 2, 3]), (co_learn, [1, 0, 3, 2])])
def test_each_network_learns_its_teachers_labels(method, teachers, kind):
    outputs, output, y, options, label = KINDS[kind]
    given, options = networks(4, outputs, output), OPTIONS | options
    result = method(given, X, y, EXTRA, epochs=5, joint_epochs=3, **options)

    first = fit(given, X, y, epochs=5, **options).networks
    labels = [label(first[teacher](EXTRA).detach()) for teacher in teachers]
    assert not torch.equal(labels[0], labels[1])
    for network, own, trained in zip(first, labels, result.networks, strict=True):
        alone = fit(network, torch.cat([X, EXTRA]), torch.cat([y, own]), epochs=3, **options)
        torch.testing.assert_close(trained.state_dict(), alone.networks[0].state_dict())
    assert isinstance(result, Result)
    assert result.epochs == [3] * 4
    torch.testing.assert_close(given[0].state_dict(), networks(1, outputs, output)[0].state_dict())


@pytest.mark.parametrize("network", [RBF([3, 4, 3]), nn.Linear(3, 3)], ids=["rbf", "own"])
def test_other_networks_take_arrays_and_validation(network):
    x, y = X.double().numpy(), CLASSES.tolist()
    result = fit_virtual(network, x, y, EXTRA.tolist(), epochs=2, validation=(x, y), patience=5)
    assert result.history["val_accuracy"].shape == (1, 2)
    assert result.state.steps.tolist() == [4]  # 52 rows make two batches, and 12 only one.


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"networks": networks(3)}, "in pairs, got 3"),
        ({"unlabelled": EXTRA[:, :2]}, "unlabelled must have rows like those of x"),
        ({"unlabelled": EXTRA[:0]}, "unlabelled must have at least one row"),
        ({"unlabelled": EXTRA * torch.nan}, "unlabelled holds NaN"),
        ({"joint_epochs": -1}, "joint_epochs must be"),
        ({"rows": [0, 1]}, "rows does not apply"),
        ({"class_weight": "balanced"}, "a weight for each class"),
        ({"networks": networks(2, 3, "linear"), "optimizer": "sgd", "lr": [0.01, 1e9]}, "Network 1 diverged"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        co_learn(**{"networks": networks(2), "x": X, "y": CLASSES, "unlabelled": EXTRA, "epochs": 9} | change)


def test_the_manuals_example_runs():
    page = (Path(__file__).parent.parent / "docs/few-labels.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    task = names["task"]
    for network in names["result"].networks:
        assert (network(task.x[task.validation]).argmax(1) == task.y[task.validation]).float().mean() > 0.6


@pytest.mark.parametrize(
    ("gain", "holds"), [(2, "true"), (0.5, "uncheckable"), (-0.5, "uncheckable"), (-2, "refuted")]
)
def test_only_clear_harm_refutes_the_lecture(tmp_path, gain, holds):
    lesson = Lesson(Experiment("few", "Few labels", seconds=1), tmp_path)
    judge(lesson, gain + np.array([-1, 1, -1, 1]), "it helps")
    assert [claim.holds for claim in lesson.claims] == [holds]
