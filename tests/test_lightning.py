import csv

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

from mlpkit import MLP, RBF, InputError, NetworkModule, PopulationModule, fit
from mlpkit.training import pacing

X = torch.randn(60, 4, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)
NETWORKS = [MLP([4, 8, 3], seed=seed) for seed in range(3)]
OPTIONS = {"validation": (X, Y), "epochs": 10, "lr": 0.02, "device": "cpu"}


def trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(**quiet | {"accelerator": "cpu", "max_epochs": 1, "enable_model_summary": False} | options)


@pytest.fixture
def short_spans(monkeypatch):
    monkeypatch.setattr(pacing.Pacing, "epochs", lambda self, members: 3)


@pytest.mark.parametrize("max_epochs", [1, -1])
def test_population_module_gives_what_fit_gives_and_logs_every_epoch(short_spans, tmp_path, max_epochs):
    module, logger = PopulationModule(NETWORKS, X, Y, **OPTIONS), CSVLogger(tmp_path)
    run = trainer(logger=logger, max_epochs=max_epochs)
    run.fit(module)
    expected = fit(NETWORKS, X, Y, **OPTIONS)
    assert run.global_step == 4
    assert torch.equal(module.result().state.weights, expected.state.weights)
    with (tmp_path / "lightning_logs/version_0/metrics.csv").open() as file:
        logged = [float(row["val_loss"]) for row in csv.DictReader(file)]
    assert logged == pytest.approx(expected.history["val_loss"].mean(0).tolist())


@pytest.mark.filterwarnings("ignore:You're resuming from a checkpoint that ended before the epoch ended")
@pytest.mark.filterwarnings("ignore:Checkpoint directory .* exists")
@pytest.mark.parametrize("every", [2, None])
def test_population_module_resumes_from_a_lightning_checkpoint(short_spans, tmp_path, every):
    saver = ModelCheckpoint(tmp_path, filename="saved", every_n_train_steps=every)
    trainer(callbacks=saver, enable_checkpointing=True).fit(
        PopulationModule(NETWORKS, X, Y, **OPTIONS | {"epochs": 7})
    )
    module, run = (
        PopulationModule(NETWORKS, X, Y, **OPTIONS),
        trainer(callbacks=saver, enable_checkpointing=True),
    )
    run.fit(module, ckpt_path=tmp_path / "saved.ckpt", weights_only=True)
    assert run.global_step == 4, "the checkpoint's spans are not run again"
    assert torch.equal(module.result().state.weights, fit(NETWORKS, X, Y, **OPTIONS).state.weights)


def test_callbacks_can_monitor_the_population():
    stopper = EarlyStopping("val_loss")
    trainer(callbacks=stopper).fit(module := PopulationModule(NETWORKS, X, Y, **OPTIONS))
    assert stopper.best_score.item() == pytest.approx(
        module.result().history["val_loss"][:, -1].mean().item()
    )


def test_network_module_validates_predicts_and_reloads(tmp_path):
    loader, module = DataLoader(TensorDataset(X, Y), 16), NetworkModule(MLP([4, 8, 3]), lr=0.05)
    run = trainer(max_epochs=15)
    run.fit(module, loader, loader)
    accuracy = (torch.cat(run.predict(module, loader)).argmax(1) == Y).float().mean()
    assert run.validate(module, loader, verbose=False)[0]["val_accuracy"] == pytest.approx(accuracy.item())
    assert accuracy > 0.8
    run.save_checkpoint(tmp_path / "one.ckpt")
    again = NetworkModule.load_from_checkpoint(
        tmp_path / "one.ckpt", "cpu", network=MLP([4, 8, 3]), weights_only=True
    )
    assert torch.equal(again(X), module(X))


def test_network_module_refuses_an_rbf_without_centres():
    with pytest.raises(InputError, match="initialise"):
        trainer().fit(NetworkModule(RBF([4, 5, 3])), DataLoader(TensorDataset(X, Y)))


def test_network_module_takes_batches_that_hold_one_class():
    y, network = (Y == 0).float(), MLP([4, 1])
    options = {"class_weight": [1, 3], "optimizer": "sgd"}
    expected = fit(network, X, y, epochs=1, batch_size=1, shuffle=False, **options).networks[0]
    trainer().fit(NetworkModule(network, **options), DataLoader(TensorDataset(X, y)))
    assert torch.allclose(network.weights[0], expected.weights[0], atol=1e-6)
