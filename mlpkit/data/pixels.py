"""The encodings of pictures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from mlpkit.data.handwriting import coverage
from mlpkit.data.images import grey_batches
from mlpkit.errors import InputError, check_count

MAX_SIDE = 1024
SPREAD = 0.25  # Hundreds of inputs at a spread of 1 saturate sigmoid units at the usual rates.


@dataclass(frozen=True)
class _Grid:
    height: int
    width: int

    def __post_init__(self) -> None:
        for side in (self.height, self.width):
            check_count("A picture's side", side)
            if side > MAX_SIDE:
                raise InputError(f"A network's picture can be at most {MAX_SIDE} pixels a side, got {side}.")

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, self.height, self.width

    @property
    def inputs(self) -> int:
        return self.height * self.width

    def _rows(self, raw: Any, change: Callable[[Tensor], Tensor]) -> Tensor:
        rows = [change(torch.from_numpy(batch)).flatten(1).float() for batch in grey_batches(raw)]
        return torch.cat([torch.empty(0, self.inputs, dtype=torch.float32), *rows])


@dataclass(frozen=True)
class Pixels(_Grid):
    """A grey picture, resized, with its own mean taken off and its own standard deviation set to SPREAD."""

    kind: ClassVar[str] = "pixels"

    def encode(self, raw: Any) -> Tensor:
        return self._rows(raw, self._scale)

    def _scale(self, grey: Tensor) -> Tensor:
        if grey.shape[1:] != (self.height, self.width):
            from torchvision.transforms.v2.functional import resize

            grey = resize(grey, [self.height, self.width], antialias=True)
        deviation, mean = torch.std_mean(grey, (1, 2), correction=0, keepdim=True)
        return (grey - mean) * SPREAD / deviation.where(deviation > 0, 1.0)


@dataclass(frozen=True)
class Bits(_Grid):
    """A drawn character of any size, place, slant, pen and colour, as a grid of zeros and ones."""

    kind: ClassVar[str] = "bits"

    def encode(self, raw: Any) -> Tensor:
        return self._rows(raw, lambda grey: coverage(grey, self.height, self.width) > 0.5)
