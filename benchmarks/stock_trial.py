"""A trial of the faces sweep as an ordinary Hydra and Lightning program, for other benchmarks to time.

It validates after every epoch, logs to TensorBoard once an epoch and scores the test rows at the end, as
mlpkit does. It is spared decoding the images, and Lightning's checkpoints, progress bar and sanity check.
"""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
import lightning
import torch
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from lightning.pytorch.loggers import TensorBoardLogger
from omegaconf import MISSING
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


@dataclass
class Config:
    data: str = MISSING  # A file with (x, y) for each of train, validation and test.
    hidden: int = MISSING
    input_dropout: float = MISSING
    targets: list[float] = MISSING
    lr: float = MISSING
    momentum: float = MISSING
    weight_decay: float = MISSING
    schedule: str = MISSING
    batch_size: int = MISSING
    epochs: int = MISSING
    seed: int = MISSING


ConfigStore.instance().store("stock_trial", Config)


class Module(lightning.LightningModule):
    """Sigmoid units and `sse`."""

    def __init__(self, config: Config, inputs: int, classes: int) -> None:
        super().__init__()
        self.config = config
        layers = [
            nn.Linear(inputs, config.hidden),
            nn.Sigmoid(),
            nn.Linear(config.hidden, classes),
            nn.Sigmoid(),
        ]
        dropout = [nn.Dropout(config.input_dropout)] if config.input_dropout else []
        self.network = nn.Sequential(*dropout, *layers)
        low, high = config.targets
        self.codes = low + (high - low) * torch.eye(classes)
        self.sums: dict[str, list[float]] = {}

    def step(self, part: str, batch: list[Tensor]) -> Tensor:
        """Plain sums, logged once an epoch: `self.log` on every step would slow Lightning by much."""
        x, y = batch
        answers = self.network(x)
        error = 0.5 * (answers - self.codes[y]).square().sum()
        sums = self.sums.setdefault(part, [0, 0, 0])
        sums[0] += len(x)
        sums[1] += error.item()
        sums[2] += (answers.argmax(1) == y).sum().item()
        return error / len(x)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return self.step("train", batch)

    def validation_step(self, batch: list[Tensor]) -> None:
        self.step("val", batch)

    def test_step(self, batch: list[Tensor]) -> None:
        self.step("test", batch)

    def log_sums(self) -> None:
        for part, (rows, error, right) in self.sums.items():
            self.log_dict({f"{part}_loss": error / rows, f"{part}_accuracy": right / rows})
        self.sums = {}

    on_train_epoch_end = on_test_epoch_end = log_sums

    def configure_optimizers(self) -> Any:
        config = self.config
        weights, biases = ([p for p in self.parameters() if p.ndim == ndim] for ndim in (2, 1))
        groups: list[Any] = [{"params": weights, "weight_decay": config.weight_decay}, {"params": biases}]
        optimizer = torch.optim.SGD(
            groups if config.weight_decay else weights + biases, config.lr, config.momentum
        )
        if config.schedule == "constant":
            return optimizer
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, config.epochs)]


@hydra.main(config_name="stock_trial", version_base=None)
def main(config: Config) -> None:
    started = time.perf_counter()
    folder = Path(HydraConfig.get().runtime.output_dir)
    torch.set_num_threads(1)  # More only slow a network this small.
    lightning.seed_everything(config.seed, verbose=False)
    train, validation, test = torch.load(config.data, weights_only=True)
    module = Module(config, train[0].shape[1], int(train[1].max()) + 1)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=config.epochs,
        logger=TensorBoardLogger(folder),
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
    whole = [DataLoader(TensorDataset(x[None], y[None]), batch_size=None) for x, y in (validation, test)]
    trainer.fit(module, DataLoader(TensorDataset(*train), config.batch_size, shuffle=True), whole[0])
    (scores,) = trainer.test(module, whole[1], verbose=False)
    (folder / "scores.json").write_text(json.dumps({**scores, "seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main()
