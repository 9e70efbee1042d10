"""The encodings of pictures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.encoding import check_scales
from mlpkit.data.handwriting import coverage
from mlpkit.data.pictures import LUMA, grey_batches, resized_colours
from mlpkit.errors import InputError, check_count

MAX_SIDE = 1024
FINER = 3  # Odd, so that a cell's centre is one of the places.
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

    def _refuse_flattened(self, raw: Any) -> None:
        if isinstance(raw, np.ndarray | Tensor) and raw.shape[1:] == (self.inputs,):
            raise InputError(
                f"An array of shape {tuple(raw.shape)} looks like flattened pictures. Reshape it to "
                f"(pictures, height, width), or put it in a list if it is one picture."
            )

    def _rows(self, raw: Any, change: Callable[[Tensor], Tensor], times: int = 1) -> Tensor:
        self._refuse_flattened(raw)
        rows = [change(torch.from_numpy(batch)).flatten(1).float() for batch in grey_batches(raw)]
        return torch.cat([torch.empty(0, times * self.inputs, dtype=torch.float32), *rows])


@dataclass(frozen=True)
class Pixels(_Grid):
    """A grey picture, resized, with its own mean taken off and its own standard deviation set to SPREAD."""

    kind: ClassVar[str] = "pixels"

    def encode(self, raw: Any) -> Tensor:
        return self._rows(raw, self._scale)

    def _scale(self, grey: Tensor) -> Tensor:
        grey = grey - grey[:, :1, :1]  # So that resizing cannot round a flat picture into noise.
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

    def ink(self, raw: Any) -> Tensor:
        """How much of a cell would be ink, at FINER places a cell each way: (pictures, height, width) × FINER.

        At the cells' own centres, this is what `encode` rounds to a bit.
        """
        sides = FINER * self.height, FINER * self.width
        fine = self._rows(raw, lambda grey: coverage(grey, *sides), FINER**2).view(-1, 1, *sides)
        return torch.nn.functional.avg_pool2d(fine, FINER, stride=1, padding=FINER // 2)[:, 0]


@dataclass(frozen=True)
class Photo(_Grid):
    """A picture, resized, with values from 0 to 1, and each channel as (value - mean) / scale.

    There are three channels, for red, green and blue, or one for grey.
    """

    kind: ClassVar[str] = "photo"
    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_scales(("grey",) if len(self.mean) == 1 else ("red", "green", "blue"), self.mean, self.scale)

    @classmethod
    def learn(cls, colours: np.ndarray, rows: np.ndarray, colour: bool | None) -> Self:
        """Give `rows` of colours: (pictures, 3, height, width) a standard deviation of SPREAD."""
        if colour is None:
            colour = any(np.ptp(colours[row], axis=0).max() > 0 for row in rows)
        sums = np.zeros((2, 3 if colour else 1))
        for row in rows:
            values = (colours[row] if colour else _luma(colours[row])).astype(float)
            sums += values.mean((1, 2)), np.square(values).mean((1, 2))
        mean, square = sums / len(rows)
        # One scale for all channels, so that one that barely varies is not blown up.
        scale = max(float(np.abs(square - mean**2).mean()) ** 0.5, 1e-4) / SPREAD
        return cls(colours.shape[2], colours.shape[3], tuple(mean.tolist()), (scale,) * len(mean))

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.mean), self.height, self.width

    @property
    def inputs(self) -> int:
        return len(self.mean) * self.height * self.width

    def encode(self, raw: Any) -> Tensor:
        self._refuse_flattened(raw)
        return self.standardise(resized_colours(raw, self.height, self.width))

    def standardise(self, colours: np.ndarray) -> Tensor:
        """colours: (pictures, 3, height, width), which is overwritten -> (pictures, inputs)."""
        x = torch.from_numpy(colours if len(self.mean) == 3 else _luma(colours))
        mean, scale = x.new_tensor([self.mean, self.scale])[..., None, None]
        return x.sub_(mean).div_(scale).flatten(1)


def _luma(colours: np.ndarray) -> np.ndarray:
    """(..., 3, height, width) -> (..., 1, height, width)."""
    return np.einsum("...chw,c->...hw", colours, LUMA)[..., None, :, :]
