"""Scanning: the first stage tries every window, and each later one only those that are left."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from mlpkit.detection.features import View
from mlpkit.detection.pyramid import STEP, WINDOW, Pyramid, moved
from mlpkit.detection.threads import across
from mlpkit.networks import MLP

# Pixels in one batch of windows: few enough for a CPU's cache, and enough to keep a GPU busy.
BATCH_PIXELS = {"cpu": 1 << 19, "cuda": 1 << 25}
GRADIENT_COST = 4  # How many times the memory that gradients take.
OVERHANG = 0.1  # The share of a box that may lie outside the picture.
LONGEST_MOVE = 0.5


@dataclass(frozen=True)
class Stage:
    """A window passes if its `evidence` is above `threshold`. The `aligner` then moves its box onto the face."""

    view: View
    networks: tuple[MLP, ...]
    threshold: float
    aligner: MLP | None = None

    @torch.no_grad()
    def evidence(self, inputs: Tensor) -> Tensor:
        """The networks arbitrate by the mean of their net inputs, whose tanh is the score: (windows,)."""
        # 2 sigmoid(z) - 1 is tanh(z / 2).
        each = [net.logits(inputs)[:, 0] / (2 if net.output == "sigmoid" else 1) for net in self.networks]
        return torch.stack(each).mean(0)

    @torch.no_grad()
    def align(self, boxes: Tensor, inputs: Tensor) -> Tensor:
        if self.aligner is None:
            return boxes
        return moved(boxes, self.aligner(inputs).clamp(-LONGEST_MOVE, LONGEST_MOVE))

    def batch(self, device: torch.device) -> int:
        cost = self.view.side**2 * (GRADIENT_COST if self.view.kind == "gradients" else 1)
        return BATCH_PIXELS[device.type] // cost


def scan(pyramid: Pyramid, stages: Sequence[Stage], stride: int) -> tuple[Tensor, Tensor]:
    """The boxes that pass every stage: (boxes, 4), and the last stage's evidence for them: (boxes,)."""
    device, first = pyramid.sheet.device, stages[0]
    found = _joined(across(lambda tile: _slide(first, stride, *tile), _tiles(pyramid, first, stride)), device)
    for stage in stages[1:]:
        found = _sift(pyramid, stage, found[0])
    return found


def _tiles(pyramid: Pyramid, stage: Stage, stride: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Parts of levels that hold a batch of windows, with the first one's box and the step to the next."""
    side, batch = stage.view.side, stage.batch(pyramid.sheet.device)
    box = side / stage.view.context
    margin = round((side - box) / 2 + OVERHANG * box)
    for level in pyramid.levels[max(0, round(math.log(WINDOW / box, STEP))) :]:
        if min(level.shape) + 2 * margin < side:
            return
        zoom_y, zoom_x = pyramid.height / level.shape[0], pyramid.width / level.shape[1]
        step = level.new_tensor([stride * zoom_x, stride * zoom_y])
        level = functional.pad(level[None], (margin,) * 4, "replicate")[0]
        rows, columns = ((length - side) // stride + 1 for length in level.shape)
        wide = min(columns, batch // 8)
        tall = batch // wide
        for y, x in product(
            range(0, rows * stride, tall * stride), range(0, columns * stride, wide * stride)
        ):
            centre = (x - margin + side / 2) * zoom_x, (y - margin + side / 2) * zoom_y
            tile = level[y : y + (tall - 1) * stride + side, x : x + (wide - 1) * stride + side]
            yield tile, level.new_tensor([*centre, box * zoom_x, 0]), step


def _slide(stage: Stage, stride: int, tile: Tensor, first: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
    inputs = stage.view.slide(tile, stride)
    evidence = stage.evidence(inputs)
    places = (evidence.view(-1, (tile.shape[1] - stage.view.side) // stride + 1) > stage.threshold).nonzero()
    passed = evidence > stage.threshold
    boxes = first + functional.pad(places.flip(1) * step, (0, 2))
    return stage.align(boxes, inputs[passed]) if stage.aligner else boxes, evidence[passed]


def _sift(pyramid: Pyramid, stage: Stage, boxes: Tensor) -> tuple[Tensor, Tensor]:
    def sift(batch: Tensor) -> tuple[Tensor, Tensor]:
        inputs = stage.view.inputs(pyramid.cut(batch, stage.view.side, stage.view.context))
        evidence = stage.evidence(inputs)
        passed = (evidence > stage.threshold).nonzero()[:, 0]
        return stage.align(batch[passed], inputs[passed]), evidence[passed]

    return _joined(across(sift, boxes.split(stage.batch(boxes.device)) if len(boxes) else ()), boxes.device)


def _joined(parts: Iterator[tuple[Tensor, Tensor]], device: torch.device) -> tuple[Tensor, Tensor]:
    boxes, evidence = zip(
        (torch.zeros(0, 4, device=device), torch.zeros(0, device=device)), *parts, strict=True
    )
    return torch.cat(boxes), torch.cat(evidence)
