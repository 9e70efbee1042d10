"""`evolve`: each method learns, repeats itself, and gives back what `fit` would."""

import random
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from mlpkit import MLP, RBF, InputError, Result, ThresholdNetwork, fit
from mlpkit.training.evolution import METHODS, evolve
from mlpkit.training.evolution.expressions import evaluate, places, written

X, Y = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0]
POINTS = torch.from_numpy(np.random.default_rng(0).normal(size=(40, 2))).float()


def blank(outputs=1, low=0):
    return ThresholdNetwork(
        [(np.zeros((4, 2)), np.zeros(4)), (np.zeros((outputs, 4)), np.zeros(outputs))], low
    )


def weights(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


@pytest.mark.parametrize(
    ("method", "network"), [*product(METHODS, [MLP([2, 4, 1]), blank()]), (METHODS[0], blank(low=-1))]
)
def test_each_method_solves_xor(method, network):
    before = weights(network)
    result = evolve(network, X, Y, method=method, threshold=0.01)
    assert isinstance(result, Result)
    assert (result.reason, result.status) == (["threshold"], ["ok"])
    assert type(found := result.networks[0]) is type(network)
    assert (found(X)[:, 0] > 0.5).tolist() == Y
    assert (result.history["train_loss"].diff() <= 0).all()
    assert weights(network).equal(before)


@pytest.mark.parametrize("method", METHODS)
def test_a_seed_fixes_the_result_whatever_its_neighbours_and_no_global_generator_moves(method):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before, networks = states(), [MLP([2, 3, 1], seed=seed) for seed in range(3)]
    options = {"method": method, "generations": 6, "candidates": 10}
    together, alone = (evolve(own, X, Y, **options) for own in (networks, networks[2]))
    assert together.state.weights[2].equal(alone.state.weights[0])
    assert not evolve(networks[2], X, Y, seed=9, **options).state.weights.equal(alone.state.weights)
    assert states() == before


@pytest.mark.parametrize("method", METHODS)
def test_the_curves_are_those_of_the_network_that_is_kept(method):
    y, held = POINTS[:, :1].sin(), (POINTS[:10], POINTS[:10, :1].sin() / 2)
    network = MLP([2, 20, 1], "tanh", "linear", seed=1)
    nn.init.constant_(network.biases[1], 2)
    result = evolve(network, POINTS, y, method=method, candidates=10, validation=held, patience=3, spread=0.2)
    (found,), (best,), history = result.networks, result.best_epoch, result.history
    assert result.reason == ["patience"]
    assert result.epochs == [best + 3]
    losses = [((found(x) - wanted).square().mean() / 2).item() for x, wanted in ((POINTS, y), held)]
    kept = [history[name][0, best - 1].item() for name in ("train_loss", "val_loss")]
    assert best > 0
    assert losses == pytest.approx(kept, 1e-4)
    assert losses[1] <= history["val_loss"].min() * 1.0001


def test_a_generation_of_threshold_networks_is_one_pass(monkeypatch):
    calls, step = [], ThresholdNetwork._step
    monkeypatch.setattr(ThresholdNetwork, "_step", lambda *given: calls.append(1) or step(*given))
    evolve([blank()] * 3, X, Y, generations=10, method="genetic_algorithm")
    assert 10 <= len(calls) < 20


def test_accuracy_with_several_threshold_outputs_is_that_of_classify():
    y = (POINTS > 0).sum(1)
    result = evolve(blank(3), POINTS, y, generations=3, method="evolutionary_programming")
    assert (
        result.history["train_accuracy"][0, -1] == (result.networks[0].classify(POINTS) == y).double().mean()
    )


def test_an_expression_worked_by_hand():
    variables = places([(2, 2), (1, 2), (2,), (1,)])
    expression = ("subtract", "multiply", 10.0, "layer", "add", "source", "multiply", 0.5, "unit")
    assert written(expression) == "((10.0 * layer) - (source + (0.5 * unit)))"
    assert evaluate(expression, variables).tolist() == [-1, -2, -1.5, -2.5, 9, 8, 0, -0.5, 10]


def test_the_expression_that_is_handed_back_gives_the_weights():
    result = evolve(MLP([2, 4, 1]), X, Y, method="genetic_programming", generations=15)
    names = places([(4, 2), (1, 4), (4,), (1,)]) | {"sin": np.sin, "tanh": np.tanh}
    np.testing.assert_allclose(weights(result.networks[0]), eval(result.expressions[0], names), 1e-6, 1e-6)


@pytest.mark.parametrize("network", [RBF([2, 3, 1]), nn.Sequential(nn.Linear(2, 1))], ids=["rbf", "own"])
def test_other_networks_improve_and_can_go_on_with_fit(network):
    y = POINTS.sum(1, keepdim=True)
    result = evolve(network, POINTS, y, generations=25, candidates=16, spread=0.2)
    losses = result.history["train_loss"][0]
    assert losses[-1] < losses[0] / 2
    assert fit(result.networks, POINTS, y, epochs=1, lr=1e-5).history["train_loss"][0, 0] < 1.1 * losses[-1]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"method": "ga"}, "genetic_algorithm"),
        ({"candidates": 3}, "at least 4"),
        ({"candidates": 10**8}, "at most"),
        ({"spread": 0}, "spread"),
        ({"epochs": 5}, "generations"),
        ({"patience": 5}, "validation"),
    ],
)
def test_bad_options_are_refused(options, said):
    with pytest.raises(InputError, match=said):
        evolve(MLP([2, 2, 1]), X, Y, **options)


@pytest.mark.parametrize("method", METHODS)
def test_only_weights_within_receptive_fields_compete(method):
    x = torch.rand(80, 4, generator=torch.Generator().manual_seed(0))
    y = (x[:, 3:] > x[:, 2:3]).float()
    result = evolve(MLP([4, 2, 1], fields=[[0, 2], [1, 3]]), x, y, method=method, generations=4, loss="sse")
    loss = (result.networks[0](x) - y).square().mean() / 2
    assert result.history["train_loss"][0, -1].item() == pytest.approx(loss.item(), 1e-4)


def test_a_threshold_network_refuses_signs_for_classes():
    with pytest.raises(InputError, match="Write -1 as 0"):
        evolve(blank(low=-1), X, [-1, 1, 1, -1])


def test_the_manual_s_examples_run():
    for page in ("evolution", "diagnose"):
        text = (Path(__file__).parent.parent / f"docs/{page}.md").read_text()
        exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
