import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from mlpkit import MLP, RBF, InputError, fit
from mlpkit.networks import Population
from mlpkit.networks.fields import tiles


def test_the_digit_network_has_the_lectures_weights():
    assert sum(p.numel() for p in MLP([81, 120, 10]).parameters()) == 11_050


@pytest.mark.parametrize("kind", [MLP, RBF])
def test_initial_weights_depend_on_the_seed_alone(kind):
    before = torch.get_rng_state()
    a, b, c = (parameters_to_vector(kind([3, 4, 2], seed=seed).parameters()) for seed in (0, 0, 1))
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    assert torch.equal(before, torch.get_rng_state())


def test_dropout_acts_only_in_training_mode():
    network, x = MLP([50, 50, 1], dropout=0.5, input_dropout=0.5), torch.ones(2, 50)
    assert network(x)[0] != network(x)[0]
    assert network.eval()(x)[0] == network(x)[0]


def test_rbf_starts_from_clusters_their_spacing_and_ridge():
    generator = np.random.default_rng(0)
    middles = np.array([[0.0, 0], [6, 0]])
    x = torch.tensor(middles.repeat(200, 0) + generator.normal(0, 0.1, (400, 2)))
    y = torch.tensor(generator.normal(size=(400, 1))) + x[:, :1]
    network = RBF([2, 2, 1], ridge=0.5).double()
    network.initialise(x, y)
    assert network.centres[network.centres[:, 0].argsort()].detach().numpy() == pytest.approx(
        middles, abs=0.03
    )
    assert network.widths.tolist() == pytest.approx([3, 3], abs=0.02)
    # At the ridge solution, the penalised error has no slope.
    ((network(x) - y).square().sum() + 0.5 * network.weight.square().sum()).backward()
    assert max(network.weight.grad.abs().max(), network.bias.grad.abs().max()) < 1e-8


def test_rbf_is_precise_far_from_the_origin_and_smooth_at_a_centre():
    network = RBF([3, 4, 1])
    network.centres.data += 5000
    x = network.centres.detach().clone().requires_grad_()
    exact = torch.exp(-0.5 * (x.double()[:, None] - network.centres.double()).square().sum(2))
    assert torch.allclose(network.hidden(x).double(), exact, atol=1e-5)
    network(x).sum().backward()
    assert x.grad.isfinite().all()


def test_gradient_descent_moves_centres_widths_and_weights():
    x = torch.linspace(-3, 3, 100)[:, None]
    start, end = (
        fit(RBF([1, 4, 1]), x, (2 * x).sin(), epochs=epochs, lr=0.03).networks[0] for epochs in (0, 200)
    )
    assert all(not torch.allclose(a, b) for a, b in zip(start.parameters(), end.parameters(), strict=True))
    assert (end(x) - (2 * x).sin()).square().mean() < 0.1 * (start(x) - (2 * x).sin()).square().mean()


@pytest.mark.parametrize("units", [1, 4])
def test_rbf_takes_rows_that_are_all_the_same(units):
    trained = fit(RBF([2, units, 1]), torch.ones(8, 2), torch.full((8,), 3.0), epochs=2).networks[0]
    assert trained(torch.ones(1, 2)).item() == pytest.approx(3, abs=0.02)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MLP([3]), "sizes must list"),
        (lambda: MLP([3, 0, 1]), "at least 1, got 0"),
        (lambda: MLP([3, 2.5, 1]), "whole number"),
        (lambda: MLP([3, 1], "gelu"), "activation must be one of"),
        (lambda: MLP([3, 1], output="softmax"), "always 1"),
        (lambda: MLP([3, 1], dropout=1), "below 1"),
        (lambda: MLP([3, 1], seed=-1), "seed must be at least 0"),
        (lambda: MLP([10**6, 10**6]), "at most"),
        (lambda: RBF([3, 1]), "one hidden layer"),
        (lambda: RBF([3, 2, 1], width=0), "above 0"),
        (lambda: RBF([3, 2, 1], width=None), "above 0"),
        (lambda: fit(MLP([1, 1]), [[0], [1]], [0, 1], targets=("no", "yes")), "a low and a high"),
    ],
)
def test_impossible_networks_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_tiles_cover_a_picture_to_its_edges():
    assert tiles((2, 5), (2, 2)) == [[0, 1, 5, 6], [2, 3, 7, 8], [3, 4, 8, 9]]
    assert tiles((2, 1, 2), (1, 1)) == [[0, 2], [1, 3]]
    assert len(tiles((20, 20), (5, 20), (3, 20))) == 6


def test_a_unit_sees_its_field_alone():
    network = MLP([4, 2], fields=[[1, 0], [3]])
    assert (network.weights[0] != 0).tolist() == [[True, True, False, False], [False, False, False, True]]
    network.weights[0].data.fill_(1)
    assert torch.equal(network(torch.tensor([0.0, 0, 9, 0])), network(torch.zeros(4)))
    assert MLP(**network.arguments()).fields == ((0, 1), (3,))
    with pytest.raises(InputError, match="not built like network 0"):
        Population([network, MLP([4, 2], fields=[[0], [3]])])


@pytest.mark.parametrize("fields", [[[0]], [[0], []], [[0], [4]], [[0], [-1]], [[0], [0.5]], [0, 1], 3])
def test_fields_that_do_not_fit_are_refused(fields):
    with pytest.raises(InputError, match="first layer's 2 units, input numbers from 0 to 3"):
        MLP([4, 2], fields=fields)
