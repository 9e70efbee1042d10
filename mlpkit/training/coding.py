"""What `y` means, and how it becomes targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from mlpkit.engines.memory import dense, empty
from mlpkit.errors import InputError

RANGES = {"sigmoid": (0.0, 1.0), "softmax": (0.0, 1.0), "tanh": (-1.0, 1.0), "linear": (-np.inf, np.inf)}
AT_ONCE = 2**18  # Targets that are compared at once, to stay in the cache.


@dataclass(frozen=True)
class Coding:
    """For `outputs` units of kind `output`, `y` is one of:

    numbers: a class number a row. Its own unit gets the higher of `levels`, and the rest the lower.
    coded: the targets themselves, each row of which names a class.
    values: the targets themselves, with no classes.

    The kind is settled once, so that a batch or validation set that lacks a class is not read another way.
    """

    outputs: int
    output: str
    levels: Sequence[float] | None = None
    kind: Literal["numbers", "coded", "values"] = "numbers"

    def __post_init__(self) -> None:
        low, high = RANGES[self.output]
        levels = self.levels
        if levels is None:
            return
        numbers = np.shape(levels) == (2,) and np.asarray(levels).dtype.kind in "iuf"
        if not (numbers and low <= levels[0] < levels[1] <= high):
            raise InputError(
                f"targets must be a low and a high value that a {self.output} output can reach, such as "
                f"[0.1, 0.9], got {levels!r:.40}."
            )

    @property
    def classes(self) -> int:
        return max(2, self.outputs)

    def for_all(self, y: Tensor) -> Self:
        """With the kind that all of the training `y` shows."""
        y = y.reshape(len(y), -1)
        if self.levels is not None or (y.shape[1] == 1 and (self.outputs > 1 or self._whole_bits(y))):
            return self
        return replace(self, kind="coded" if self.output == "softmax" or self._names_classes(y) else "values")

    def _whole_bits(self, y: Tensor) -> bool:
        return not y.is_floating_point() and (self.output == "sigmoid" or bool(((y == 0) | (y == 1)).all()))

    def _names_classes(self, y: Tensor) -> bool:
        """Whether `y` has just two values: with several outputs, the higher once in each row."""
        blocks = _blocks(y)
        if self.outputs == 1:
            least, most = (value.item() for value in y.aminmax())
            return least < self._middle < most <= 1 and all(
                ((b == least) | (b == most)).all() for b in blocks
            )
        least, most = (value.item() for value in y[0].aminmax())
        return least < most and all(
            np.count_nonzero(b != least) == len(b) and _first_of(most, b) is not None for b in blocks
        )

    def for_batch(self, y: Tensor, has_classes: bool) -> Self:
        """With the kind that the type and shape of `y` show, since one batch's values may mislead."""
        whole = not y.is_floating_point() and self.output != "linear"
        if self.levels is not None or (y[0].numel() == 1 and (self.outputs > 1 or whole)):
            return self
        return replace(self, kind="coded" if has_classes or self.output == "softmax" else "values")

    def __call__(self, y: Tensor, dtype: torch.dtype, name: str = "y") -> tuple[Tensor, Tensor]:
        """Targets: (rows, outputs), and labels: (rows,), which are -1 where there are no classes."""
        columns = 1 if self.kind == "numbers" else self.outputs
        if y.shape[1:] != (columns,) and not (y.ndim == 1 and columns == 1):
            wanted = "one class number a row" if self.kind == "numbers" else f"shape (rows, {columns})"
            raise InputError(
                f"The network has {self.outputs} output(s), so {name} must have {wanted}, got shape "
                f"{tuple(y.shape)}. The `targets` option needs class numbers, and validation must match training."
            )
        y = y.reshape(len(y), columns)
        if self.kind == "numbers":
            return self._from_numbers(y[:, 0], dtype, name)
        targets = dense(y, dtype)
        least, most = (float(value) for value in targets.aminmax())
        low, high = RANGES[self.output]
        if not (low - 1e-6 <= least and most <= high + 1e-6 and np.isfinite([least, most]).all()):
            raise InputError(
                f"{name} runs from {least:g} to {most:g}, but a {self.output} output stays within {low:g} and "
                f"{high:g}. Use output='linear' or rescale {name}."
            )
        if self.kind == "values":
            return targets, torch.full((len(y),), -1, dtype=torch.int32, device=y.device)
        if self.outputs == 1:
            return targets, (targets[:, 0] > self._middle).int()
        labels = [b.argmax(1) if (first := _first_of(most, b)) is None else first for b in _blocks(targets)]
        return targets, torch.from_numpy(np.concatenate(labels, dtype=np.int32)).to(y.device)

    @property
    def _middle(self) -> float:
        return 0.0 if self.output == "tanh" else 0.5

    def _from_numbers(self, y: Tensor, dtype: torch.dtype, name: str) -> tuple[Tensor, Tensor]:
        labels = y.long()
        least, most = labels.aminmax()
        if least < 0 or most >= self.classes or (y.is_floating_point() and (labels != y).any()):
            wrong = (labels != y) | (labels < 0) | (labels >= self.classes)
            raise InputError(
                f"{self.outputs} {self.output} output(s) take class numbers 0 to {self.classes - 1}, but "
                f"{name} holds {y[wrong][0].item():g}. Number the classes from 0 and give the network an output "
                f"for each; for regression, use output='linear' and a floating-point column of {name} for each."
            )
        low, high = self.levels if self.levels is not None else (-1 if self.output == "tanh" else 0, 1)
        targets = empty((len(y), self.outputs), dtype, y.device).fill_(low)
        if self.outputs == 1:
            return targets.masked_fill_(labels[:, None] == 1, high), labels.int()
        return targets.scatter_(1, labels[:, None], high), labels.int()


def _blocks(y: Tensor) -> list[np.ndarray]:
    """y: (rows, columns), some rows at a time. NumPy compares several times as fast as PyTorch."""
    table = (y.float() if y.dtype == torch.bfloat16 else y).numpy(force=True)
    rows = -(-AT_ONCE // y.shape[1])
    return [table[first : first + rows] for first in range(0, len(table), rows)]


def _first_of(value: float, block: np.ndarray) -> np.ndarray | None:
    """The first column with `value` in each row, or None if a row lacks it. `argmax` is slow on short rows."""
    columns = block.shape[1]
    from_end = np.arange(columns, 0, -1, dtype=np.min_scalar_type(columns))
    found = ((block == value).T.copy() * from_end[:, None]).max(0)
    return columns - found if found.all() else None
