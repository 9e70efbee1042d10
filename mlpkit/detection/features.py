"""What a network is shown of a window."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

KINDS = ("equalised", "standardised", "gradients")
BINS = 128  # Of the histogram that is equalised.
FLAT = 0.012  # A window with less spread than this is mostly noise, and is not stretched in full.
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
        return self.slide(windows.reshape(-1, self.side), self.side)

    def slide(self, plane: Tensor, stride: int) -> Tensor:
        """The inputs for every `stride`th window of a picture, row by row: (windows, size)."""
        if self.kind == "equalised" and plane.device.type == "cpu":
            from mlpkit.detection.equalising import equalise

            return torch.from_numpy(equalise(plane.contiguous().numpy(), self.side, stride, BINS))
        pixels = _windows(plane, self.side, stride)
        if self.kind == "equalised":
            return equalised(pixels, self.side)
        pixels = standardised(pixels)
        return (
            gradients(pixels.reshape(-1, self.side, self.side), self.cells)
            if self.kind == "gradients"
            else pixels
        )


def _windows(plane: Tensor, side: int, stride: int) -> Tensor:
    if plane.shape[1] == side == stride:
        return plane.reshape(-1, side * side)
    # In two steps and with the windows innermost, the large copy moves long runs of memory.
    columns = plane.unfold(1, side, stride).permute(2, 0, 1).contiguous()
    return columns.unfold(1, side, stride).permute(3, 0, 1, 2).reshape(side * side, -1).T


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
    slope, compass, pool, around, halve = _matrices(side, cells, pixels.device)
    across, down = pixels @ slope.T, slope @ pixels
    parts = torch.stack([across, down, (across * across).addcmul_(down, down).sqrt_()])
    edges = (compass @ parts.view(3, -1)).relu_().view(-1, side, side)
    pooled = (edges.view(-1, side) @ pool.T).view(DIRECTIONS, count, -1) @ _each_column(pool, cells)
    shares = pooled / (pooled.sum(0) @ around).add_(0.03)
    strengths = shares.sqrt_().mul_(4).sub_(1).transpose(0, 1).reshape(count, -1)
    return torch.cat([strengths, (halve @ pixels @ halve.T).flatten(1).mul_(0.5)], 1)


def _each_column(pool: Tensor, cells: int) -> Tensor:
    """Pools down the columns of (side, cells) arrays that lie flat: one product, and not many tiny ones."""
    return torch.kron(pool, torch.eye(cells, device=pool.device)).T


@cache
def _matrices(side: int, cells: int, device: torch.device) -> tuple[Tensor, ...]:
    pixel = torch.arange(side)
    slope = torch.eye(side)[(pixel + 1).clamp(max=side - 1)] - torch.eye(side)[(pixel - 1).clamp(min=0)]
    # A gradient counts toward a direction by how far its cosine passes that of the next direction.
    gap = 2 * math.pi / DIRECTIONS
    rows = [[math.cos(gap * i), math.sin(gap * i), -math.cos(gap)] for i in range(DIRECTIONS)]
    compass = torch.tensor(rows) / (1 - math.cos(gap))
    near = _tents(cells, cells, 2.0)
    made = slope, compass, _tents(cells, side, 1.0), torch.kron(near, near).T, _tents(side // 2, side, 0.75)
    return tuple(matrix.to(device) for matrix in made)


def _tents(outputs: int, inputs: int, reach: float) -> Tensor:
    """Means with weights that fall to 0 at `reach` outputs from each output's centre: (outputs, inputs)."""
    places = (torch.arange(inputs) + 0.5) * outputs / inputs - 0.5
    weights = (reach - (torch.arange(outputs)[:, None] - places).abs()).relu()
    return weights / weights.sum(1, keepdim=True)
