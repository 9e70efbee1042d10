"""From what users pass as data to what engines take, refusing what would train to nonsense."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mlpkit.engines import Examples, Rows
from mlpkit.errors import InputError

RANGES = {"sigmoid": (0.0, 1.0), "softmax": (0.0, 1.0), "tanh": (-1.0, 1.0), "linear": (-np.inf, np.inf)}


def as_numbers(name: str, values: Any) -> Tensor:
    """A tensor of finite numbers, sharing memory with `values` where it can. It is never written to."""
    if not isinstance(values, Tensor):
        try:
            array = np.asarray(values)
            if array.dtype == object:
                array = array.astype(float)
            values = torch.from_dlpack(array) if array.flags.c_contiguous else torch.from_numpy(array.copy())
        except (TypeError, ValueError, BufferError):
            raise InputError(
                f"{name} must be a rectangular array of numbers. Encode text as numbers first."
            ) from None
    if values.ndim == 0 or values.numel() == 0:
        raise InputError(f"{name} must have at least one row, got shape {tuple(values.shape)}.")
    return _finite(name, values.detach()) if values.is_floating_point() else values


def _finite(name: str, values: Tensor) -> Tensor:
    if not torch.stack(values.aminmax()).isfinite().all():
        row = int((~values.isfinite()).reshape(len(values), -1).any(1).nonzero()[0])
        raise InputError(f"{name} holds NaN or infinity, first in row {row}. Fill in or drop such values.")
    return values


def _cast(name: str, values: Tensor, dtype: torch.dtype) -> Tensor:
    return (values if values.dtype == dtype else _finite(name, values.to(dtype))).contiguous()


@dataclass(frozen=True)
class Coding:
    """How `y` becomes targets for `outputs` units of kind `output`.

    Whole numbers, one a row, are classes: a row's own unit gets the higher of `levels` and the rest the lower.
    Anything else is taken as the targets themselves.
    """

    outputs: int
    output: str
    levels: Sequence[float] | None = None

    @property
    def classes(self) -> int:
        return max(2, self.outputs)

    def __post_init__(self) -> None:
        low, high = RANGES[self.output]
        if self.levels is not None and not (
            len(self.levels) == 2 and low <= self.levels[0] < self.levels[1] <= high
        ):
            raise InputError(
                f"targets must be a low and a high value that a {self.output} output can reach, such as "
                f"[0.1, 0.9], got {list(self.levels)}."
            )

    def __call__(self, y: Tensor, dtype: torch.dtype, name: str = "y") -> tuple[Tensor, Tensor]:
        """Targets: (rows, outputs), and labels: (rows,), which are -1 for regression."""
        if y.ndim == 2 and y.shape[1] == 1:
            y = y[:, 0]
        if y.ndim == 1 and (self.outputs > 1 or not y.is_floating_point()):
            labels = y.long()
            wrong = (labels != y) | (labels < 0) | (labels >= self.classes)
            if not wrong.any():
                return self._from_labels(labels, dtype), labels.int()
            if self.outputs > 1 or self.output not in ("linear", "tanh"):
                raise InputError(
                    f"{self.outputs} {self.output} output(s) take class numbers 0 to {self.classes - 1}, but "
                    f"{name} holds {y[wrong][0].item():g}. Number the classes from 0 and give the network an "
                    f"output for each; for regression, use output='linear' and a column of {name} for each output."
                )
        targets = _cast(name, y[:, None] if y.ndim == 1 else y, dtype)
        if targets.shape[1:] != (self.outputs,):
            raise InputError(
                f"The network has {self.outputs} output(s), so {name} must have shape (rows, {self.outputs}) "
                f"or hold one class number a row, got shape {tuple(y.shape)}."
            )
        least, most = (float(value) for value in targets.aminmax())
        low, high = RANGES[self.output]
        if least < low - 1e-6 or most > high + 1e-6:
            raise InputError(
                f"{name} runs from {least:g} to {most:g}, but a {self.output} output stays within {low:g} and "
                f"{high:g}. Use output='linear' or rescale {name}."
            )
        return targets, self._labels_in(targets, least, most)

    def _from_labels(self, labels: Tensor, dtype: torch.dtype) -> Tensor:
        low, high = self.levels if self.levels is not None else (-1 if self.output == "tanh" else 0, 1)
        units = torch.arange(self.classes - self.outputs, self.classes, device=labels.device)
        targets = torch.full((len(labels), self.outputs), low, dtype=dtype, device=labels.device)
        return targets.masked_fill_(labels[:, None] == units, high)

    def _labels_in(self, targets: Tensor, least: float, most: float) -> Tensor:
        """Targets name classes if they are probabilities, or two-valued with one high unit a row."""
        if self.output == "softmax":
            return targets.argmax(1).int()
        high = targets == most
        if least < most and (high | (targets == least)).all():
            if self.outputs > 1 and (high.sum(1) == 1).all():
                return targets.argmax(1).int()
            middle = 0.0 if self.output == "tanh" else 0.5
            if self.outputs == 1 and least < middle < most <= 1:
                return high[:, 0].int()
        return torch.full((len(targets),), -1, dtype=torch.int32, device=targets.device)


def class_weights(class_weight: Any, classes: int, labels: Tensor | None = None) -> Tensor | None:
    """A weight a class: (classes,). "balanced" gives each class among `labels` the same total."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str):
        if class_weight != "balanced" or labels is None:
            raise InputError(
                f"class_weight must be a weight for each class, or 'balanced' when all members train on the same "
                f"known rows, got {class_weight!r}."
            )
        counts = labels.cpu().clamp(min=0).bincount(minlength=classes).double()
        return torch.where(counts > 0, len(labels) / (counts * counts.count_nonzero()), 1.0)
    if isinstance(class_weight, Mapping):
        if unknown := set(class_weight) - set(range(classes)):
            raise InputError(
                f"class_weight names class {unknown.pop()!r}, but the classes are 0 to {classes - 1}."
            )
        class_weight = [class_weight.get(label, 1.0) for label in range(classes)]
    return _weights("class_weight", class_weight, classes, "classes").double()


def _weights(name: str, values: Any, count: int, things: str) -> Tensor:
    weights = as_numbers(name, values)
    if weights.shape != (count,) or (weights < 0).any():
        raise InputError(f"{name} must hold a number of at least 0 for each of the {count} {things}.")
    return weights


def make_examples(
    x: Any, y: Any, coding: Coding, dtype: torch.dtype, sample_weight: Any = None, prefix: str = ""
) -> Examples:
    x, y = as_numbers(f"{prefix}x", x), as_numbers(f"{prefix}y", y)
    if len(x) != len(y):
        raise InputError(f"{prefix}x has {len(x)} rows but {prefix}y has {len(y)}. They must match.")
    targets, labels = coding(y, dtype, f"{prefix}y")
    weight = (
        torch.ones(len(x))
        if sample_weight is None
        else _weights("sample_weight", sample_weight, len(x), "rows")
    )
    return Examples(_cast(f"{prefix}x", x, dtype), targets, weight.to(targets).contiguous(), labels)


def weighted(weight: Tensor, labels: Tensor, per_class: Tensor | None) -> Tensor:
    """Each row's `weight` times its class's."""
    if per_class is None:
        return weight
    if labels[0] < 0:
        raise InputError("class_weight needs classes, but y holds regression targets. Use sample_weight.")
    return weight * per_class.to(weight)[labels]


def make_rows(name: str, rows: Any, members: int, total: int) -> Rows:
    """`rows` is None for all, row numbers that the members share, or a list of them for each member."""
    if rows is None:
        rows = torch.arange(total)
    if len(rows) == 0 or np.ndim(rows[0]) == 0:
        rows = [rows] * members
    if len(rows) != members:
        raise InputError(f"{name} must be one list of row numbers, or one for each of {members} networks.")
    lists: list[Tensor] = []
    by_content: dict[bytes, int] = {}
    by_identity: dict[int, int] = {}
    rows = list(rows)  # Keeps every item alive, so that its id stays its own.
    for own in rows:
        if id(own) not in by_identity:
            numbers = as_numbers(name, own).cpu()
            whole = numbers.ndim == 1 and not numbers.is_floating_point() and numbers.dtype != torch.bool
            if not whole or numbers.min() < 0 or numbers.max() >= total:
                raise InputError(f"{name} must hold row numbers from 0 to {total - 1}.")
            by_identity[id(own)] = by_content.setdefault(numbers.int().numpy().tobytes(), len(lists))
            if len(by_content) > len(lists):
                lists.append(numbers.int())
    counts = torch.tensor([len(numbers) for numbers in lists], dtype=torch.int32)
    chosen = torch.tensor([by_identity[id(own)] for own in rows], dtype=torch.int32)
    return Rows(pad_sequence(lists, batch_first=True), counts, chosen)
