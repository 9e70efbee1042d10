"""The encodings of pictures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from mlpkit.data.images import grey_batches
from mlpkit.errors import InputError, check_count

MAX_SIDE = 1024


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
    """A grey picture, resized."""

    kind: ClassVar[str] = "pixels"

    def encode(self, raw: Any) -> Tensor:
        return self._rows(raw, self._scale)

    def _scale(self, grey: Tensor) -> Tensor:
        return grey


@dataclass(frozen=True)
class Bits(_Grid):
    """A drawn character, cropped to its ink, as a grid of zeros and ones."""

    kind: ClassVar[str] = "bits"

    def encode(self, raw: Any) -> Tensor:
        return self._rows(raw, self._bits)

    def _bits(self, grey: Tensor) -> Tensor:
        cells = functional.interpolate(grey[:, None], (self.height, self.width), mode="bilinear")
        return cells > 0.4 * cells.amax((2, 3), keepdim=True)
