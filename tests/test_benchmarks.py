"""The benchmarks' peers do the training that mlpkit does, and the tables say what was measured."""

import re
import sys
from dataclasses import replace
from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from sklearn.neural_network._multilayer_perceptron import BaseMultilayerPerceptron

from benchmarks import __main__ as everything
from benchmarks import grid, meters, race, report, shapes, sweep
from benchmarks.cells import SHAPES, Cell
from benchmarks.peers import fann, mlpkit_fit, scikit_learn, stacked_torch
from benchmarks.race import Timing
from mlpkit import cli, fit
from mlpkit.sweeps.config.flat import flatten

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
RECIPES = {
    "online": Cell(SHAPES["digits"], 1, 3, 128),
    "batches": Cell(SHAPES["digits"], 32, 3, 128),
    "tanh": Cell((5, 9, 4, 3), 1, 2, 16, hidden="tanh", output="linear"),
    "deep": Cell((5, 9, 4, 17, 6, 7), 40, 2, 120, hidden="relu", output="softmax", optimizer="adam"),
    "adam": Cell((5, 9, 3), 5, 2, 20, hidden="relu", output="linear", optimizer="adam"),
    "full": Cell((5, 9, 3), 20, 2, 20, hidden="tanh", output="softmax"),
    "rbf": Cell((5, 9, 3), 4, 2, 20, hidden="gaussian", output="linear"),
    "rbf online": Cell((9, 5, 3), 1, 2, 10, hidden="gaussian", output="softmax", optimizer="adam"),
}


def flat(layers):
    return np.concatenate([array.ravel() for layer in layers for array in layer])


def check_against_reference(cell, peer, tolerance=1e-4):
    options = mlpkit_fit.recipe(cell) | {
        "epochs": 2,
        "shuffle": False,
        "engine": "reference",
        "device": "cpu",
    }
    trained = fit(mlpkit_fit.networks(cell), *cell.examples(), **options).networks
    by_member = [[t.detach().numpy() for pair in mlpkit_fit.pairs(n) for t in pair] for n in trained]
    wanted = flat(zip(*by_member, strict=True))
    peer.train(2)
    moved = np.linalg.norm(wanted - flat(cell.layers()))
    assert np.linalg.norm(flat(peer.layers()) - wanted) < tolerance * moved


def check_shuffles(first, second):
    """Each is (members, rows)."""
    orders = np.concatenate([first, second])
    assert (np.sort(orders) == np.arange(orders.shape[1])).all()
    assert len(np.unique(orders, axis=0)) == len(orders)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("recipe", RECIPES)
def test_stacked_torch_trains_as_the_reference_does(device, recipe):
    cell = replace(RECIPES[recipe], device=device)
    for outer in {False, cell.batch == 1}:
        check_against_reference(cell, stacked_torch.Networks(cell, cell.layers(), outer, shuffle=False))
    peer = stacked_torch.Networks(cell, cell.layers())
    check_shuffles(peer.order().cpu(), peer.order().cpu())


@pytest.fixture
def jax_scan(needs, monkeypatch):
    needs(package="jax")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from benchmarks.peers import jax_scan

    return jax_scan


@pytest.mark.parametrize(
    ("recipe", "form"),
    [
        ("online", {"unroll": 4}),
        ("batches", {"shared": True}),
        ("deep", {"mapping": "map", "wide": False}),
        ("full", {}),
        ("rbf", {}),
        ("rbf online", {}),
    ],
    ids=str,
)
def test_jax_trains_as_the_reference_does(jax_scan, recipe, form):
    cell = RECIPES[recipe]
    check_against_reference(
        cell, jax_scan.Networks(cell, jax_scan.Form(**form), cell.layers(), shuffle=False)
    )


@pytest.mark.skipif(not fann.LIBRARY, reason="libfann is not installed")
@pytest.mark.parametrize("cell", [RECIPES["tanh"], Cell((5, 9, 3), 1, 2, 32)], ids=["tanh", "sigmoid"])
def test_fann_trains_as_the_reference_does(cell):
    peer = fann.Networks(cell)
    peer.load(cell.layers())
    check_against_reference(cell, peer)


@pytest.mark.parametrize(("recipe", "tolerance"), [("tanh", 1e-4), ("full", 1e-4), ("adam", 1e-3)])
def test_scikit_learn_trains_as_the_reference_does(monkeypatch, recipe, tolerance):
    """Its Adam adds epsilon before correcting the bias, which shows where a gradient is tiny."""
    cell = replace(RECIPES[recipe], members=1)
    start = ((weights[0].T.copy(), biases[0]) for weights, biases in cell.layers())
    monkeypatch.setattr(BaseMultilayerPerceptron, "_init_coef", lambda *_: next(start))
    model = scikit_learn.trainer(cell, shuffle=False)(2)
    layers = [(w.T, b) for w, b in zip(model.coefs_, model.intercepts_, strict=True)]
    check_against_reference(cell, SimpleNamespace(train=lambda _: None, layers=lambda: layers), tolerance)


def test_the_drawn_cases_cover_what_they_promise():
    cells = [shapes.draw(0, number) for number in range(24)]
    assert {(c.optimizer, c.loss) for c in cells} == set(product(("sgd", "adam"), ("sse", "cross_entropy")))
    assert {c.hidden for c in cells} == {"sigmoid", "tanh", "relu", "gaussian"}
    assert {len(c.sizes) - 2 for c in cells} == {1, 2, 3, 4}
    assert {c.members for c in cells} >= {1, 8, 64}
    assert {1} <= {c.batch for c in cells} & {c.steps for c in cells}
    assert all(c.rows % c.batch == 0 and 100 <= c.rows <= 10**6 for c in cells)
    assert min(c.rows for c in cells) < 150 and max(c.rows for c in cells) > 999_000
    widths = [width for c in cells for width in c.sizes[1:-1]]
    assert 2 <= min(widths) < 4 and 512 < max(widths) <= 1024
    assert not set(cells) & {shapes.draw(1, number) for number in range(24)}


def test_auto_is_judged_by_the_engine_that_it_passed_over():
    heat = {"auto": Timing(3, "fused"), "fused": Timing(1), "autograd": Timing(2)}
    assert shapes.regret(heat) == 1.5
    assert shapes.regret(heat | {"autograd": Timing(9)}) == 1
    assert shapes.regret(heat | {"autograd": None}) is None


def test_flops_are_those_of_the_products():
    assert Cell((2, 3, 5), 1, 1, 1).flops == 2 * (6 + 15) + 2 * (6 + 15) + 2 * 15


@pytest.mark.parametrize("device", ["cpu", "cuda"])  # JAX runs the card's way of drawing orders on a CPU too.
def test_jax_shuffles_each_network_and_epoch_anew(jax_scan, device):
    cell = Cell(SHAPES["vowels"], 32, 3, 64, device)
    peer = jax_scan.Networks(cell, jax_scan.Form(), cell.layers())
    check_shuffles(*(np.reshape(peer.order(), (3, 64)) for _ in range(2)))
    peer.train(1)


def test_a_run_is_lengthened_until_its_fixed_cost_is_small(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(meters, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def run(epochs):
        now[0] += 0.1 + 0.001 * epochs

    assert 0.001 < race.epoch_seconds(run, goal=2, repeats=2) < 0.0011


def test_a_mean_ratio_is_geometric_and_owns_up_to_missing_cells():
    times = [{"ours": Timing(1), "peer": Timing(2)}, {"ours": Timing(2), "peer": Timing(16)}]
    assert race.mean_ratio(times, "peer", "ours") == "4.00×"
    assert (
        race.mean_ratio([*times, {"ours": None, "peer": Timing(1)}], "peer", "ours") == "4.00× (2 of 3 cells)"
    )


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
    options = grid.grid_arguments(None, contenders, members=[2]).parse_args(flags.split())
    grid.race(contenders, grid.grid(options, "cpu", {}), options, "ns", repeats=1, columns={})
    printed = capfd.readouterr()
    (row,) = (line for line in printed.out.splitlines() if "vowels" in line)
    ours, broken, peer, ratio = row.replace(",", "").strip("|× ").split(" | ")[3:]
    assert broken == "failed"
    assert "no_such_module" in printed.err
    assert float(ratio) == pytest.approx(float(peer) / float(ours), rel=0.02)


def test_a_process_is_charged_its_own_memory_and_not_that_of_the_benchmark():
    small, large = (meters.python("-c", f"print(len(b'x' * {size}))") for size in (1, 10**8))
    assert small.peak < 5e7
    assert large.peak - small.peak == pytest.approx(1e8, rel=0.1)
    assert large.printed == "100000000\n"
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        meters.python("-c", "1 / 0")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can start a peak again")
def test_a_call_is_charged_what_it_adds_even_after_a_larger_one():
    for size in (10**8, 5 * 10**7):
        assert meters.call_cost(partial(np.ones, size, np.uint8), 1).peak == pytest.approx(size, rel=0.1)


@pytest.mark.parametrize(("seconds", "probed"), [(0.001, False), (0.1, True)])
def test_only_a_hopeless_contender_is_spared_the_whole_cell(seconds, probed):
    lane, asked = race.Lane(race.Contender("peer", "any", probe=True)), []
    lane.ask = lambda function, *_: asked.append(function)
    lane.answer = lambda _: [Timing(seconds, probed=asked[-1] is race._probe)]
    heat = lane.time(Cell((2, 2, 2), 1, 4, 1000), 0.0001, SimpleNamespace(seconds=0.1, limit=1), 1)
    assert heat == {"peer": Timing(seconds / 4, probed=probed)}


def test_the_one_command_gathers_goals_and_owns_up_to_a_failed_part(monkeypatch, capfd):
    monkeypatch.setattr(everything, "PARTS", {"read": "reading --rows 4000 --repeats 1", "lost": "nowhere"})
    assert everything.main([]) == 1
    read, lost = capfd.readouterr().out.splitlines()[-2:]
    assert re.search(r"Goal (met|MISSED): reading a table at 4× the peer. Measured: [\d.]+×", read)
    assert "FAILED" in lost


def test_the_stock_program_knows_the_recipe_of_the_faces_sweep(capsys):
    assert cli.main(["train", "task=faces", "--cfg", "job", "--resolve"]) == 0
    config = flatten(yaml.safe_load(capsys.readouterr().out))
    assert "batch_size=1" in sweep.stock_overrides(config)
    with pytest.raises(SystemExit, match=r"model\.activation"):
        sweep.stock_overrides(config | {"model.activation": "relu"})
