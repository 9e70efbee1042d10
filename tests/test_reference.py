"""Two anchors for the reference engine, which anchors all the others."""

import itertools

import numpy as np
import pytest
import torch

from mlpkit import MLP, RBF, fit
from mlpkit.engines import Examples, Recipe
from mlpkit.engines.reference import ReferenceEngine
from mlpkit.networks import Population

HEADS = [(output, "sse") for output in ("sigmoid", "tanh", "linear", "softmax")]
HEADS += [("sigmoid", "cross_entropy"), ("softmax", "cross_entropy")]
BODIES = {
    f"{activation}-{len(hidden)}-hidden": lambda output, a=activation, h=hidden: MLP([4, *h, 3], a, output)
    for activation, hidden in itertools.product(("sigmoid", "tanh", "relu"), ([5], [5, 1, 4]))
}
BODIES |= {
    "no-hidden": lambda output: MLP([4, 3], output=output),
    "dropout": lambda output: MLP([4, 7, 5, 3], "tanh", output, dropout=0.3, input_dropout=0.2),
    "rbf": lambda output: RBF([4, 5, 3], output),
}


@pytest.mark.parametrize(("output", "loss"), HEADS)
@pytest.mark.parametrize("body", BODIES)
def test_gradient_agrees_with_central_differences(body, output, loss):
    population = Population([BODIES[body](output).double()])
    generator = np.random.default_rng(0)
    x, weights = generator.normal(size=(6, 4)), torch.from_numpy(generator.normal(0, 0.6, population.size))
    data = (
        x,
        generator.random((6, 3)),
        generator.random(6),
        np.zeros(6, np.int32),
    )  # Soft targets, row weights.
    engine = ReferenceEngine(
        population, Recipe(output, loss, "sgd", 6), Examples(*map(torch.from_numpy, data))
    )
    rows = np.arange(6)

    def mean_loss(at):
        return engine.present(at, rows, 5, rows)[0][0] / 6

    steps = 1e-6 * torch.eye(population.size, dtype=torch.float64)
    differences = [(mean_loss(weights + step) - mean_loss(weights - step)) / 2e-6 for step in steps]
    gradient = engine.present(weights, rows, 5, rows)[1]
    assert np.abs(gradient).max() > 1e-3
    np.testing.assert_allclose(gradient, differences, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("engine", ["reference", "autograd", "fused"])
@pytest.mark.parametrize(
    ("shown", "momentum", "expected"),
    [
        (1, 0.0, [0.100851, 0.1, 0.100851, 0.118910, 0.134393]),
        (2, 0.0, [0.100851, 0.098799, 0.099650, 0.096455, 0.093568]),
        (2, 0.9, [0.101617, 0.098799, 0.100416, 0.113474, 0.124522]),
    ],
)
def test_qiu_exercise_3(engine, shown, momentum, expected):
    network = MLP([2, 1, 1])
    for parameter in network.parameters():
        torch.nn.init.constant_(parameter, 0.1)
    x, y = [[1, 0], [0, 1]][:shown], [1, 0][:shown]
    recipe = {
        "epochs": 1,
        "batch_size": 1,
        "optimizer": "sgd",
        "lr": 0.3,
        "momentum": momentum,
        "shuffle": False,
    }
    after = fit(network, x, y, engine=engine, device="cpu", **recipe).networks[0]
    wac_wbc_wc0_wcd_wd0 = torch.cat(
        [after.weights[0][0], after.biases[0], after.weights[1][0], after.biases[1]]
    )
    assert wac_wbc_wc0_wcd_wd0.tolist() == pytest.approx(expected, abs=6e-7)
