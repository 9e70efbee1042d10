"""Pictures without faces, in endless variety: the user's own, turned and zoomed, and drawn clutter."""

import string
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from torch import Tensor
from torch.nn import functional

from mlpkit.detection.pyramid import frame, lattice

SIDE = 512
CLUTTER = 0.12  # The share of tiles that are drawn.


def tile(sceneries: Sequence[Tensor], side: int, rng: np.random.Generator) -> Tensor:
    """A new picture from 0 to 1: (side, side). sceneries: each (height, width), uint8."""
    shares = np.sqrt([scenery.numel() for scenery in sceneries])
    drawn = rng.random() < CLUTTER
    source = clutter(side, rng) if drawn else sceneries[rng.choice(len(shares), p=shares / shares.sum())]
    # Sceneries are mostly level, and so is what the detector will meet.
    turn = rng.choice([0, 0, np.pi / 2, np.pi, -np.pi / 2]) + rng.normal(0, rng.choice([0.03, 0.5]))
    zoom = np.exp(rng.uniform(-0.15, 0.6))
    frames = frame(torch.tensor([[0, 0, 2 * side / zoom, turn]], dtype=torch.float32))
    frames /= torch.tensor(
        [[rng.choice([-1, 1]) * rng.uniform(0.8, 1.25) * source.shape[1]], [source.shape[0]]]
    )
    frames[0, :, 2] = torch.from_numpy(
        rng.uniform(-1, 1, 2) * (1 - side / zoom / np.array(source.shape[::-1])).clip(0.2)
    )
    points = lattice(frames, side).mT[:, None]
    pixels = functional.grid_sample(source[None, None] / 255, points, "bilinear", "reflection", False)
    pixels = pixels.view(side, side).pow_(np.exp(rng.normal(0, 0.3)))
    if rng.random() < 0.25:
        pixels = pixels.sub_(mean := pixels.mean()).mul_(rng.uniform(1, 3)).add_(mean).clamp_(0, 1)
    return 1 - pixels if rng.random() < 0.2 else pixels


def clutter(side: int, rng: np.random.Generator) -> Tensor:
    """Print, strokes and blots, which landscapes lack and posters, newspapers and clothes are full of."""
    paper = int(rng.choice([255, 230, 128]))
    page = Image.new("L", (side, side), paper)
    pen = ImageDraw.Draw(page)
    for _ in range(rng.integers(side**2 // 300) if rng.random() < 0.6 else 0):
        corner, size = rng.uniform(0, side, 2), 4 + rng.exponential(22, 2)
        box, ink, width = [*corner, *(corner + size)], int(rng.integers(paper)), int(rng.integers(1, 5))
        kind = rng.integers(4)
        if kind == 0:
            pen.ellipse(box, int(rng.integers(256)))
        elif kind == 1:
            pen.line([*corner, *(corner + rng.normal(0, 25, 2))], ink, width)
        else:
            pen.arc(box, rng.uniform(0, 360), rng.uniform(0, 360), ink, width)
    y = 0 if rng.random() < 0.7 else side
    while y < side:
        height = int(9 + rng.exponential(10))
        line = "".join(rng.choice(list(string.ascii_letters + string.digits + " " * 9), 2 * side // height))
        pen.text(
            (0, y), line, 0, ImageFont.load_default(height), stroke_width=int(rng.integers(1 + height // 18))
        )
        y += int(height * rng.uniform(0.9, 1.8))
    return torch.from_numpy(np.array(page.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.3)))))
