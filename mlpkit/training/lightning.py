"""Lightning modules: one for a whole population, and one for a single network."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn

from mlpkit.engines.losses import row_losses
from mlpkit.errors import InputError
from mlpkit.networks import Population
from mlpkit.networks.network import classify
from mlpkit.networks.population import logits_of
from mlpkit.training.coding import Coding
from mlpkit.training.examples import class_weights, weighted
from mlpkit.training.options import Optimiser, settle_loss
from mlpkit.training.result import Result
from mlpkit.training.state import CURVES, State
from mlpkit.training.training import Training


class PopulationModule(LightningModule):
    """`fit` under a `Trainer`, with the same arguments and the same result.

    A Lightning step is one span, and the whole run is one Lightning epoch. The population keeps to its own
    `device=`, whatever the Trainer's accelerator. Loggers get the members' mean of each curve for every epoch,
    with the epoch as the step; callbacks can monitor the latest. Checkpoints hold the state as plain tensors.
    """

    def __init__(self, networks: nn.Module | Sequence[nn.Module], x: Any, y: Any, **options: Any) -> None:
        super().__init__()
        self.run = Training(networks, x, y, **options)
        self.logged = int(self.run.state.epoch.max())
        # Lightning counts steps, and so saves checkpoints, only when an optimiser takes them.
        self.counter = nn.Parameter(torch.zeros(()))

    def result(self) -> Result:
        return self.run.result()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return _StepCounter([self.counter])

    def train_dataloader(self) -> Any:
        return itertools.count()

    def training_step(self, batch: int) -> Tensor:
        self.run.advance()
        state, names = self.run.state, self.run.curves
        going = torch.from_numpy(self.run.remaining > 0)
        reached = int(state.epoch[going].min() if going.any() else state.epoch.max())
        curves = state.curves[:, self.logged : reached, [CURVES.index(name) for name in names]]
        means = [dict(zip(names, row, strict=True)) for row in curves.nanmean(0).tolist()]
        for logger in self.loggers:
            for epoch, metrics in enumerate(means, start=self.logged + 1):
                logger.log_metrics(metrics | {"epoch": epoch}, step=epoch)
        if means:
            self.log_dict(means[-1], logger=False, prog_bar=True, on_step=True, on_epoch=False, batch_size=1)
        self.logged = max(self.logged, reached)
        self.trainer.should_stop |= self.run.done
        return self.counter.sum()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["population"] = self.run.state.to("cpu").tensors()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.run.resume(State.from_tensors(checkpoint["population"]))
        self.logged = int(self.run.state.epoch.max())
        checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"].update(processed=0, completed=0)


class _StepCounter(torch.optim.Optimizer):
    """Changes nothing. It skips `Optimizer`'s own methods, which import the compiler and so take seconds."""

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self.param_groups, self.state, self.defaults = [{"params": parameters}], {}, {}  # type: ignore[assignment]

    def step(self, closure: Any = None) -> Any:
        return closure() if closure else None

    def zero_grad(self, set_to_none: bool = True) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass


class NetworkModule(LightningModule):
    """One network the ordinary way, for any `Trainer`, `DataLoader` or DDP. It trains `network` itself.

    A batch is `(x, y)` or `(x, y, weight)`. The options mean what they do in `fit`; a cosine schedule runs over
    the Trainer's `max_epochs`. Call `initialise` on an RBF network first.
    """

    def __init__(
        self,
        network: nn.Module,
        *,
        loss: str | None = None,
        optimizer: str = "adam",
        lr: float | None = None,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        schedule: str = "constant",
        targets: Sequence[float] | None = None,
        class_weight: Sequence[float] | dict[int, float] | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="network", logger=False)
        self.network = network.train()
        self.optimiser = Optimiser.settle(1, optimizer, lr, momentum, weight_decay, schedule)

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)

    def on_fit_start(self) -> None:
        if not getattr(self.network, "initialised", True):
            raise InputError(
                "This RBF network has no centres yet. Call network.initialise(x, targets) first."
            )

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        return self._loss("train", *batch)

    def validation_step(self, batch: Sequence[Tensor]) -> Tensor:
        return self._loss("val", *batch)

    def test_step(self, batch: Sequence[Tensor]) -> Tensor:
        return self._loss("test", *batch)

    def predict_step(self, batch: Tensor | Sequence[Tensor]) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def _loss(self, stage: str, x: Tensor, y: Tensor, weight: Tensor | None = None) -> Tensor:
        logits = logits_of(self.network, x)
        output, loss = settle_loss(self.network, logits.shape[1], self.hparams["loss"])
        coding = Coding(logits.shape[1], output, self.hparams["targets"])
        coding = coding.for_batch(y, self.hparams["class_weight"] is not None)
        targets, labels = coding(y, logits.dtype)
        per_class = class_weights(self.hparams["class_weight"], coding.classes)
        weight = weighted(logits.new_ones(len(x)) if weight is None else weight, labels, per_class)
        metrics = {f"{stage}_loss": (row_losses(logits, targets, output, loss) * weight).mean()}
        if coding.kind != "values":
            metrics[f"{stage}_accuracy"] = (classify(logits, output) == labels).float().mean()
        self.log_dict(metrics, on_step=False, on_epoch=True, sync_dist=True, batch_size=len(x))
        return metrics[f"{stage}_loss"]

    def configure_optimizers(self) -> Any:
        own, population = self.optimiser, Population([self.network])
        parameters = dict(self.network.named_parameters())
        groups = [
            {
                "params": [parameters[n] for n in population.shapes if population.decays(n) == acts],
                "weight_decay": decay,
            }
            for acts, decay in ((True, self.hparams["weight_decay"]), (False, 0.0))
        ]
        optimizer: torch.optim.Optimizer
        if self.hparams["optimizer"] == "sgd":
            optimizer = torch.optim.SGD(groups, lr=float(own.lr[0]), momentum=float(own.momentum[0]))
        else:
            optimizer = torch.optim.AdamW(groups, lr=float(own.lr[0]))
        if own.schedule == "constant":
            return optimizer
        if (self.trainer.max_epochs or 0) < 1:
            raise InputError("A cosine schedule needs the Trainer's max_epochs.")
        return [optimizer], [
            torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs or 1)
        ]
