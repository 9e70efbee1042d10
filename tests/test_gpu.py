"""What only a real GPU can show. Nothing here needs Hydra or an installed mlpkit."""

import os
import subprocess
import sys
import warnings
from statistics import mean

import pytest
import torch

from mlpkit import MLP, Training, fit, load
from mlpkit.sweeps.config.plain import propose
from mlpkit.sweeps.driver import conduct

pytestmark = pytest.mark.gpu

X = torch.randn(300, 20, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)


def networks(count, hidden=16):
    return [MLP([20, hidden, 3], seed=seed) for seed in range(count)]


def sweep(out, **grid):
    outcome = conduct(
        propose(
            {"tensorboard": ["none"], "report": [False]} | {k.replace("__", "."): v for k, v in grid.items()}
        ),
        out,
    )
    assert {row["status"] for row in outcome.rows} == {"ok"}, outcome.rows[0]["reason"]
    return outcome


@pytest.mark.parametrize(("task", "least"), [("digits", 0.93), ("vowels", 0.75), ("faces", 0.9)])
@pytest.mark.parametrize("model", ["mlp", "rbf"])
def test_the_three_tasks_end_to_end(task, least, model, tmp_path, data_folder):
    if task != "digits":
        data_folder(task)
    outcome = sweep(
        tmp_path / "out", task=[task], model=[model], seed=range(20), device=["cuda"], engine=["fused"]
    )
    assert mean(row["test_accuracy"] for row in outcome.rows) >= least
    assert {row["engine"] for row in outcome.rows} == {"fused"}


def test_a_model_from_the_gpu_loads_where_there_is_none(tmp_path):
    sweep(tmp_path / "out", train__epochs=[3], device=["cuda"])
    script = "import sys, torch, mlpkit; assert not torch.cuda.is_available(); "
    script += "print(mlpkit.load(sys.argv[1]).predict(torch.eye(8).numpy()))"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "out"], env=hidden, text=True)
    assert printed.strip() == str(load(tmp_path / "out").predict(torch.eye(8).numpy()))


@pytest.mark.parametrize("engine", ["fused", "autograd"])
def test_overlapping_populations_agree_with_the_cpu(engine, tmp_path):
    grid = {"model__hidden": [4, 8, 12], "seed": range(4), "train__epochs": [2], "engine": [engine]}
    grid |= {"train__batch_size": [16]}
    on_cpu, on_gpu = (sweep(tmp_path / device, device=[device], **grid).rows for device in ("cpu", "cuda"))
    assert [row["val_loss"] for row in on_gpu] == pytest.approx([row["val_loss"] for row in on_cpu], rel=1e-4)


@pytest.mark.parametrize("engine", ["fused", "autograd"])
def test_the_host_waits_once_a_span(engine):
    training = Training(
        networks(8), X, Y, validation=(X, Y), epochs=20, patience=20, engine=engine, device="cuda"
    )
    training.advance(2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            training.advance(5)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert [f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message)][
        1:
    ] == []
    assert training.state.epoch.tolist() == [7] * 8


def test_autograd_replays_its_steps_as_graphs():
    training = Training(networks(2), X, Y, engine="autograd", device="cuda")
    training.advance(4)
    (cohort,) = training.engine.cohorts.values()
    assert {size: replay.graph is not None for size, replay in cohort.replays.items()} == {32: True, 12: True}


def test_a_population_larger_than_the_memory_runs_in_parts_with_the_same_bits():
    options = {"validation": (X, Y), "epochs": 60, "engine": "fused", "device": "cuda"}
    roomy = fit(networks(512), X, Y, **options).state.to("cpu")
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + 2**25  # The weights of all epochs would take 48 MB.
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        tight = fit(networks(512), X, Y, **options).state.to("cpu")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.equal(tight.best_weights, roomy.best_weights)


def test_a_large_network_trains_through_autograd():
    result = fit(networks(2, 32768), X, Y, epochs=2, device="cuda")
    assert (result.engine, result.status) == ("autograd", ["ok", "ok"])


def test_networks_and_data_already_on_the_gpu_stay_there():
    placed = fit(networks(1)[0].cuda(), X.cuda(), Y.cuda(), epochs=2, device="cuda").networks[0]
    plain = fit(networks(1), X, Y, epochs=2, device="cuda").networks[0]
    assert torch.equal(placed.weights[0].cpu(), plain.weights[0])
    assert placed.weights[0].is_cuda
