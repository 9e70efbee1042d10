"""What can be shown of the CUDA path with no GPU. Tensors on the `meta` device, which hold no data, stand in."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mlpkit import MLP, RBF, InputError, Training
from mlpkit.engines import Recipe, choice
from mlpkit.engines.choice import Choice, Job
from mlpkit.engines.fused.cuda.cuts import cut_for
from mlpkit.engines.fused.cuda.layout import lay_out
from mlpkit.networks import Population

CARD = torch.device("meta")
COPIES = (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default)


class OneDevice(TorchDispatchMode):
    """Fails on any operation but a copy that mixes devices, and counts the copies that the host waits for."""

    waits = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        devices = {t.device for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor) and t.ndim}
        if function is COPIES[0] and args[0].is_meta and kwargs.get("device") == torch.device("cpu"):
            self.waits += 1
            return (torch.rand(args[0].shape) / self.waits).to(args[0].dtype)
        assert len(devices) <= 1 or function in COPIES, f"{function} mixes {devices}"
        return function(*args, **kwargs)


def test_the_check_catches_mixed_devices():
    with OneDevice(), pytest.raises(AssertionError, match="mixes"):
        torch.zeros(3, device=CARD)[torch.tensor([1])]


@pytest.mark.parametrize("engine", ["autograd", "fused"])
@pytest.mark.parametrize(
    ("network", "options"),
    [
        (MLP([4, 5, 3], dropout=0.2), {"optimizer": "sgd", "batch_size": 1, "weight_decay": 0.1}),
        (RBF([4, 5, 3]), {"optimizer": "adam", "batch_size": 8, "weight_decay": 0.1, "threshold": 0.2}),
    ],
    ids=["mlp", "rbf"],
)
def test_devices_are_not_mixed_and_the_host_waits_once_a_span(engine, network, options, monkeypatch, needs):
    launches = []
    if engine == "fused":
        needs(package="triton")
        launch = "mlpkit.engines.fused.cuda.engine.CudaEngine._launch"
        monkeypatch.setattr(launch, lambda self, kernel, *arguments: launches.append(arguments))
    monkeypatch.setattr("mlpkit.training.training.choose", lambda *_: Choice(engine, CARD))
    x, y = torch.randn(20, 4), torch.arange(20) % 3
    rows = {"rows": [range(10), range(12), range(12)], "validation_rows": range(12, 20)}
    with OneDevice() as mode:
        training = Training([network] * 3, x, y, epochs=4, patience=[2, 3, None], **rows, **options)
        mode.waits = 0
        training.advance(2)
        assert mode.waits == 1
        assert training.state.epoch.any()
        while not training.done:
            training.advance()
        assert training.score(range(5))["loss"].device.type == "cpu"
        assert training.state.weights.is_meta
        assert not next(training.result().networks[0].parameters()).is_meta
    assert bool(launches) == (engine == "fused")
    assert all(t.is_meta for t in tree_leaves(launches) if isinstance(t, torch.Tensor))


@given(st.lists(st.integers(1, 140), min_size=2, max_size=4), st.sampled_from([1, 5, 32, 500]), st.booleans())
def test_tiles_hold_every_weight_once(sizes, batch_size, adam):
    if cut := cut_for(tuple(sizes), batch_size, adam, False):
        population = Population([MLP(sizes)])
        _, index = lay_out(population, Recipe("sigmoid", "sse", "adam" if adam else "sgd", batch_size), cut)
        assert index[index >= 0].sort().values.tolist() == list(range(population.size))
        assert len(index) % getattr(cut, "vector", 4) == 0, "members stay aligned"


def test_kernels_compile_for_ampere_and_hopper(needs):
    """The script fails if a kernel does not compile, needs too much shared memory or spills too much."""
    needs(package="triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.kernels"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"sm_{capability}" in done.stdout for capability in (80, 90))


@pytest.fixture
def card(monkeypatch):
    """Sixteen cores and one H100, as far as the choice of engine can tell."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(choice, "PROVEN", ("fused", "autograd"))
    monkeypatch.setattr(choice, "describe", lambda index: choice.Card(132, True))


def job(sizes=(81, 120, 10), members=1024, epochs=1000, batch_size=1, **rest):
    return Job(sizes, members, 1000, epochs, batch_size, "sgd", **rest)


@pytest.mark.parametrize(
    ("asked", "engine", "device"),
    [
        (job(), "fused", "cuda"),
        (job(epochs=5), "fused", "cpu"),
        (job(members=1, epochs=10**5), "fused", "cpu"),
        (job(patience=2), "fused", "cpu"),
        (job((784, 1024, 1024, 10), 8, batch_size=256), "autograd", "cuda"),
        (job((2048, 2048, 2048, 10), 1, 1, batch_size=512), "autograd", "cpu"),
        (job(engine="autograd"), "autograd", "cuda"),
        (job(engine="reference"), "reference", "cpu"),
    ],
)
def test_auto_takes_the_gpu_only_where_it_wins(card, needs, asked, engine, device):
    needs(package="triton")
    chosen = choice.choose(asked, "auto")
    assert (chosen.engine, chosen.device.type) == (engine, device)
    assert choice.prefers_cuda([asked]) == (device == "cuda")


def test_auto_takes_nothing_unproven_to_a_gpu(card, monkeypatch):
    monkeypatch.setattr(choice, "PROVEN", ())
    gpu = torch.device("cuda:0")
    assert choice.choose(job(), "auto").device.type == "cpu"
    assert choice.choose(job(), "cuda") == Choice("autograd", gpu, graphs=False)
    assert choice.choose(job(engine="autograd"), "cuda") == Choice("autograd", gpu, graphs=True)
    assert choice.choose(job(engine="fused"), "cuda").engine == "fused"
    assert choice.choose(replace(job(), builtin=False), "cuda") == Choice("autograd", gpu, graphs=False)


def test_without_a_gpu_auto_is_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choice.choose(job(), "auto") == Choice("fused", torch.device("cpu"))
    with pytest.raises(InputError, match=r"device=cuda is not available.*device=cpu"):
        choice.choose(job(), "cuda")


def test_a_network_too_large_for_the_chip_goes_to_autograd(card, needs):
    needs(package="triton")
    assert choice.choose(job((784, 1024, 10)), "cuda").engine == "autograd"
    with pytest.raises(InputError, match=r"too large.*engine=autograd"):
        choice.choose(job((784, 1024, 10), engine="fused"), "cuda")
