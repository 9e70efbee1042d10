import json
import random
import tracemalloc

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from safetensors import safe_open
from sklearn.datasets import load_digits
from torch import nn

from mlpkit import MLP, RBF, InputError, fit, load
from mlpkit.data.decoding import Classes, Values
from mlpkit.data.digits import digits
from mlpkit.data.encoding import Numbers
from mlpkit.data.task import Task
from mlpkit.networks.network import OUTPUTS, classify
from mlpkit.predictor import Part, Predictor, probabilities

RAW = np.random.default_rng(0).normal([500, 1500], [100, 400], (50, 2))
HERTZ = Numbers(("F1", "F2"), (500.0, 1500.0), (100.0, 400.0))
X = HERTZ.encode(RAW)
THREE = Classes(("=1+1", "<b>", "é"))


def saved(tmp_path, parts, decoding=THREE):
    Predictor(parts, decoding).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path, [Part(HERTZ, MLP([2, 5, 3]))])


def test_networks_that_answer_together_give_the_mean_of_their_own_answers(monkeypatch):
    monkeypatch.setattr("mlpkit.predictor.model.HELD", 500)
    networks = [
        MLP([2, 4 + seed % 2, 3], ("relu", "tanh")[seed // 4], "softmax", seed=seed) for seed in range(6)
    ]
    model = Predictor([Part(HERTZ, own, weight=1 + own.seed) for own in networks], THREE)
    wanted = sum((1 + own.seed) / 21 * own(X).detach() for own in networks)
    np.testing.assert_allclose(model.predict_proba(RAW), wanted, atol=1e-6)


def test_values_stay_within_their_limits_through_a_file(tmp_path):
    parts = [Part(HERTZ, MLP([2, 2], output="linear"))]
    scales = ("a", "b"), (0.0, 0.0), (5.0, 5.0)
    free = Predictor(parts, Values(*scales)).predict(RAW)
    limited = load(saved(tmp_path, parts, Values(*scales, ((0.0, None), (-1.0, 1.0))))).predict(RAW)
    assert limited.tolist() == free.clip([0, -1], [np.inf, 1]).tolist() != free.tolist()
    with pytest.raises(InputError, match="lower first"):
        Values(*scales, ((0.0, None), (1.0, -1.0)))


def test_a_trained_model_reads_raw_digits_from_a_run_folder(tmp_path):
    task, pictures = digits(), load_digits().images
    network = MLP([81, 10], output="softmax")
    trained = fit(network, task.x, task.y, rows=task.train, epochs=10, lr=0.02, engine="autograd").networks[0]
    saved(tmp_path, [Part(task.encoding, trained)], task.decoding)
    model = load(tmp_path)
    assert model.predict(pictures).tolist() == trained(task.x).argmax(1).tolist()
    Image.fromarray((255 - 15 * pictures[3]).astype(np.uint8)).save(tmp_path / "three.png")
    assert model.predict(tmp_path / "three.png").tolist() == [3]


@pytest.mark.parametrize(
    "network",
    [MLP([2, 4, 5, 3], "relu", "softmax", dropout=0.5), MLP([2, 3]).double(), RBF([2, 7, 3], "tanh", seed=2)],
)
def test_a_file_gives_back_the_same_network_and_touches_no_generator(tmp_path, network):
    path = saved(tmp_path, [Part(HERTZ, network)])
    before = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    model = load(path)
    found = model.predict_proba(RAW)
    assert (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()) == before
    assert model.parts[0].network.arguments() == network.arguments()
    torch.testing.assert_close(model.parts[0].network.state_dict(), network.state_dict(), rtol=0, atol=0)
    assert (found == Predictor([Part(HERTZ, network)], THREE).predict_proba(RAW)).all()
    assert network.training


@pytest.mark.parametrize("names", [("no", "yes"), (False, True), (-1, 7), (0.5, 2.5), ("007", 7)])
def test_labels_come_back_as_written(tmp_path, names):
    network = MLP([2, 1])
    network.load_state_dict({"weights.0": torch.tensor([[1.0, 0.0]]), "biases.0": torch.zeros(1)})
    model = load(saved(tmp_path, [Part(HERTZ, network)], Classes(names)))
    assert repr(model.predict([[400, 0], [600, 0]]).tolist()) == repr(list(names))
    np.testing.assert_allclose(model.predict_proba([600, 0]), [[0.268941, 0.731059]], atol=1e-6)
    assert (model.predict([]).shape, model.classes) == ((0,), names)


def test_parts_give_their_weighted_mean(tmp_path):
    other = Numbers(("F1", "F2"), (0.0, 0.0), (900.0, 900.0))
    a, b = (MLP([2, 4, 3], output="softmax", seed=seed) for seed in (1, 2))
    model = load(saved(tmp_path, [Part(HERTZ, a, weight=3), Part(other, b)]))
    wanted = (0.75 * a(X) + 0.25 * b(other.encode(RAW))).detach()
    np.testing.assert_allclose(model.predict_proba(iter(RAW)), wanted, atol=1e-6)
    assert model.predict(RAW).tolist() == [THREE.names[i] for i in wanted.argmax(1)]


@pytest.mark.parametrize("targets", [RAW[:, 0] * 2 + 1e6, RAW * [3, -1]])
def test_regression_answers_in_the_targets_units(tmp_path, targets):
    task = Task.from_arrays(RAW, targets)
    network = MLP([2, task.outputs], output="linear")
    options = {"optimizer": "sgd", "lr": 0.5, "epochs": 60, "batch_size": "full", "engine": "autograd"}
    trained = fit(network, task.x, task.y, rows=task.train, **options).networks[0]
    model = load(saved(tmp_path, [Part(task.encoding, trained)], task.decoding))
    np.testing.assert_allclose(model.predict(RAW), targets, rtol=0, atol=0.01, strict=True)
    with pytest.raises(InputError, match="no class probabilities"):
        model.predict_proba(RAW)


@pytest.mark.parametrize(
    ("output", "outputs"), [(o, n) for o in OUTPUTS for n in (1, 4) if (o, n) != ("softmax", 1)]
)
def test_probabilities_sum_to_one_and_agree_with_the_class(output, outputs):
    logits = torch.from_numpy(np.random.default_rng(0).normal(0, 4, (500, outputs)))
    found = probabilities(logits, output)
    assert found.min() >= 0
    np.testing.assert_allclose(found.sum(1), 1)
    assert torch.equal(found.argmax(1), classify(logits, output))


def test_an_own_module_needs_its_network(tmp_path):
    def build(hidden=4):
        return nn.Sequential(nn.Linear(2, hidden), nn.BatchNorm1d(hidden), nn.Dropout(), nn.Linear(hidden, 3))

    trained, blank = build(), build()
    trained(X)
    path = saved(tmp_path, [Part(HERTZ, trained, "softmax")])
    wanted = trained.eval()(X).softmax(1).detach()
    np.testing.assert_allclose(load(path, network=blank).predict_proba(RAW), wanted, atol=1e-6)
    assert not torch.equal(blank[0].weight, trained[0].weight)
    assert b"Sequential" not in path.read_bytes()
    for network, message in [(None, "network=YourModule"), (build(5), "does not fit"), (build, "nn.Module")]:
        with pytest.raises(InputError, match=message):
            load(path, network=network)


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ([1, 2, 3], r"2 numbers \(F1, F2\), got shape \(3,\)"),
        (np.ones((4, 2, 2)), "got shape"),
        ([[1, 2], [3]], "rows of one length"),
        ([[1, 2], [3, np.nan]], "NaN or infinity at index 1"),
        ([[1, None]], "NaN"),
        ("vowels.csv", "must be numbers"),
        ([1e300, -1e300], "far out of range"),
    ],
)
def test_bad_input_is_refused(tmp_path, raw, message):
    with pytest.raises(InputError, match=message):
        load(saved(tmp_path, [Part(HERTZ, RBF([2, 5, 3]))])).predict(raw)


def test_a_network_must_fit_its_task():
    with pytest.raises(InputError, match="2 inputs and 1 outputs"):
        Predictor([Part(HERTZ, MLP([2, 3]))], Values(("y",), (0.0,), (1.0,)))


def test_missing_cut_and_foreign_files_are_refused(path):
    whole = path.read_bytes()
    for content in (b"", whole[:5], whole[:100], whole[:-1], b"a,b\n1,2\n" * 9):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged or not a model file"):
            load(path)
    torch.save(MLP([2, 3]), path)
    with pytest.raises(InputError, match="damaged or not a model file"):
        load(path)
    safetensors.torch.save_file({"w": X}, path)
    with pytest.raises(InputError, match="not written by mlpkit"):
        load(path)
    path.unlink()
    with pytest.raises(InputError, match="is not there"):
        load(path.parent)


def test_a_loaded_model_does_not_need_its_file(path):
    model = load(path)
    wanted = model.predict_proba(RAW)
    path.write_bytes(b"")
    assert (model.predict_proba(RAW) == wanted).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, t: d.update(format=2, parts=None), "format 2, newer than 1. Upgrade"),
        (lambda d, t: d["parts"][0]["network"].update(sizes=[2, 10**8, 3]), "sizes do not match"),
        (lambda d, t: d["parts"][0]["network"].update(sizes=[2, 10**8, -2]), "damaged"),
        (lambda d, t: d["parts"][0]["network"].update(sizes=[2, 4, 3]), "sizes do not match"),
        (lambda d, t: d["parts"][0]["network"].update(kind="os.system"), "unknown kind 'os.system'"),
        (lambda d, t: d["parts"][0].update(weight=-1), "weight must be above 0"),
        (lambda d, t: d["parts"][0].update(encoding=3), "damaged"),
        (lambda d, t: d["parts"].append(d["parts"][0]), "damaged"),
        (lambda d, t: d["encodings"][0].update(scale=[1, 0]), "scales above 0"),
        (lambda d, t: d.update(encodings=[{"kind": "bits", "height": 10**9, "width": 9}]), "at most 1024"),
        (lambda d, t: d["decoding"].update(names=["a", "b", "c", "d"]), "4 outputs"),
        (lambda d, t: d.update(combine="vote"), "combine must be"),
        (lambda d, t: d.pop("decoding"), "lacks 'decoding'"),
        (lambda d, t: t.pop("0.biases.1"), "sizes do not match"),
        (lambda d, t: t.update({"1.bias": torch.ones(1)}), "belong to no network"),
        (lambda d, t: t["0.biases.1"].fill_(torch.nan), "not finite"),
    ],
)
def test_a_changed_file_is_refused_without_building_what_it_claims(path, change, message):
    with safe_open(path, "pt") as stored:
        description = json.loads(stored.metadata()["mlpkit"])
    tensors = safetensors.torch.load(path.read_bytes())
    change(description, tensors)
    path.write_bytes(safetensors.torch.save(tensors, {"mlpkit": json.dumps(description)}))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
