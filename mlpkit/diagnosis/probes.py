"""Train a case's network again, with changes, within a fixed amount of work."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mlpkit.diagnosis.case import Case, Curves, has_dropout
from mlpkit.diagnosis.curves import swing
from mlpkit.diagnosis.findings import Changes, Remedy
from mlpkit.networks import MLP, RBF, Population
from mlpkit.training import Training

SEEDS = 2
WORK = 1e9  # For one network: its weights, times the rows that it is shown.
SMALLEST = 500  # A network costs at least as much as one of so many weights.
UPDATES = 1500  # For a user's own module, whose every update goes through autograd.
MOST_EPOCHS, FEWEST_EPOCHS, FEWEST_ROWS = 10_000, 15, 100
OPTIONS = {
    "optim.lr": "lr",
    "optim.weight_decay": "weight_decay",
    "optim.schedule": "schedule",
    "train.epochs": "epochs",
    "train.patience": "patience",
    "train.batch_size": "batch_size",
}


@dataclass(frozen=True)
class Probe:
    """Means over seeds, infinite if one diverged. Losses and `swing` are shares of the case's idle loss."""

    train_loss: float
    val_loss: float
    error: float  # On the validation rows.
    swing: float
    network: nn.Module | None = None  # The first seed's.


class Prober:
    """A large case is cut down to `rows` training rows and `share` of its epochs, alike for every change."""

    def __init__(self, case: Case) -> None:
        self.case, task, epochs = case, case.task, max(1, len(case.curves["train_loss"]))
        if case.curves.diverged or case.curves.option("patience") is None:
            epochs = max(1, case.curves.option("epochs"))
        shown = WORK / max(case.weights, SMALLEST)
        if not Population([case.start]).builtin:
            batch = case.curves.option("batch_size")
            shown = min(shown, UPDATES * (len(task.train) if batch == "full" else batch))
        self.most_rows = min(int(shown / min(epochs, FEWEST_EPOCHS)), 20_000)
        self.rows = case.some(task.train, max(self.most_rows, 1))
        self.most_epochs = min(int(shown / len(self.rows)), MOST_EPOCHS)
        self.share = min(1.0, self.most_epochs / max(1, case.curves.option("epochs")))
        self.whole = len(self.rows) == len(task.train) and self.most_epochs >= epochs
        # Each centre starts at a row, and the search for conflicts leaves some rows out.
        centres = case.start.sizes[1] if isinstance(case.start, RBF) else 0
        self.possible = len(self.rows) >= min(len(task.train), max(FEWEST_ROWS, centres))
        self._done: dict[str, Probe] = {}

    def __call__(self, changes: Changes) -> Probe:
        """Without validation rows, the training rows stand in for them."""
        if (key := repr(changes)) not in self._done:
            self._done[key] = self._probe(changes)
        return self._done[key]

    def _probe(self, changes: Changes) -> Probe:
        case, task = self.case, self.case.task
        held = (
            case.some(task.validation, max(FEWEST_ROWS, len(self.rows) // 2))
            if len(task.validation)
            else self.rows
        )
        rows = torch.cat([self.rows, held])
        x, places = self._inputs(rows, changes), torch.arange(len(rows)).split([len(self.rows), len(held)])
        run = self.train(changes, rows, x, [places[0]] * SEEDS, validation_rows=places[1])
        result = run.result()
        if "diverged" in result.status:
            return Probe(math.inf, math.inf, math.inf, math.inf)
        losses = [
            float(run.score(own)["loss"].mean().nan_to_num(math.inf)) / case.idle_loss for own in places
        ]
        errors = [case.errors(case.answers([case.part(one)], x[places[1]]), held) for one in result.networks]
        swings = [
            swing(Curves({"loss": curve}, {})["loss"], has_dropout(case.start) * len(self.rows))
            for curve in result.history["train_loss"]
        ]
        mean_swing = float(np.mean(swings)) / case.idle_loss
        return Probe(losses[0], losses[1], float(np.mean(errors)), mean_swing, result.networks[0])

    def train(self, changes: Changes, rows: Tensor, x: Tensor, own: list[Tensor], **more: Any) -> Training:
        """A member for each of `own`, which are places in `rows` of the task. `x` is those rows' inputs."""
        case = self.case
        options = dict(case.curves.options) | {
            OPTIONS[key]: changes[key] for key in changes if key in OPTIONS
        }
        epochs = options.get("epochs", case.curves.option("epochs"))
        seed = options.get("seed") or getattr(case.start, "seed", 0)
        seeds = [seed + member for member in range(len(own))]
        options |= {
            "epochs": math.ceil(epochs * self.share),
            "class_weight": case.class_weight,
            "seed": seeds,
        }
        if augment := options.get("augment"):
            options["augment"] = lambda epoch, places, *data: augment(epoch, rows[places], *data)
        networks = [self._network(changes, seed) for seed in seeds]
        run = Training(networks, x, case.task.y[rows], rows=own, **options | more)
        while not run.done:
            run.advance()
        return run

    def _network(self, changes: Changes, seed: int) -> nn.Module:
        start: Any = self.case.start
        if type(start) not in (MLP, RBF) or (self.case.continued and "model.init" not in changes):
            return start
        own = {
            key[6:]: value for key, value in changes.items() if key[:6] == "model." and key != "model.init"
        }
        if (hidden := own.pop("hidden", None)) is not None:
            layers = hidden if isinstance(hidden, list) else [hidden] if hidden else []
            own["sizes"] = [start.sizes[0], *layers, start.sizes[-1]]
        return type(start)(**start.arguments() | own | {"seed": seed})

    def _inputs(self, rows: Tensor, changes: Changes) -> Tensor:
        """To a network, a column that is always 0 is as good as dropped."""
        x, encoding = self.case.task.x[rows], self.case.task.encoding
        for column in changes.get("task.drop", ()):
            x[:, getattr(encoding, "sources", {})[column]] = 0
        return x

    def remedy(self, options: list[Changes], steady: bool = False) -> Remedy:
        """The best of `options` by validation error, then loss. If `steady`, those that end the swings lead."""
        case, before = self.case, self({})
        if rows := options[0].get("task.omit"):
            # Both are judged without the omitted rows, as dropping hard rows would flatter any network.
            before = Prober(case.without(rows, "validation"))({})
            case = case.without(rows, "train", "validation")
            before = replace(before, val_loss=before.val_loss * self.case.idle_loss / case.idle_loss)
            self._done[repr(options[0])] = Prober(case)({})

        def rank(probe: Probe) -> tuple[bool, float, float]:
            return steady and probe.swing > before.swing / 3, round(probe.error, 9), probe.val_loss

        changes = min(options, key=lambda own: rank(self(own)))
        after = self(changes)
        part = "validation" if len(case.task.validation) else "training"

        def said(probe: Probe) -> str:
            return "diverged" if probe.network is None else case.score(probe.error)

        effect = f"{part} {case.metric} {said(after)}, against {said(before)} without"
        if math.isfinite(before.val_loss + after.val_loss):
            losses = [probe.val_loss * case.idle_loss for probe in (after, before)]
            effect += "; loss {:.3g} against {:.3g}".format(*losses)
        # Accuracy on few rows moves by chance, so a small gain counts only if the loss bears it out.
        clear = after.error < before.error - 0.1 * case.idle_error
        borne_out = after.error <= before.error and after.val_loss < 0.99 * before.val_loss
        steadied = rank(after)[0] < rank(before)[0] and after.error <= before.error + 0.05 * case.idle_error
        return Remedy(changes, effect, clear or borne_out or steadied)
