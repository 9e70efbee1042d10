"""A picture at ever smaller sizes, and square windows cut from it.

A box is four numbers in the picture's pixels: its centre's x and y, its side, and its tilt in radians.
Pixel (0, 0) covers the square from (0, 0) to (1, 1).
"""

import math
import os
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mlpkit.data.pictures import grey_batches
from mlpkit.detection import kernels
from mlpkit.errors import InputError

STEP = 1.2  # From each level to the next.
WINDOW = 20  # The side of the smallest box that is tried.
COARSEST = 1.3  # The most pixels of a level that one pixel of a cut window spans.
LEAST = 8  # No level is narrower.
MARGIN = 3  # Mirrored pixels around each level, so that a face may touch the edge.
HOT = 64  # So few pixels, far brighter than all others, are clipped, lest the rest seem flat.
MAX_SIDE = 65_535


def read_grey(picture: Any) -> Tensor:
    """One picture, upright, stretched so that its darkest pixel is 0 and its lightest 1: (height, width)."""
    if isinstance(picture, list | tuple):
        raise InputError("Give one picture: a path, a PIL image or an array. `detect_each` takes several.")
    grey = torch.from_numpy(next(grey_batches([picture]))[0])
    if max(grey.shape) > MAX_SIDE:
        name = picture if isinstance(picture, str | os.PathLike) else "The picture"
        raise InputError(f"{name} has a side of over {MAX_SIDE:,} pixels. Shrink it.")
    low, high = grey.aminmax()
    while 0 < (bright := grey > low + (high - low) / 4).count_nonzero() <= min(HOT, grey.numel() // 1000):
        grey.clamp_(max=(high := grey[~bright].max()))
    return grey.sub_(low).div_((high - low).clamp(min=1e-30))


class Pyramid:
    """All the levels lie on one sheet, so that one call can cut windows from any of them."""

    def __init__(self, grey: Tensor) -> None:
        self.height, self.width = grey.shape
        count = 1 + max(0, int(math.log(min(grey.shape) / LEAST, STEP)))
        shapes = [
            (round(self.height / STEP**level), round(self.width / STEP**level)) for level in range(count)
        ]
        corners, height = _shelve([(h + 2 * MARGIN, w + 2 * MARGIN) for h, w in shapes])
        self.sheet = grey.new_zeros(height, self.width + 2 * MARGIN)
        level = grey[None, None]
        for (x, y), shape in zip(corners, shapes, strict=True):
            if level.shape[2:] != shape:
                # Steps this small blur as much as they need to: there is no aliasing to filter out.
                level = functional.interpolate(level, shape, mode="bilinear")
            framed = functional.pad(level, (MARGIN,) * 4, "reflect")[0, 0]
            self.sheet[y : y + len(framed), x : x + framed.shape[1]] = framed
        # Each level's x, y, width and height on the sheet.
        regions = [(x + MARGIN, y + MARGIN, w, h) for (x, y), (h, w) in zip(corners, shapes, strict=True)]
        self.regions = torch.tensor(regions, device=grey.device)

    def cut(self, boxes: Tensor, side: int, context: float) -> Tensor:
        """Windows that are `context` times as wide as their boxes: (boxes, side, side)."""
        span = boxes[:, 2] * context
        level = (
            ((span / (side * COARSEST)).log() / math.log(STEP)).ceil().clamp(0, len(self.regions) - 1).long()
        )
        regions = self.regions[level]
        zoom = regions[:, 2:] / boxes.new_tensor([self.width, self.height])
        return warp(self.sheet, regions, frame(boxes, context) * zoom[..., None], side)


def warp(sheet: Tensor, regions: Tensor, frames: Tensor, side: int) -> Tensor:
    """Windows from parts of a sheet, each of which is mirrored at its edges: (windows, side, side).

    regions: (windows, 4): x, y, width and height. frames: (windows, 2, 3), from each window to its region.
    """
    if kernels.serve(sheet):
        return torch.from_numpy(kernels.warp(sheet.numpy(), regions.numpy(), frames.numpy(), side))
    return warp_tensors(sheet, regions, frames, side)


def warp_tensors(sheet: Tensor, regions: Tensor, frames: Tensor, side: int) -> Tensor:
    corner, last = regions[:, :2, None], regions[:, 2:, None] - 1
    points = (last - (last - (lattice(frames, side) - 0.5).abs()).abs()).clamp_(min=0) + corner
    points = points * (2 / (frames.new_tensor(sheet.shape[::-1])[:, None] - 1)) - 1
    return functional.grid_sample(sheet[None, None], points.mT[None], align_corners=True).view(-1, side, side)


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
