"""Training rows that change from epoch to epoch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mlpkit.engines import Examples, Rows
from mlpkit.errors import InputError
from mlpkit.training.coding import Coding
from mlpkit.training.examples import as_numbers, make_examples, weighted

Augment = Callable[[int, Tensor, Tensor, Tensor], tuple[Any, Any]]
NUMBERS_AT_ONCE = 2**20


class Augmented:
    """A copy of `examples` on `device`, whose training rows `show` overwrites under the engine that holds it.

    `examples` and `y` are as the user gave them, before class weights.
    """

    def __init__(
        self,
        augment: Augment,
        examples: Examples,
        y: Tensor,
        rows: Rows,
        coding: Coding,
        class_weights: Tensor | None,
        device: torch.device,
    ) -> None:
        if not callable(augment):
            raise InputError(
                f"augment must be a function (epoch, rows, x, y) -> (x, y), got {augment!r:.40}."
            )
        self.augment, self.given, self.y = augment, examples, y
        self.coding, self.class_weights = coding, class_weights
        self.examples = Examples(**{name: t.to(device, copy=True) for name, t in vars(examples).items()})
        trained = torch.cat([own[:count] for own, count in zip(rows.table, rows.counts, strict=True)])
        self.pieces = trained.unique().long().split(max(1, NUMBERS_AT_ONCE // examples.x[0].numel()))

    def show(self, epoch: int) -> None:
        for rows in self.pieces:
            before = self.given.x[rows]
            changed = self.augment(epoch, rows.clone(), before, self.y[rows])
            if not isinstance(changed, tuple | list) or len(changed) != 2:
                raise InputError("augment must return a pair (x, y).")
            x, y = as_numbers("augmented x", changed[0]), as_numbers("augmented y", changed[1])
            if x.shape != before.shape:
                raise InputError(
                    f"augment must keep the shape of x, {tuple(before.shape)}, but gave {tuple(x.shape)}."
                )
            new = make_examples(x, y, self.coding, self.given.targets.dtype, prefix="augmented ")
            weight = weighted(self.given.weight[rows], new.labels, self.class_weights)
            for name, values in (vars(new) | {"weight": weight}).items():
                held = getattr(self.examples, name)
                held.index_copy_(0, rows.to(held.device), values.to(held))
