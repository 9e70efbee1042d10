"""Training examples are small square patches. Each showing of one is moved, blurred and lit anew."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mlpkit.detection.features import View
from mlpkit.detection.pyramid import frame, warp

PATCH = 36  # Pixels a side.
BOX = 26  # The side of the face's box, in the middle of its patch.
SOFTNESS = 0.3  # The variance of the blur in a pyramid's level, in its pixels.
NOISES = 2048
VARIANCES = np.linspace(-0.8, 2, 29) * np.abs(np.linspace(-0.8, 2, 29))


@dataclass(frozen=True)
class Jitter:
    """How far a window may be from its face, and the share of windows that are made to look poorly scanned."""

    shift: float  # In sides of the box.
    zoom: float  # As a logarithm.
    turn: float  # Degrees: the standard deviation.
    worn: float

    def boxes(self, count: int, rng: np.random.Generator) -> Tensor:
        """In a patch whose centre is at 0 and whose box has side 1."""
        x, y, zoom = rng.uniform(-1, 1, (3, count)) * [[self.shift], [self.shift], [self.zoom]]
        return _real(np.stack([x, y, np.exp(zoom), np.radians(rng.normal(0, self.turn, count))], 1))


def misplaced(count: int, rng: np.random.Generator) -> Tensor:
    """Boxes on a face that are no face: half are a small part of it, and half lie on their side or head."""
    part = rng.random(count) < 0.5
    side = np.where(part, rng.uniform(0.3, 0.55, count), rng.uniform(0.7, 1.1, count))
    x, y = rng.uniform(-0.55, 0.55, (2, count)) * (1.15 - side)
    return _real(np.stack([x, y, side, np.where(part, 0, rng.uniform(1.3, 2 * np.pi - 1.3, count))], 1))


def corrections(boxes: Tensor) -> Tensor:
    """The moves that take `Jitter`'s boxes back to their faces, as `pyramid.moved` reads them."""
    frames = frame(boxes)
    shift = -(frames[..., :2] * frames[..., 2:]).sum(1) / boxes[:, 2:3] ** 2
    return torch.cat([shift, -boxes[:, 2:3].log(), -boxes[:, 3:]], 1)


def shown(patches: Tensor, boxes: Tensor, view: View, worn: float, rng: np.random.Generator) -> Tensor:
    """Windows from 0 to 1, half of them of mirrored patches. patches: (count, PATCH, PATCH), uint8."""
    count, side = len(patches), view.side
    pixels = patches.float().div_(255)
    poor = rng.random(count) < worn
    drawn = torch.from_numpy(np.flatnonzero(poor & (rng.random(count) < 0.08)))
    pixels[drawn] = _sketched(pixels[drawn], rng)

    # A window must be as soft as one from a pyramid. Interpolation itself adds a variance of 1/6.
    step = view.context * BOX / side
    blur = np.where(poor, rng.uniform(0, 1.3, count) ** 2, rng.uniform(-0.3, 0.1, count))
    kernels = _blur(SOFTNESS * (step**2 - 1) - 1 / 6 + blur)
    frames = frame(boxes, view.context) * BOX
    frames[:, 0] *= _real(rng.choice([-1, 1], (count, 1)))
    frames[..., 2] += PATCH / 2
    regions = torch.tensor([0, 0, PATCH, PATCH]).repeat(count, 1)
    regions[:, 1] = PATCH * torch.arange(count)
    windows = warp((kernels @ pixels @ kernels).view(-1, PATCH), regions, frames, side)
    return _lit(windows, poor, 1 / max(step, 1), rng)


def _lit(pixels: Tensor, poor: np.ndarray, grain: float, rng: np.random.Generator) -> Tensor:
    """Light from one side, another exposure, burnt highlights, faded contrast and noise, where `poor`."""
    count, side = pixels.shape[:2]

    def amount(values: np.ndarray, share: float) -> Tensor:
        return _real(values * (poor & (rng.random(count) < share)))[:, None, None]

    ramp = torch.linspace(-1, 1, side)
    across, down, gamma, gain = rng.normal(0, 1, (4, count))
    light = amount(0.4 * across, 0.5) * ramp + amount(0.25 * down, 0.5) * ramp[:, None]
    pixels = pixels.clamp_(min=1e-3).log_().add_(light).mul_(amount(0.35 * gamma, 0.7).exp()).exp_()
    mean = pixels.mean((1, 2), keepdim=True)
    spread = (pixels.sub_(mean) * pixels).mean((1, 2), keepdim=True).sqrt_()
    noise = _noise(side).index_select(0, torch.from_numpy(rng.integers(NOISES, size=count)))
    pixels.addcmul_(noise, spread * amount(grain * rng.uniform(0, 0.3, count), 0.6))
    pixels = pixels.mul_(amount(0.6 * np.abs(gain), 0.3).exp()).add_(mean).clamp_(0, 1)
    return pixels.mul_(1 - amount(rng.uniform(0, 0.75, count), 0.4))


@cache
def _noise(side: int) -> Tensor:
    noise = _real(np.random.default_rng(0).normal(0, 1, (NOISES, side, side)))
    noise[::2] = functional.avg_pool2d(noise[::2], 2, 1, 1)[:, 1:, 1:] * 1.6  # Half has coarser grain.
    return noise


def _sketched(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """Ink on white, wherever a patch is darker than its surroundings."""
    kernels = _blur(rng.uniform(1, 4, len(pixels)))
    darker = kernels @ pixels @ kernels.mT - pixels
    darker /= darker.square().mean((1, 2), keepdim=True).sqrt() + 1e-3
    return torch.sigmoid(3 * (_real(rng.uniform(0.6, 1.3, (len(pixels), 1, 1))) - darker))


def _blurs() -> Tensor:
    """For each of VARIANCES, the matrix that spreads a line of pixels by it. A negative one sharpens."""
    links = np.eye(PATCH, k=1) + np.eye(PATCH, k=-1)
    rates, waves = np.linalg.eigh(np.diag(links.sum(1)) - links)
    return _real((waves * np.exp(-VARIANCES[:, None, None] * rates / 2)) @ waves.T)


def _blur(variances: np.ndarray) -> Tensor:
    return _BLURS.index_select(0, torch.from_numpy(np.abs(variances[:, None] - VARIANCES).argmin(1)))


def _real(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32))


_BLURS = _blurs()
