"""What a network is shown of a window."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from mlpkit.detection import kernels

KINDS = ("equalised", "standardised", "gradients")
BINS = 128  # Of the histogram that is equalised.
FLAT = 0.012  # A window with less spread than this is mostly noise, and is not stretched in full.
FAINT = 0.04  # The same for a gradient.
DIRECTIONS = 8


@dataclass(frozen=True)
class View:
    """A window of `side` pixels, `context` times as wide as the face's box, made into inputs by `kind`.

    equalised: the lecture's. The best-fitting plane is taken off, and the histogram is made flat.
    standardised: the pixels less their mean, over their spread.
    gradients: the strength of edges in 8 directions in each of `cells`² cells, and the pixels at half size.
    """

    kind: str
    side: int
    context: float = 1.0
    cells: int = 0

    @property
    def size(self) -> int:
        return (
            DIRECTIONS * self.cells**2 + (self.side // 2) ** 2 if self.kind == "gradients" else self.side**2
        )

    def inputs(self, windows: Tensor) -> Tensor:
        """windows: (windows, side, side) -> (windows, size)."""
        starts = torch.arange(len(windows), device=windows.device) * self.side**2
        return self.inputs_at(windows.reshape(-1, self.side), starts)

    def inputs_at(self, sheet: Tensor, starts: Tensor) -> Tensor:
        """For the windows whose first pixels have the numbers `starts` in a sheet, counted row by row."""
        side, equal = self.side, self.kind == "equalised"
        if kernels.serve(sheet):
            where = sheet.numpy(), starts.numpy(), side
            pixels = torch.from_numpy(
                kernels.equalise(*where, BINS) if equal else kernels.standardise(*where, FLAT)
            )
        else:
            steps = torch.arange(side, device=sheet.device)
            pixels = sheet.take(starts[:, None] + (steps[:, None] * sheet.shape[1] + steps).flatten())
            pixels = equalised(pixels, side) if equal else standardised(pixels)
        return gradients(pixels.view(-1, side, side), self.cells) if self.kind == "gradients" else pixels


def standardised(pixels: Tensor) -> Tensor:
    """pixels: (windows, pixels)."""
    centred = pixels - pixels.mean(1, keepdim=True)
    return centred.mul_((centred * centred).mean(1, keepdim=True).add_(FLAT**2).rsqrt_())


def equalised(pixels: Tensor, side: int) -> Tensor:
    """Each pixel's rank in its window, from -1 to 1, once the lighting's slope is gone. Ties share a rank."""
    steps = torch.arange(side, device=pixels.device) - (side - 1) / 2
    slopes = torch.stack([steps.repeat(side), steps.repeat_interleave(side)]) / (side * steps @ steps).sqrt()
    level = pixels - pixels @ slopes.T @ slopes
    low, high = level.aminmax(dim=1, keepdim=True)
    bins = ((level - low) * ((BINS - 0.5) / (high - low).clamp(min=1 / 255))).long()
    counts = pixels.new_zeros(len(pixels), BINS).scatter_add_(1, bins, torch.ones_like(level))
    return ((2 * counts.cumsum(1) - counts) / side**2 - 1).gather(1, bins)


def gradients(pixels: Tensor, cells: int) -> Tensor:
    """pixels: (windows, side, side), standardised."""
    count, side = pixels.shape[:2]
    pooled = (
        torch.from_numpy(kernels.edges(pixels.numpy(), cells))
        if kernels.serve(pixels)
        else edges(pixels, cells)
    )
    pooled = pooled.reshape(count, cells * cells, DIRECTIONS)
    # Each cell is measured against those around it, so that light and shade count alike.
    around = (pooled.flatten(1) @ _neighbourhoods(cells, pixels.device)).add_(FAINT * (side / cells) ** 2)
    strengths = (pooled / around[..., None]).sqrt_().mul_(4).sub_(1)
    rows = pixels[:, ::2] + pixels[:, 1::2]
    return torch.cat([strengths.flatten(1), (rows[..., ::2] + rows[..., 1::2]).flatten(1).div_(8)], 1)


def edges(pixels: Tensor, cells: int) -> Tensor:
    """(windows, cells, cells, DIRECTIONS): each inner pixel's gradient, split between its two nearest directions."""
    across, down = pixels[:, 1:-1, 2:] - pixels[:, 1:-1, :-2], pixels[:, 2:, 1:-1] - pixels[:, :-2, 1:-1]
    straight = [
        sign * one - other.abs() for one, other in ((across, down), (down, across)) for sign in (1, -1)
    ]
    slanted = [2**0.5 * torch.minimum(x * across, y * down) for y in (1, -1) for x in (1, -1)]
    pool = _tents(cells, pixels.shape[1], 1, pixels.device)[:, 1:-1]
    return torch.einsum("iy,nyxd,jx->nijd", pool, torch.stack(straight + slanted, 3).relu_(), pool)


@cache
def _neighbourhoods(cells: int, device: torch.device) -> Tensor:
    near = _tents(cells, cells, 2, device)
    near /= near.sum(0)
    return torch.kron(near, near).repeat_interleave(DIRECTIONS, 0)


def _tents(cells: int, side: int, reach: int, device: torch.device) -> Tensor:
    """Weights that fall to 0 at `reach` cells from each cell's centre: (cells, side)."""
    places = (torch.arange(side, device=device) + 0.5) * cells / side - 0.5
    return (reach - (torch.arange(cells, device=device)[:, None] - places).abs()).relu()
