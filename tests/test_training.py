import copy
import logging
import pickle
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load, save
from torch import nn
from torch.nn.utils import parameters_to_vector

from mlpkit import MLP, RBF, InputError, State, Training, fit
from mlpkit.engines import memory
from mlpkit.training import coding, pacing

PLACES = [
    pytest.param({"engine": "fused", "device": "cpu"}, id="fused_cpu"),
    pytest.param({"engine": "fused", "device": "cuda"}, id="fused_cuda", marks=pytest.mark.gpu),
]
ANY_ENGINE = [
    *PLACES,
    pytest.param({"engine": "autograd", "device": "cpu"}, id="autograd_cpu"),
    pytest.param({"engine": "autograd", "device": "cuda"}, id="autograd_cuda", marks=pytest.mark.gpu),
]

_generator = torch.Generator().manual_seed(0)
X = torch.randn(90, 5, generator=_generator)
Y = (X[:, :3] + torch.randn(90, 3, generator=_generator)).argmax(1)  # Noisy, so that networks overfit.
SPLIT = {"rows": range(50), "validation_rows": range(50, 90)}


def mlp(seed=0, **options):
    return MLP([5, 16, 3], "relu", "softmax", seed=seed, **options)


def weights(network):
    return parameters_to_vector(network.parameters()).detach()


def same(a, b):
    return torch.equal(a.nan_to_num(), b.nan_to_num())


def test_fit_learns_xor_and_disturbs_nothing(capsys):
    networks = [MLP([2, 8, 1], "tanh", seed=seed) for seed in range(3)]
    x, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32), np.array([0, 1, 1, 0])
    x.flags.writeable = False

    def surroundings():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        held = [weights(network).tolist() for network in networks]
        return (
            generators,
            held,
            signal.getsignal(signal.SIGINT),
            list(logging.root.handlers),
            torch.get_num_threads(),
        )

    before = surroundings()
    result = fit(networks, x, y, epochs=300, lr=0.05)
    fit(RBF([2, 2, 1]), x, y, epochs=1)
    assert surroundings() == before
    assert capsys.readouterr() == ("", "")
    assert result.engine == "fused"
    assert [network.seed for network in result.networks] == [0, 1, 2]
    assert all(network(torch.tensor(x))[:, 0].round().tolist() == [0, 1, 1, 0] for network in result.networks)
    assert result.history["train_accuracy"][:, -1].tolist() == [1, 1, 1]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("build", "recipe"),
    [
        (lambda seed: mlp(seed, dropout=0.2), {"batch_size": 1, "optimizer": "sgd", "momentum": 0.5}),
        (mlp, {"batch_size": 16, "optimizer": "adam"}),
        (lambda seed: RBF([5, 20, 3], seed=seed), {"batch_size": 16, "optimizer": "sgd"}),
    ],
    ids=["online", "adam", "rbf"],
)
def test_a_member_gets_the_same_bits_whatever_its_neighbours_span_and_threads(
    place, build, recipe, monkeypatch
):
    recipe = recipe | place | {"epochs": 25, "patience": 4, "validation_rows": range(50, 90)}
    rows, rates, decays = [range(40), range(50), range(9, 50)], [0.1, 0.02, 1e9], [0.1, 0, 0]
    sweep = fit([build(seed) for seed in range(3)], X, Y, rows=rows, lr=rates, weight_decay=decays, **recipe)

    monkeypatch.setattr(pacing, "HOST_BUFFER_BYTES", 1)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        alone = Training(build(1), X, Y, rows=rows[1], lr=rates[1], **recipe)
        while not alone.done:
            alone.advance(1)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(weights(alone.result().networks[0]), weights(sweep.networks[1]))
    for name, tensor in alone.state.tensors().items():
        length = sweep.epochs[1] if name == "curves" else None
        theirs = sweep.state[[1]].tensors()[name]
        assert same(tensor[:, :length], theirs[:, :length]) if length else same(tensor, theirs), name


@pytest.mark.parametrize("place", PLACES)
def test_a_saved_state_goes_on_as_if_never_stopped(place):
    networks, options = [mlp(0), mlp(1)], SPLIT | place | {"lr": 0.01, "batch_size": 16}
    whole = fit(networks, X, Y, epochs=12, **options)
    first = fit(networks, X, Y, epochs=5, **options)
    saved = State.from_tensors(load(save(first.state.to("cpu").tensors())))
    rest = fit(networks, X, Y, epochs=12, state=saved, **options)
    assert saved.epoch.tolist() == [5, 5]
    assert torch.equal(rest.state.weights, whole.state.weights)
    assert all(torch.equal(rest.history[name], curve) for name, curve in whole.history.items())
    with pytest.raises(InputError, match="12 epochs already"):
        fit(networks, X, Y, epochs=12, state=rest.state, **options)
    with pytest.raises(InputError, match="other networks"):
        fit(networks[0], X, Y, epochs=20, state=rest.state, **options)


@pytest.mark.parametrize("place", ANY_ENGINE)
def test_patience_stops_and_restores_the_best_epoch(place):
    options = SPLIT | place | {"lr": 0.03, "batch_size": 16}
    result = fit([mlp(), mlp()], X, Y, epochs=40, patience=[5, None], **options)
    curve = result.history["val_loss"][1]
    best = next(e for e in range(1, 36) if curve[e - 1] == curve[: e + 5].min())
    assert (result.best_epoch[0], result.epochs, result.reason) == (
        best,
        [best + 5, 40],
        ["patience", "epochs"],
    )
    assert result.history["val_loss"][0, best + 5 :].isnan().all()
    for network, epoch in zip(result.networks, (best, 40), strict=True):
        loss = nn.functional.cross_entropy(network.logits(X[50:]), Y[50:])
        assert loss.item() == pytest.approx(curve[epoch - 1].item(), rel=1e-4)


def test_the_starting_weights_are_kept_if_training_only_harms():
    start = fit(RBF([5, 8, 3]), X, Y, epochs=0, **SPLIT)
    result = fit(RBF([5, 8, 3]), X, Y, lr=30.0, patience=2, **SPLIT)
    assert (result.best_epoch, result.epochs) == ([0], [2])
    assert torch.equal(weights(result.networks[0]), weights(start.networks[0]))


def test_threshold_stops_at_the_first_epoch_that_reaches_it():
    result = fit([mlp(), mlp()], X, Y, epochs=200, lr=0.01, threshold=[0.5, None])
    first = int((result.history["train_loss"][1] <= 0.5).nonzero()[0]) + 1
    assert (result.epochs, result.reason) == ([first, 200], ["threshold", "epochs"])
    assert torch.equal(
        weights(result.networks[0]), weights(fit(mlp(), X, Y, epochs=first, lr=0.01).networks[0])
    )


def test_members_can_have_their_own_epochs_and_cosine():
    both = fit([mlp(), mlp()], X, Y, epochs=[3, 7], schedule="cosine")
    assert both.epochs == [3, 7]
    assert torch.equal(
        weights(both.networks[0]), weights(fit(mlp(), X, Y, epochs=3, schedule="cosine").networks[0])
    )


def test_cosine_counts_from_the_full_rate():
    options = {"optimizer": "sgd", "batch_size": "full", "engine": "reference"}
    stepped = mlp().double()
    for rate in (0.4, 0.3, 0.1):
        stepped = fit(stepped, X, Y, epochs=1, lr=rate, **options).networks[0]
    scheduled = fit(mlp().double(), X, Y, epochs=3, lr=0.4, schedule="cosine", **options).networks[0]
    assert torch.allclose(weights(scheduled), weights(stepped), atol=1e-12)


@pytest.mark.parametrize("place", [*ANY_ENGINE, {"engine": "reference"}])
def test_a_diverged_member_is_marked_and_the_rest_go_on(place):
    networks, options = [MLP([5, 8, 1], "relu", "linear")] * 2, place | {"optimizer": "sgd", "epochs": 10}
    result = fit(networks, X, X[:, 0], lr=[1e4, 0.05], **options)
    assert (result.status, result.epochs[1]) == (["diverged", "ok"], 10)
    assert result.epochs[0] < 10
    alone = fit(networks[1], X, X[:, 0], lr=0.05, **options)
    assert torch.allclose(weights(result.networks[1]), weights(alone.networks[0]), atol=1e-6)


def test_weights_broken_by_the_very_last_update_count_as_diverged():
    result = fit(MLP([1, 1], output="linear"), [[1e18]], [0.0], optimizer="sgd", lr=1e18, epochs=1)
    assert result.status == ["diverged"]


def test_rows_outside_the_training_rows_have_no_effect():
    changed_x, changed_y = torch.cat([X[:50], 9 * X[50:]]), torch.cat([Y[:50], 0 * Y[50:]])
    for network in (mlp(), RBF([5, 8, 3])):
        options = {"rows": range(50), "epochs": 3, "class_weight": "balanced"}
        a, b = (fit(network, x, y, **options).networks[0] for x, y in ((X, Y), (changed_x, changed_y)))
        assert torch.equal(weights(a), weights(b))


def test_validation_data_and_validation_rows_score_alike():
    by_rows = fit(mlp(), X, Y, epochs=3, class_weight={0: 3}, **SPLIT)
    by_data = fit(mlp(), X[:50], Y[:50], epochs=3, class_weight=[3, 1, 1], validation=(X[50:], Y[50:]))
    assert all(torch.equal(by_rows.history[name], curve) for name, curve in by_data.history.items())


def test_losses_follow_the_conventions():
    network, weight = mlp(), torch.tensor([2.0, 1, 0.5])
    for loss, rows in {
        "sse": 0.5 * (network(X) - nn.functional.one_hot(Y)).square().sum(1),
        "cross_entropy": nn.functional.cross_entropy(network.logits(X), Y, reduction="none"),
    }.items():
        scores = Training(network, X, Y, loss=loss, class_weight=weight).score()
        assert scores["loss"].item() == pytest.approx((rows * weight[Y]).mean().item(), rel=1e-5)
        assert scores["accuracy"].item() == pytest.approx((network(X).argmax(1) == Y).float().mean().item())


def test_balanced_class_weights_give_each_class_the_same_total():
    assert Training(mlp(), X[:4], [0, 0, 0, 1], class_weight="balanced").class_weights.tolist() == [
        2 / 3,
        2,
        1,
    ]


@pytest.mark.parametrize(
    ("network", "y", "classes"),
    [
        (MLP([5, 1]), (Y == 0), True),
        (MLP([5, 1], output="tanh"), torch.where(Y == 0, 1, -1), True),
        (MLP([5, 3]), 0.1 + 0.8 * nn.functional.one_hot(Y), True),
        (MLP([5, 3]), (X[:, :3] > 0).float(), False),
        (MLP([5, 1], output="linear"), 10 * Y, False),
        (MLP([5, 2], output="linear"), X[:, :2], False),
    ],
)
def test_accuracy_is_reported_only_for_classes(network, y, classes):
    assert ("train_accuracy" in fit(network, X, y, epochs=1).history) == classes


def test_validation_rows_are_left_out_of_training_by_default():
    held = [range(50, 90), range(40)]
    by_default = fit([mlp(), mlp()], X, Y, epochs=2, validation_rows=held)
    spelt_out = fit([mlp(), mlp()], X, Y, epochs=2, validation_rows=held, rows=[range(50), range(40, 90)])
    assert torch.equal(by_default.state.weights, spelt_out.state.weights)


def test_validation_is_read_as_training_is_even_if_it_lacks_a_class():
    y = (X[:, 0] > 0).float()
    result = fit(MLP([5, 1]), X, y, validation=(X[X[:, 0] > 1], y[X[:, 0] > 1]), lr=0.1, class_weight=[1, 2])
    assert result.history["val_accuracy"][0, -1] == 1

    signs, network = Y - 1, MLP([5, 1], output="tanh")
    whole, real = (
        fit(network, X, y, validation=(X[Y > 0], y[Y > 0]), epochs=1) for y in (signs, signs.float())
    )
    assert whole.history["val_loss"] == real.history["val_loss"]


def test_training_on_with_new_data_forgets_the_old_best():
    first = fit(mlp(), X, Y, validation=(X, Y), lr=0.02, epochs=30)
    other = (Y + 1) % 3
    second = fit(mlp(), X, other, validation=(X, other), lr=0.002, epochs=50, patience=3, state=first.state)
    assert (second.epochs, second.best_epoch) == ([50], [50])


def test_inputs_of_other_types_train_alike():
    expected = fit(mlp(), X, Y, rows=range(10, 90), epochs=2).state.weights
    frame = pd.DataFrame(X.numpy())
    for x, y, rows in [
        (frame, pd.Series(Y.numpy().astype("uint16")), frame.index.to_series()[10:]),
        (X.to_sparse(), Y.double()[:, None], np.arange(10, 90, dtype="uint8")),
        (X.tolist(), Y.tolist(), list(range(10, 90))),
    ]:
        assert torch.equal(fit(mlp(), x, y, rows=rows, epochs=2).state.weights, expected)


def test_a_module_that_looks_inputs_up_gets_whole_numbers_even_in_inference_mode():
    network = nn.Sequential(nn.Embedding(3, 3), nn.Flatten())
    with torch.inference_mode():
        result = fit(network, Y[:, None], Y, loss="cross_entropy", lr=0.3, epochs=10)
    assert result.history["train_accuracy"][0, -1] == 1


def test_a_result_can_be_pickled():
    result = fit(mlp(), X, Y, epochs=1)
    assert torch.equal(weights(pickle.loads(pickle.dumps(result)).networks[0]), weights(result.networks[0]))


class Branching(nn.Module):
    """vmap refuses control flow on values."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(5, 3)

    def forward(self, x):
        return self.layer(x) if self.layer.bias.sum() > -100 else -self.layer(x)


class Plain(MLP):
    pass


class Mirrored(MLP):
    def forward(self, x):
        return super().forward(-x)


def reused_and_tied():
    reused, tied = nn.Linear(5, 5), nn.Linear(5, 5)
    tied.weight = reused.weight
    return nn.Sequential(reused, nn.Tanh(), reused, nn.Tanh(), tied, nn.Linear(5, 3))


def frozen_first():
    network = nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 3))
    network[0].requires_grad_(False)
    return network


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 3)),
        Branching,
        frozen_first,
        reused_and_tied,
    ],
    ids=["batch-norm", "unstackable", "frozen", "tied"],
)
def test_a_users_module_trains_as_in_a_plain_pytorch_loop(build, device):
    torch.manual_seed(0)
    networks = [build().double(), build().double()]
    options = {"loss": "cross_entropy", "optimizer": "sgd", "lr": 0.1, "momentum": 0.5, "shuffle": False}
    result = fit(networks, X, Y, epochs=4, validation=(X, Y), device=device, **options)
    assert result.engine == "autograd"
    for original, trained in zip(networks, result.networks, strict=True):
        plain = copy.deepcopy(original)
        optimizer = torch.optim.SGD(plain.parameters(), lr=0.1, momentum=0.5)
        for x, y in list(zip(X.double().split(32), Y.split(32), strict=True)) * 4:
            optimizer.zero_grad()
            nn.functional.cross_entropy(plain(x), y).backward()
            optimizer.step()
        torch.testing.assert_close(trained.state_dict(), plain.state_dict())
    last = nn.functional.cross_entropy(plain.eval()(X.double()), Y)
    assert result.history["val_loss"][1, -1].item() == pytest.approx(last.item())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_users_dropout_is_repeatable_and_spares_the_global_generator(device):
    network = nn.Sequential(nn.Dropout(0.5), nn.Linear(5, 3))
    before = torch.get_rng_state()
    a, b, c = (
        weights(fit(network, X, Y, epochs=4, seed=seed, engine="autograd", device=device).networks[0])
        for seed in (0, 0, 1)
    )
    assert torch.equal(before, torch.get_rng_state())
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


def test_augmenting_may_fill_inputs_that_were_zero():
    x, y = torch.eye(40), torch.arange(40) % 3
    shifted = fit(MLP([40, 8, 3]), x, y, epochs=2, augment=lambda epoch, rows, x, y: (x.roll(1, 1), y))
    assert torch.equal(shifted.state.weights, fit(MLP([40, 8, 3]), x.roll(1, 1), y, epochs=2).state.weights)


def test_autograd_gives_the_same_when_a_batch_is_taken_in_pieces(monkeypatch):
    networks, options = (
        [mlp(0, dropout=0.2), mlp(1, dropout=0.2)],
        SPLIT | {"epochs": 3, "engine": "autograd"},
    )
    whole = fit(networks, X, Y, device="cpu", **options)
    monkeypatch.setattr("mlpkit.engines.autograd.AT_ONCE", {"cpu": 200})
    pieces = fit(networks, X, Y, device="cpu", **options)
    torch.testing.assert_close(pieces.state.weights, whole.state.weights)
    torch.testing.assert_close(pieces.history, whole.history)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X.index_fill(0, torch.tensor(7), torch.nan)}, "x holds NaN or infinity, first in row 7"),
        ({"x": X.double() * 1e300}, "x holds NaN or infinity"),
        ({"y": torch.full((90, 3), torch.inf)}, "y holds NaN or infinity"),
        ({"x": X[:, :4]}, r"5 inputs, so x must have shape \(rows, 5\), got \(90, 4\)"),
        ({"x": X[:80]}, "x has 80 rows but y has 90"),
        ({"x": X[:0], "y": Y[:0]}, "at least one row"),
        ({"x": [["a"] * 5] * 90}, "array of numbers"),
        ({"y": Y + 1}, "class numbers 0 to 2, but y holds 3"),
        ({"y": X[:, :2]}, r"must have shape \(rows, 3\)"),
        ({"y": X[:, :3]}, "softmax output stays within 0 and 1"),
        ({"validation": (X[:, :2], Y)}, "validation x must have shape"),
        ({"validation": X}, "must be a pair"),
        ({"patience": 3}, "Give validation"),
        ({"rows": [0, 90]}, "row numbers from 0 to 89"),
        ({"rows": [[0], [1], [2]]}, "one for each of 2 networks"),
        ({"lr": [0.1] * 3}, "one for each of the 2 networks, got 3"),
        ({"rows": 5}, "rows must have at least one row"),
        ({"validation_rows": range(90)}, "leaves no rows to train on"),
        ({"betas": 0.9}, "betas must be a pair"),
        ({"targets": 0.9}, "targets must be a low and a high"),
        ({"targets": (0.1, 0.9), "y": nn.functional.one_hot(Y)}, "needs class numbers"),
        ({"sample_weight": torch.zeros(90)}, "not all 0"),
        ({"state": "last"}, "state must be"),
        ({"networks": MLP}, "must be a network"),
        ({"networks": nn.LSTM(5, 3)}, "must return one tensor"),
        ({"networks": nn.LazyLinear(3)}, "lazy parameters"),
        ({"networks": Mirrored([5, 3])}, "must override that and not `forward`"),
        ({"networks": [Plain([5, 4, 3], "relu"), Plain([5, 4, 3], "tanh")]}, "not built like"),
        ({"networks": [mlp(), mlp().requires_grad_(False)]}, "not built like"),
        ({"networks": nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3)), "batch_size": 89}, "a batch of one"),
        ({"lr": -1}, "lr must be a number of at least 0, got -1"),
        ({"lr": float("nan")}, "lr must be a number"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"momentum": 0.5}, "momentum belongs to optimizer='sgd'"),
        ({"batch_size": 0}, "batch_size, unless 'full', must be at least 1"),
        ({"loss": "mse"}, "loss must be one of sse, cross_entropy"),
        ({"optimizer": "lbfgs"}, "optimizer must be one of"),
        ({"targets": (0.9, 0.1)}, "targets must be a low and a high"),
        ({"class_weight": [1, 2]}, "for each of the 3 classes"),
        ({"sample_weight": -torch.ones(90)}, "at least 0"),
        ({"engine": "fast"}, "engine must be one of"),
        ({"device": "gpu"}, "device must be"),
        ({"device": "cuda:99"}, "device=cuda:99 is not available"),
        ({"networks": []}, "at least one"),
        ({"networks": [mlp(), MLP([5, 3])]}, "network 1 is not built like network 0"),
        ({"networks": RBF([5, 91, 3])}, "91 centres need as many training rows, got 90"),
        ({"networks": RBF([5, 4, 3]), "loss": "cross_entropy"}, "needs a sigmoid or softmax output"),
        ({"networks": nn.Linear(5, 3), "engine": "fused"}, "only a plain MLP or RBF"),
        ({"networks": nn.Linear(4, 3)}, "Linear cannot take x"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(InputError, match=message):
        fit(**{"networks": [mlp(0), mlp(1)], "x": X, "y": Y} | change)


def test_an_interrupted_advance_and_an_earlier_result_are_left_as_they_were(monkeypatch):
    networks = [mlp(0), mlp(1)]
    run = Training(networks, X, Y, epochs=4)
    run.advance(2)
    early, train = run.result(), run.learner.train

    def interrupted(span):
        train(span)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run.learner, "train", interrupted)
        run.advance()
    run.advance()
    for result, epochs in ((early, 2), (run.result(), 4)):
        expected = fit(networks, X, Y, epochs=epochs).state
        assert torch.equal(result.state.moments, expected.moments)
        assert torch.equal(weights(result.networks[1]), expected.weights[1])


def test_a_member_that_stopped_before_any_validation_keeps_its_weights_under_patience():
    networks, options = [mlp(0), mlp(1)], {"rows": range(50), "threshold": [100, None]}
    first = fit(networks, X, Y, epochs=2, **options)
    later = fit(networks, X, Y, epochs=4, state=first.state, patience=2, **options | SPLIT)
    assert later.reason[0] == "threshold"
    assert torch.equal(weights(later.networks[0]), first.state.weights[0])


def test_a_member_that_diverged_before_any_validation_is_not_passed_off_as_zeros():
    networks, options = [mlp(0), mlp(1)], {"rows": range(50), "optimizer": "sgd", "lr": 0.1, "l2": [1e12, 0]}
    first = fit(networks, X, Y, epochs=2, **options)
    later = fit(networks, X, Y, epochs=4, state=first.state, patience=2, **options | SPLIT)
    assert later.status == ["diverged", "ok"]
    assert weights(later.networks[0]).isnan().all()


def test_changing_a_results_state_leaves_its_networks_alone():
    result = fit(mlp(), X, Y, epochs=1)
    trained = result.state.weights[0].clone()
    result.state.weights.zero_()
    assert torch.equal(weights(result.networks[0]), trained)


def test_large_tensors_train_as_small_ones_do_and_ready_data_is_not_copied(monkeypatch):
    networks, options = [mlp(0), mlp(1), mlp(2)], SPLIT | {"epochs": [4, 2, 4], "patience": 3}
    expected = fit(networks, X, Y, **options).state.tensors()
    monkeypatch.setattr(memory, "HUGE", 1)
    state = fit(networks, np.asfortranarray(X.double()), Y, **options).state
    assert all(same(tensor, expected[name]) for name, tensor in load(save(state.tensors())).items())
    x, y = X.numpy(), np.eye(3, dtype=np.float32)[Y]
    held = Training(networks, x, y, engine="autograd").engine.examples
    assert (held.x.data_ptr(), held.targets.data_ptr()) == (x.ctypes.data, y.ctypes.data)


def test_inputs_whose_sum_overflows_are_finite():
    assert Training(mlp(), torch.full((90, 5), 1e38), Y).row_count == 90


@pytest.mark.parametrize("outputs", [2, 5, 300])
@pytest.mark.parametrize(
    ("changes", "kind"),
    [({}, "coded"), ({0: 0.1}, "values"), ({1: 0.9}, "values"), ({0: 0.5}, "values"), ({1: 0}, "values")],
    ids=["clean", "none_high", "two_high", "lower_high", "lower_low"],
)
def test_one_odd_row_in_any_block_decides_the_kind_and_gets_its_label(outputs, changes, kind, monkeypatch):
    monkeypatch.setattr(coding, "AT_ONCE", 4 * outputs)
    for row in (0, 5, 10):
        labels = torch.arange(11) * 61 % outputs
        y = torch.full((11, outputs), 0.1).scatter_(1, labels[:, None], 0.9)
        for shift, value in changes.items():
            y[row, (labels[row] + shift) % outputs] = value
        assert coding.Coding(outputs, "sigmoid").for_all(y).kind == kind
        for dtype in (torch.bfloat16, torch.float32, torch.float64):
            _, found = coding.Coding(outputs, "softmax").for_all(y)(y, dtype)
            assert found.tolist() == y.argmax(1).tolist()
