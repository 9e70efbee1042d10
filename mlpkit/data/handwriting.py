"""Bring a drawn character to a standard place, size, slant and pen. Stacks are (pictures, height, width)."""

import torch
from torch import Tensor
from torch.nn import functional

from mlpkit.errors import InputError

CANVAS = (32, 48)  # Wide enough to set a slanted character upright.
CANVAS_INK = 28  # The character's longer side on the canvas.
THINNEST = 3.0  # Canvas pixels. A thinner stroke would cover too little of any cell.
FAINT = 0.2  # Less ink than this is the paper's grain.
EDGE = 0.4  # More ink than this is inside the character.
MOST_STRETCH = 2  # Or a "1" would fill the grid.


def coverage(grey: Tensor, height: int, width: int) -> Tensor:
    """The share of each cell that is ink, in a grid laid over the upright character."""
    ink = _ink(grey)
    centre, size = _bounds(ink)
    frame = size.amax(1, keepdim=True) * torch.tensor(CANVAS[::-1]) / CANVAS_INK
    ink = _thicken(_upright(_unit_range(_crop(ink, centre, frame, CANVAS))))
    centre, size = _bounds(ink)
    return _crop(ink, centre, size.maximum(size.flip(1) / MOST_STRETCH), (height, width))


def _unit_range(grey: Tensor) -> Tensor:
    """Each picture from 0 to 1. A flat one is all 0."""
    grey = grey - grey.amin((1, 2), keepdim=True)
    return grey / grey.amax((1, 2), keepdim=True).clamp(min=torch.finfo(grey.dtype).tiny)


def _ink(grey: Tensor) -> Tensor:
    """0 for the paper, which is what most of the border shows, up to 1 for what differs most from it."""
    border = torch.cat([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], 1)
    ink = (grey - border.median(1).values[:, None, None]).abs()
    strongest = ink.amax((1, 2), keepdim=True)
    if not strongest.all():
        raise InputError("A picture is blank. Draw a character that differs from its background.")
    return functional.threshold(ink / strongest, FAINT, 0.0)


def _bounds(ink: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and the size of the box around the ink, each (pictures, 2) as x, y."""
    marks = [(ink.amax(axis) > EDGE).byte() for axis in (1, 2)]
    start = torch.stack([mark.argmax(1) for mark in marks], 1)
    end = torch.stack([mark.shape[1] - mark.flip(1).argmax(1) for mark in marks], 1)
    return (start + end) / 2, (end - start).float()


def _crop(ink: Tensor, centre: Tensor, size: Tensor, shape: tuple[int, int]) -> Tensor:
    """Each picture's own box, averaged into `shape`."""
    from torchvision.ops import roi_align

    # roi_align smears the edge pixels outwards, so make those paper.
    padded, centre = functional.pad(ink, (1, 1, 1, 1)), centre + 1
    boxes = torch.cat([torch.arange(len(ink))[:, None], centre - size / 2, centre + size / 2], 1)
    return roi_align(padded[:, None], boxes.to(ink), shape, aligned=True)[:, 0]


def _upright(ink: Tensor) -> Tensor:
    """Shear sideways until the ink's x no longer depends on its y."""
    y, x = (((2 * torch.arange(side) + 1) / side - 1).to(ink) for side in ink.shape[1:])
    rows = ink.sum(2)
    y_from_mean = y - (rows * y).sum(1, keepdim=True) / rows.sum(1, keepdim=True)
    slant = ((ink * x).sum(2) * y_from_mean).sum(1) / (rows * y_from_mean.square()).sum(1).clamp(min=1e-6)
    shift = slant.clamp(-0.6, 0.6)[:, None] * y_from_mean
    grid = torch.stack(torch.broadcast_tensors(x + shift[:, :, None], y[:, None]), -1)
    return functional.grid_sample(ink[:, None], grid, align_corners=False)[:, 0]


def _thicken(ink: Tensor) -> Tensor:
    for _ in range(2):
        # A stroke's width is twice its area over its outline, and an outline is 4/π longer along the axes.
        outline = sum(ink.diff(dim=axis).abs().sum((1, 2)) for axis in (1, 2)) * torch.pi / 4
        thin = 2 * ink.sum((1, 2)) < THINNEST * outline
        if thin.any():
            # A hairline is also faint, and unevenly so, where it straddles pixels.
            ink[thin] = (functional.max_pool2d(ink[thin], 3, stride=1, padding=1) / EDGE).clamp(max=1)
    return ink
