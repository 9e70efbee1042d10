"""One contract for every engine: 200 updates on odd shapes leave the reference's weights and curves."""

import copy
import functools
import os
from dataclasses import dataclass, field, replace

import lightning
import pytest
import torch
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader, TensorDataset

from mlpkit import MLP, RBF, NetworkModule, fit
from mlpkit.engines import Choice
from mlpkit.engines.fused.cuda.cuts import RowCut, block_cut, cut_for
from mlpkit.networks import Population
from mlpkit.networks.fields import tiles

TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4}
SGD = {"optimizer": "sgd", "lr": 0.01, "momentum": 0.9}
ADAM = {"optimizer": "adam", "lr": 0.001}
QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


@dataclass
class Case:
    network: functools.partial
    rows: int
    batch_size: int | str
    options: dict = field(default_factory=dict)
    classes: bool = True

    @property
    def epochs(self):
        batches = 1 if self.batch_size == "full" else -(-self.rows // self.batch_size)
        assert 200 % batches == 0
        return 200 // batches


def mlp(*arguments, **options):
    return functools.partial(MLP, *arguments, **options)


def rbf(*arguments, **options):
    return functools.partial(RBF, *arguments, **options)


CASES = {
    "online-sigmoid": Case(mlp([17, 3, 4]), 25, 1, SGD | {"targets": (0.1, 0.9)}),
    "online-wide-softmax": Case(mlp([3, 129, 17], "tanh", "softmax"), 20, 1, SGD | {"weight_decay": 0.1}),
    "online-deep-adam-dropout": Case(
        mlp([5, 17, 9, 3, 1], "relu", "sigmoid", dropout=0.2, input_dropout=0.1),
        40,
        1,
        ADAM | {"loss": "cross_entropy", "class_weight": [1, 3], "weight_decay": 0.1},
    ),
    "online-single-unit": Case(mlp([1, 1], output="linear"), 8, 1, SGD | {"momentum": 0}, classes=False),
    "online-rbf": Case(rbf([3, 7, 2], ridge=1), 25, 1, SGD | {"weight_decay": 0.1}, classes=False),
    "online-fields": Case(
        mlp([15, 5, 1], "tanh", fields=[*tiles((3, 5), (2, 3)), [7]]), 10, 1, SGD | {"weight_decay": 0.1}
    ),
    "batch-fields-adam": Case(mlp([35, 18, 3], fields=tiles((5, 7), (3, 2), (1, 1))), 37, 20, ADAM),
    "batch-last-of-one": Case(mlp([129, 17, 3], "sigmoid", "softmax"), 33, 32, SGD | {"loss": "sse"}),
    "batch-of-three-tanh": Case(mlp([7, 1, 3], "tanh", "tanh"), 14, 3, SGD | {"schedule": "cosine"}),
    "batch-deep-adam-dropout": Case(
        mlp([9, 33, 17, 5], "relu", "softmax", dropout=0.3, input_dropout=0.2),
        77,
        17,
        ADAM | {"targets": (0.1, 0.9), "weight_decay": 0.1, "l2": 0.01, "class_weight": "balanced"},
    ),
    "batch-no-hidden": Case(mlp([35, 3]), 50, 13, ADAM | {"loss": "cross_entropy", "schedule": "cosine"}),
    "batch-rbf-adam": Case(rbf([5, 17, 3], "softmax", ridge=1), 61, 16, ADAM | {"weight_decay": 0.1}),
    "full-regression": Case(mlp([3, 17, 2], "relu", "linear"), 71, "full", SGD, classes=False),
    "full-rbf-binary": Case(rbf([17, 3, 1], "sigmoid", ridge=1), 37, "full", SGD | {"loss": "cross_entropy"}),
}


def problem(name, dtype, members):
    case = CASES[name]
    networks = [case.network(seed=seed).to(dtype) for seed in range(members)]
    inputs, outputs = networks[0].sizes[0], networks[0].sizes[-1]
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(case.rows + 9, inputs, generator=generator).to(dtype)
    y = torch.randn(case.rows + 9, outputs, generator=generator).to(dtype)
    if case.classes:
        y = y.argmax(1) if outputs > 1 else (y[:, 0] > 0).long()
    options = {"epochs": case.epochs, "batch_size": case.batch_size} | case.options
    return networks, x, y, options


@functools.cache
def trained(name, dtype, members, engine, device):
    """Members differ in seed, rate and rows, and rows differ in weight."""
    networks, x, y, options = problem(name, dtype, members)
    rows = CASES[name].rows
    options["lr"] = [options["lr"] / (1 + member) for member in range(members)]
    same = options.get("class_weight") == "balanced"
    options["rows"] = [torch.arange(0 if same else 2 * member, rows) for member in range(members)]
    options["validation_rows"] = torch.arange(rows, len(x))
    options["sample_weight"] = torch.linspace(0.5, 1.5, len(x))
    start = fit(networks, x, y, **options | {"epochs": 0, "engine": "reference"}).networks
    return start, fit(start, x, y, engine=engine, device=device, **options)


def distance(network, other):
    a, b = (parameters_to_vector(each.parameters()).detach().double() for each in (network, other))
    return float((a - b).norm() / b.norm())


def check(name, dtype, members, engine, device):
    start, expected = trained(name, dtype, members, "reference", "cpu")
    _, result = trained.__wrapped__(name, dtype, members, engine, device)
    for before, network, reference in zip(start, result.networks, expected.networks, strict=True):
        assert distance(before, reference) > 1e-3, "the weights must move for agreement to mean anything"
        assert distance(network, reference) < TOLERANCE[dtype]
    if getattr(start[0], "fields", None):  # In the state too, from which training goes on.
        first = Population(start).split(result.state.weights.cpu())["weights.0"]
        assert ((first != 0) == start[0].reach).all()
    assert result.history.keys() == expected.history.keys()
    for curve, values in result.history.items():
        gap = (values - expected.history[curve]).abs()
        # Rounding can flip an answer that sits on the boundary.
        assert (
            gap.mean() < 1e-3
            if "accuracy" in curve
            else (gap / expected.history[curve]).max() < 10 * TOLERANCE[dtype]
        )


@pytest.mark.parametrize("dtype", TOLERANCE, ids=["float64", "float32"])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("engine", "device"),
    [
        pytest.param("autograd", "cpu", id="autograd_cpu"),
        pytest.param("fused", "cpu", id="fused_cpu"),
        pytest.param("autograd", "cuda", id="autograd_cuda", marks=pytest.mark.gpu),
        pytest.param("fused", "cuda", id="fused_cuda", marks=pytest.mark.gpu),
    ],
)
def test_engine_matches_reference(engine, device, name, dtype):
    check(name, dtype, 2, engine, device)


def use_triton(monkeypatch, kind):
    """Makes engine="fused" run one of the two kinds of Triton kernel, whichever would be chosen."""
    from mlpkit.engines.fused.cuda.engine import CudaEngine

    def build(self, population, recipe, examples):
        if self.engine != "fused":
            return original(self, population, recipe, examples)
        if kind == "blocked":  # Small tiles, so that these networks have several.
            cut = block_cut(population.sizes, 16 if recipe.batch_size < 32 else 32, tall=16, area=2048)
        else:
            cut = cut_for(population.sizes, 1, recipe.optimizer == "adam", False)
            assert isinstance(cut, RowCut)
        if not examples.x.is_cuda and kind == "blocked":
            cut = replace(cut, precision="ieee")
        return CudaEngine(population, recipe, examples, cut)

    original = Choice.build
    monkeypatch.setattr(Choice, "build", build)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["resident", "blocked"])
@pytest.mark.parametrize("name", CASES)
def test_both_triton_kernels_match_reference(monkeypatch, name, kind):
    use_triton(monkeypatch, kind)
    check(name, torch.float32, 2, "fused", "cuda")


@pytest.fixture
def interpreter(monkeypatch, needs):
    needs(package="triton")
    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("the kernels run on the GPU here")
    from triton.runtime import interpreter

    # It patches Triton's modules anew in every call inside a kernel, which would take most of the time.
    patch, patched = interpreter._patch_lang, {}

    def patch_once(function):
        if function.__module__.endswith(".kernel") and function.__name__ in ("train", "score"):
            patched.clear()
        if function.__module__ not in patched:
            patched[function.__module__] = patch(function)
        return patched[function.__module__]

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    builder = interpreter.interpreter_builder  # It takes no options from a launch.
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))


@pytest.mark.parametrize("name", CASES)
def test_interpreted_triton_matches_reference(interpreter, monkeypatch, name):
    """The interpreter is slow, so each case runs once, on one member, and all but two in the stricter float64."""
    use_triton(monkeypatch, "resident" if CASES[name].batch_size in (1, 3) else "blocked")
    check(
        name,
        torch.float32 if name in ("online-sigmoid", "batch-no-hidden") else torch.float64,
        1,
        "fused",
        "cpu",
    )


@pytest.mark.parametrize("dtype", TOLERANCE, ids=["float64", "float32"])
@pytest.mark.parametrize("name", [name for name in CASES if "dropout" not in name])
def test_network_module_matches_reference(name, dtype):
    (network,), x, y, options = problem(name, dtype, 1)
    x, y = x[: CASES[name].rows], y[: CASES[name].rows]
    start = fit(network, x, y, **options | {"epochs": 0, "engine": "reference"}).networks[0]
    expected = fit(start, x, y, engine="reference", shuffle=False, **options).networks[0]

    epochs, batch_size = options.pop("epochs"), options.pop("batch_size")
    module = NetworkModule(copy.deepcopy(start), **options)
    loader = DataLoader(TensorDataset(x, y), len(x) if batch_size == "full" else batch_size)
    precision = "64-true" if dtype == torch.float64 else "32-true"
    lightning.Trainer(max_epochs=epochs, accelerator="cpu", precision=precision, **QUIET).fit(module, loader)
    assert distance(start, expected) > 1e-3
    assert distance(module.network, expected) < TOLERANCE[dtype]
