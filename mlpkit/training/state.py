"""Where each member stands: all that is needed to go on training it."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from mlpkit.engines.memory import empty, zeros

GOING, THRESHOLD, PATIENCE, DIVERGED = range(4)
CURVES = ("train_loss", "train_accuracy", "val_loss", "val_accuracy")
_ON_DEVICE = ("weights", "moments", "best_weights")


@dataclass
class State:
    """Plain tensors with a row a member. Weights and moments are on the training device, the rest on the host.

    `state[rows]` is a copy with only those members. `tensors` and `from_tensors` suit safetensors.
    """

    weights: Tensor  # (members, size)
    moments: Tensor  # (members, moments, size)
    steps: Tensor  # (members,): updates so far
    epoch: Tensor  # (members,): epochs so far
    stop: Tensor  # (members,): GOING, or why the member left early
    best_weights: Tensor  # (members, size): at the lowest validation loss so far; 0 until validated
    best_loss: Tensor  # (members,): infinite until validated
    best_epoch: Tensor  # (members,): 0 is before training
    curves: Tensor  # (members, at least the most epochs so far, CURVES): NaN where there is no value
    extras: dict[str, Tensor]  # a module's buffers and frozen parameters: name -> (members, ...)
    best_extras: dict[str, Tensor]

    @classmethod
    def start(cls, weights: Tensor, extras: dict[str, Tensor], moments: int) -> "State":
        members, size = weights.shape
        return cls(
            weights=weights,
            moments=zeros((members, moments, size), weights.dtype, weights.device),
            steps=torch.zeros(members, dtype=torch.int64),
            epoch=torch.zeros(members, dtype=torch.int64),
            stop=torch.full((members,), GOING),
            best_weights=zeros(weights.shape, weights.dtype, weights.device),
            best_loss=torch.full((members,), torch.inf, dtype=weights.dtype),
            best_epoch=torch.zeros(members, dtype=torch.int64),
            curves=torch.zeros(members, 0, len(CURVES), dtype=weights.dtype),
            extras=extras,
            best_extras={name: tensor.clone() for name, tensor in extras.items()},
        )

    def tensors(self) -> dict[str, Tensor]:
        flat: dict[str, Tensor] = {}
        for field in fields(self):
            value = getattr(self, field.name)
            named = value.items() if isinstance(value, dict) else [("", value)]
            flat |= {f"{field.name}/{name}".rstrip("/"): tensor for name, tensor in named}
        return flat

    @classmethod
    def from_tensors(cls, flat: dict[str, Tensor]) -> "State":
        groups: dict[str, dict[str, Tensor]] = {"extras": {}, "best_extras": {}}
        for key, tensor in flat.items():
            group, _, name = key.partition("/")
            if name:
                groups[group][name] = tensor
        plain = {key: tensor for key, tensor in flat.items() if "/" not in key}
        return cls(**plain, extras=groups["extras"], best_extras=groups["best_extras"])

    def __getitem__(self, members: Tensor | list[int]) -> "State":
        index = torch.as_tensor(members)
        return self.from_tensors({name: tensor[index] for name, tensor in self.tensors().items()})

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> "State":
        """A copy, to train on `device` in `dtype`."""

        def moved(name: str, tensor: Tensor) -> Tensor:
            place = torch.device(device if name in _ON_DEVICE or "/" in name else "cpu")
            kind = dtype if dtype and tensor.is_floating_point() else tensor.dtype
            return empty(tensor.shape, kind, place).copy_(tensor)

        return self.from_tensors({name: moved(name, tensor) for name, tensor in self.tensors().items()})

    def with_room(self, epochs: int) -> "State":
        """This state, with curves that can hold `epochs`. They grow by doubling, as a run may stop long before."""
        have = self.curves.shape[1]
        if epochs <= have:
            return self
        more = max(epochs, 2 * have) - have
        return replace(self, curves=torch.nn.functional.pad(self.curves, (0, 0, 0, more), value=torch.nan))
