"""What is examined: a network, how it was trained, and what came of that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from inspect import signature
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from mlpkit.data.decoding import Values
from mlpkit.data.task import Task
from mlpkit.networks import MLP, RBF
from mlpkit.predictor import Part
from mlpkit.predictor.encoded import blended
from mlpkit.training import Result, Training
from mlpkit.training.coding import Coding
from mlpkit.training.examples import class_weights
from mlpkit.training.options import RATES, settle_loss

LOOKED_AT = 5000  # Rows that go through a trained model.
FITTED = 2000  # Training rows that do.
VALUES = 2**23  # Rows × inputs that a check copies at once.
DEFAULTS = {name: option.default for name, option in signature(Training).parameters.items()}


@dataclass(frozen=True)
class Curves:
    """`history` is one member's of a `Result`: name -> (epochs,). `options` are that member's of `fit`."""

    history: Mapping[str, Tensor]
    options: Mapping[str, Any]
    diverged: bool = False
    dropout: bool = False

    def __getitem__(self, name: str) -> np.ndarray:
        """Its finite values. Empty where there is no such curve."""
        values = self.history[name].double().numpy() if name in self.history else np.empty(0)
        return values[np.isfinite(values)]

    def option(self, name: str) -> Any:
        if name == "lr" and self.options.get(name) is None:
            return RATES[self.option("optimizer")]
        return self.options.get(name, DEFAULTS[name])


@dataclass(frozen=True)
class Case:
    """`start` was trained on `task.train` and watched on `task.validation`. No check reads `task.test`.

    parts: the trained model, if it was kept.
    out_of_fold: rows, and an ensemble's answers for them by networks that never saw them.
    continued: whether `start` had learned already, which fixes its form.
    may_omit: whether a remedy may leave rows out, as `task.omit`. Its value here is rows of the task.
    """

    task: Task
    start: nn.Module
    curves: Curves
    parts: Sequence[Part] = ()
    out_of_fold: tuple[Tensor, Tensor] | None = field(default=None, repr=False)
    continued: bool = False
    may_omit: bool = False

    @classmethod
    def of(
        cls,
        task: Task,
        start: nn.Module,
        result: Result,
        member: int = 0,
        may_omit: bool = False,
        **options: Any,
    ) -> Self:
        """From `fit(start, task.x, task.y, rows=task.train, validation_rows=task.validation, **options)`."""
        history = {name: curve[member] for name, curve in result.history.items()}
        curves = Curves(history, options, result.status[member] == "diverged", has_dropout(start))
        case = cls(task, start, curves, may_omit=may_omit)
        return case if curves.diverged else case.with_network(result.network(member))

    def with_network(self, network: nn.Module) -> Self:
        return replace(self, parts=[self.part(network)])

    def without(self, rows: Sequence[int], *parts: str) -> Self:
        """With none of `rows` in these `parts` of the task, unless that would empty one."""
        own = {name: getattr(self.task, name) for name in parts}
        kept = {
            name: part[~torch.isin(part, torch.tensor(rows, dtype=torch.int64))] for name, part in own.items()
        }
        return replace(
            self, task=replace(self.task, **{name: part for name, part in kept.items() if len(part)})
        )

    def part(self, network: nn.Module) -> Part:
        return Part(self.task.encoding, network, self._loss[0])

    @property
    def weights(self) -> int:
        return sum(parameter.numel() for parameter in self.start.parameters())

    @property
    def reshapable(self) -> bool:
        """Whether the network may be given other layers."""
        return type(self.start) in (MLP, RBF) and not (self.continued or getattr(self.start, "fields", None))

    @cached_property
    def seen(self) -> Tensor:
        return torch.cat([self.task.train, self.task.validation]).sort().values

    def some(self, rows: Tensor, most: int = LOOKED_AT) -> Tensor:
        """The same random part of `rows` each time, in their order."""
        most = min(most, max(VALUES // self.task.inputs, 100))
        if len(rows) <= most:
            return rows
        return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]

    @cached_property
    def _loss(self) -> tuple[str, str]:
        return settle_loss(self.start, self.task.outputs, self.curves.option("loss"))

    @cached_property
    def class_weight(self) -> Tensor | None:
        task = self.task
        return class_weights(self.curves.option("class_weight"), len(task.decoding.names), task.y[task.train])

    @cached_property
    def idle_loss(self) -> float:
        """The training loss of the best answer that ignores the inputs. Losses are measured against it."""
        (output, loss), y = self._loss, self.task.y[self.some(self.task.train)]
        coding = Coding(self.task.outputs, output, self.curves.option("targets")).for_all(y)
        targets, labels = coding(y, torch.float64)
        weight = torch.ones(len(y)).double() if self.class_weight is None else self.class_weight[labels]
        mean = weight @ targets / weight.sum()
        if loss == "sse":
            losses = (targets - mean).square() / 2
        elif output == "softmax":
            losses = -torch.xlogy(targets, mean / mean.sum())
        else:
            losses = -torch.xlogy(targets, mean) - torch.xlogy(1 - targets, 1 - mean)
        return max(float((weight * losses.sum(1)).mean()), 1e-9)

    @cached_property
    def idle_error(self) -> float:
        """As `idle_loss`, in `errors`."""
        task, rows = self.task, self.some(self.task.train)
        y = task.y[rows]
        if task.offset is not None and isinstance(task.decoding, Values):  # `y` is what a first guess leaves.
            y = y + torch.from_numpy(task.offset[rows.numpy()] / task.decoding.scale)
        if self.task.classification:
            return max(1 - int(y.bincount().max()) / len(y), 1 / len(y))
        return max(float(y.var(0, correction=0).mean()), 1e-9)

    @torch.no_grad()
    def answers(self, parts: Sequence[Part], x: Tensor) -> Tensor:
        """Class probabilities: (rows, classes), or encoded values: (rows, outputs)."""
        return blended(parts, x, self.task.classification)

    def errors(self, answers: Tensor, rows: Tensor) -> np.ndarray:
        """For each row, 1 if its class is wrong, or its squared error."""
        y = self.task.y[rows]
        wrong = answers.argmax(1) != y if self.task.classification else (answers - y).square().mean(1)
        return wrong.double().nan_to_num(1e30, 1e30).numpy()

    def model_errors(self, rows: Tensor) -> np.ndarray:
        return self.errors(self.answers(self.parts, self.task.x[rows]), rows)

    @cached_property
    def fitted(self) -> np.ndarray:
        """The model's errors on some training rows."""
        return self.model_errors(self.some(self.task.train, FITTED))

    @cached_property
    def held(self) -> tuple[Tensor, np.ndarray]:
        """Some rows that the model did not train on, and its errors there."""
        if self.out_of_fold:
            rows, answers = self.out_of_fold
            places = self.some(torch.arange(len(rows)))
            return rows[places], self.errors(answers[places], rows[places])
        rows = self.some(self.task.validation)
        return rows, self.model_errors(rows) if len(rows) else np.empty(0)

    def score(self, error: float) -> str:
        """A mean of `errors`, as its reader knows it."""
        if self.task.classification:
            return f"{1 - error:.1%}"
        r2 = 1 - error / self.idle_error
        return f"{r2:z.3f}" if r2 > -10 else "below -10"

    @property
    def metric(self) -> str:
        return "accuracy" if self.task.classification else "R²"


def has_dropout(network: nn.Module) -> bool:
    own = any(getattr(network, "dropouts", ()))
    return own or any(isinstance(part, nn.Dropout) for part in network.modules())
