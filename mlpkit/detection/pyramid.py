"""A picture at ever smaller sizes, and square windows cut from it.

A box is four numbers in the picture's pixels: its centre's x and y, its side, and its tilt in radians.
Pixel (0, 0) covers the square from (0, 0) to (1, 1).
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mlpkit.data.pictures import grey_batches
from mlpkit.errors import InputError

STEP = 1.2  # From each level to the next.
WINDOW = 20  # The side of the smallest box that is tried.
COARSEST = 1.3  # The most pixels of a level that one pixel of a cut window spans.
LEAST = 8  # No level is narrower.


def read_grey(picture: Any) -> Tensor:
    """One picture, upright, stretched so that its darkest pixel is 0 and its lightest 1: (height, width)."""
    if isinstance(picture, list | tuple):
        raise InputError("Give one picture: a path, a PIL image or an array. `detect_each` takes several.")
    grey = torch.from_numpy(next(grey_batches([picture]))[0])
    low, high = grey.aminmax()
    return grey.sub_(low).div_((high - low).clamp(min=1e-30))


class Pyramid:
    """All the levels lie on one sheet, so that one call can cut windows from any of them."""

    def __init__(self, grey: Tensor) -> None:
        self.height, self.width = grey.shape
        count = 1 + max(0, int(math.log(min(grey.shape) / LEAST, STEP)))
        shapes = [
            (round(self.height / STEP**level), round(self.width / STEP**level)) for level in range(count)
        ]
        corners, height = _shelve(shapes)
        self.sheet = grey.new_zeros(height, self.width)
        self.levels = [
            self.sheet[y : y + h, x : x + w] for (x, y), (h, w) in zip(corners, shapes, strict=True)
        ]
        for level in self.levels:
            # Steps this small blur as much as they need to: there is no aliasing to filter out.
            grey = functional.interpolate(grey[None, None], level.shape, mode="bilinear")[0, 0]
            level.copy_(grey)
        self.corners = grey.new_tensor(corners)
        self.extents = grey.new_tensor(shapes).flip(1)

    def cut(self, boxes: Tensor, side: int, context: float) -> Tensor:
        """Windows that are `context` times as wide as their boxes: (boxes, side, side). Edges are repeated."""
        span = boxes[:, 2] * context
        level = (
            ((span / (side * COARSEST)).log() / math.log(STEP)).ceil().clamp(0, len(self.levels) - 1).long()
        )
        unit = 2 / boxes.new_tensor(self.sheet.shape[::-1])  # grid_sample's coordinates run from -1 to 1.
        low, extent = self.corners[level] * unit - 1, self.extents[level] * unit
        zoom = extent / boxes.new_tensor([self.width, self.height])
        frames = frame(boxes, context) * zoom[..., None]
        frames[..., 2] += low
        points = lattice(frames, side).clamp_(
            (low + unit / 2)[..., None], (low + extent - unit / 2)[..., None]
        )
        cut = functional.grid_sample(self.sheet[None, None], points.mT[None], align_corners=False)
        return cut.view(-1, side, side)


def frame(boxes: Tensor, context: float = 1.0) -> Tensor:
    """Matrices from (across, down, 1) in a window, each within ±1/2, to the picture: (boxes, 2, 3)."""
    x, y, side, tilt = boxes.T
    cos, sin = context * side * tilt.cos(), context * side * tilt.sin()
    return torch.stack([cos, -sin, x, sin, cos, y], 1).view(-1, 2, 3)


def lattice(frames: Tensor, side: int) -> Tensor:
    """Where the centres of each window's pixels fall: (boxes, 2, side²)."""
    steps = (torch.arange(side, device=frames.device) + 0.5) / side - 0.5
    across, down = steps.repeat(side), steps.repeat_interleave(side)
    return frames @ torch.stack([across, down, torch.ones_like(down)])


def moved(boxes: Tensor, moves: Tensor) -> Tensor:
    """moves: (boxes, 4): across and down in sides of the box, the logarithm of its growth, and its turn."""
    frames = frame(boxes)
    centres = frames[..., 2] + (frames[..., :2] * moves[:, None, :2]).sum(2)
    return torch.cat([centres, boxes[:, 2:3] * moves[:, 2:3].exp(), boxes[:, 3:] + moves[:, 3:]], 1)


def _shelve(shapes: list[tuple[int, int]]) -> tuple[list[tuple[int, int]], int]:
    """The (x, y) of each level, on the first shelf with room for it, and the height of all the shelves."""
    ends: dict[int, int] = {}
    corners, bottom = [], 0
    for height, width in shapes:
        y = next((y for y, end in ends.items() if end + width <= shapes[0][1]), bottom)
        corners.append((x := ends.get(y, 0), y))
        ends[y], bottom = x + width, max(bottom, y + height)
    return corners, bottom
