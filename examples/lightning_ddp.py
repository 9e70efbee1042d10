"""One network under a stock Trainer, in two processes. Run it again with more epochs to go on."""

import argparse
from pathlib import Path

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset

from mlpkit import MLP, NetworkModule
from mlpkit.data.digits import digits
from mlpkit.predictor import Part, Predictor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("--epochs", type=int, default=10)
options = parser.parse_args()

task = digits()


def loader(rows: torch.Tensor, shuffle: bool = False) -> DataLoader:
    return DataLoader(TensorDataset(task.x[rows], task.y[rows]), batch_size=32, shuffle=shuffle)


network = MLP([task.inputs, 64, task.outputs], activation="relu", output="softmax")
trainer = Trainer(
    accelerator="cpu",  # Or "gpu", with two cards.
    devices=2,
    strategy="ddp",
    max_epochs=options.epochs,
    default_root_dir=options.out,
    callbacks=ModelCheckpoint(options.out, monitor="val_loss", save_last=True),
    log_every_n_steps=10,
)
last = options.out / "last.ckpt"
trainer.fit(
    NetworkModule(network, lr=0.01),
    loader(task.train, shuffle=True),
    loader(task.validation),
    ckpt_path=last if last.exists() else None,
)

if trainer.is_global_zero:
    Predictor([Part(task.encoding, network)], task.decoding).save(options.out / "model.safetensors")
    accuracy = trainer.callback_metrics["val_accuracy"]
    print(
        f"{trainer.world_size} processes, {trainer.current_epoch} epochs, validation accuracy {accuracy:.3f}"
    )
