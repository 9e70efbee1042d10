"""The benchmarks' peers do the training that mlpkit does, and the tables say what was measured."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml

from benchmarks import race, report, sweep
from benchmarks.cells import Cell
from benchmarks.peers import stacked_torch
from benchmarks.peers.mlpkit_fit import RECIPE
from mlpkit import MLP, cli, fit
from mlpkit.sweeps.config import flatten

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def layers_of(networks):
    def stacked(name, layer):
        return torch.stack([getattr(network, name)[layer] for network in networks]).detach().numpy()

    return [(stacked("weights", layer), stacked("biases", layer)) for layer in range(2)]


def flat(layers):
    return np.concatenate([array.ravel() for layer in layers for array in layer])


def check_against_reference(cell, build):
    networks = [MLP(cell.sizes, seed=seed) for seed in range(cell.members)]
    start = layers_of(networks)
    options = {"epochs": 2, "batch_size": cell.batch, "shuffle": False, "engine": "reference"}
    wanted = flat(layers_of(fit(networks, *cell.examples(), **options, **RECIPE).networks))
    peer = build(start)
    peer.train(2)
    assert np.linalg.norm(flat(peer.layers()) - wanted) < 1e-4 * np.linalg.norm(wanted - flat(start))


def check_shuffles(first, second):
    """Each is (members, rows)."""
    orders = np.concatenate([first, second])
    assert (np.sort(orders) == np.arange(orders.shape[1])).all()
    assert len(np.unique(orders, axis=0)) == len(orders)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("batch", "outer"), [(1, False), (1, True), (32, False)])
def test_stacked_torch_trains_as_the_reference_does(device, batch, outer):
    cell = Cell("digits", batch, 3, 128, device)
    check_against_reference(cell, lambda start: stacked_torch.Networks(cell, start, outer, shuffle=False))
    peer = stacked_torch.Networks(cell, cell.layers())
    check_shuffles(peer.order().cpu(), peer.order().cpu())


@pytest.fixture
def jax_scan(needs, monkeypatch):
    needs(package="jax")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from benchmarks.peers import jax_scan

    return jax_scan


@pytest.mark.parametrize(
    ("batch", "form"),
    [(1, {"unroll": 4}), (32, {"mapping": "map", "wide": False}), (32, {"shared": True})],
    ids=str,
)
def test_jax_trains_as_the_reference_does(jax_scan, batch, form):
    cell = Cell("digits", batch, 3, 128, "cpu")
    form = jax_scan.Form(**form)
    check_against_reference(cell, lambda start: jax_scan.Networks(cell, form, start, shuffle=False))


@pytest.mark.parametrize("device", ["cpu", "cuda"])  # JAX runs the card's way of drawing orders on a CPU too.
def test_jax_shuffles_each_network_and_epoch_anew(jax_scan, device):
    cell = Cell("vowels", 32, 3, 64, device)
    peer = jax_scan.Networks(cell, jax_scan.Form(), cell.layers())
    check_shuffles(*(np.reshape(peer.order(), (3, 64)) for _ in range(2)))
    peer.train(1)


def test_a_run_is_lengthened_until_its_fixed_cost_is_small(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(race, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def run(epochs):
        now[0] += 0.1 + 0.001 * epochs

    assert 0.001 < race.epoch_seconds(run, goal=2, repeats=2) < 0.0011


def test_a_mean_ratio_is_geometric_and_owns_up_to_missing_cells():
    times = [{"ours": 1, "peer": 2}, {"ours": 2, "peer": 16}]
    assert race.mean_ratio(times, "peer", "ours") == "4.00×"
    assert race.mean_ratio([*times, {"peer": 1}], "peer", "ours") == "4.00× (2 of 3 cells)"


@pytest.mark.parametrize(
    ("value", "text"), [(0.012345, "0.0123"), (9.996, "10.0"), (12345.6, "12,346"), (None, "-")]
)
def test_figures(value, text):
    assert report.figure(value) == text


def test_a_failing_contender_costs_only_its_own_figure(capfd):
    contenders = [
        race.Contender("ours", "stacked_torch", peer=False),
        race.Contender("broken", "no_such_module"),
        race.Contender("peer", "scikit_learn", single=True),
    ]
    flags = "--shapes vowels --batches 32 --rows 64 --seconds 0.001"
    options = race.arguments(None, contenders, members=[2]).parse_args(flags.split())
    race.race(contenders, options, "cpu", {}, "ns", repeats=1)
    printed = capfd.readouterr()
    (row,) = (line for line in printed.out.splitlines() if "vowels" in line)
    ours, broken, peer, ratio = row.replace(",", "").strip("|× ").split(" | ")[3:]
    assert broken == "failed"
    assert "no_such_module" in printed.err
    assert float(ratio) == pytest.approx(float(peer) / float(ours), rel=0.02)


def test_the_stock_program_knows_the_recipe_of_the_faces_sweep(capsys):
    assert cli.main(["train", "task=faces", "--cfg", "job", "--resolve"]) == 0
    config = flatten(yaml.safe_load(capsys.readouterr().out))
    assert "batch_size=1" in sweep.stock_overrides(config)
    with pytest.raises(SystemExit, match=r"model\.activation"):
        sweep.stock_overrides(config | {"model.activation": "relu"})
