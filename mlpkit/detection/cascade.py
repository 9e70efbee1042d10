"""Scanning: the first stage tries every window, and each later one only those that are left."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mlpkit.detection.features import View
from mlpkit.detection.pyramid import MARGIN, STEP, WINDOW, Pyramid, moved
from mlpkit.detection.threads import across
from mlpkit.networks import MLP

# Pixels in one batch of windows: few enough for a CPU's cache, and enough to keep a GPU busy.
BATCH_PIXELS = {"cpu": 1 << 20, "cuda": 1 << 24}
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
        return each[0] if len(each) == 1 else torch.stack(each).mean(0)

    @torch.no_grad()
    def align(self, boxes: Tensor, inputs: Tensor, passed: Tensor) -> Tensor:
        """`boxes` are those of the rows `passed` of `inputs`."""
        if self.aligner is None:
            return boxes
        return moved(boxes, self.aligner(inputs[passed]).clamp(-LONGEST_MOVE, LONGEST_MOVE))

    def batch(self, device: torch.device) -> int:
        return BATCH_PIXELS[device.type] // self.view.side**2


def scan(pyramid: Pyramid, stages: Sequence[Stage], stride: int) -> tuple[Tensor, Tensor]:
    """The boxes that pass every stage: (boxes, 4), and the last stage's evidence for them: (boxes,)."""
    found = _slide(pyramid, stages[0], stride)
    for stage in stages[1:]:
        found = _sift(pyramid, stage, found[0])
    return found


def _slide(pyramid: Pyramid, stage: Stage, stride: int) -> tuple[Tensor, Tensor]:
    """Windows are numbered along their rows, level after level, so that small levels share a batch."""
    sheet, side = pyramid.sheet, stage.view.side
    box = side / stage.view.context
    levels = pyramid.regions.numpy(force=True)[max(0, round(math.log(WINDOW / box, STEP))) :]
    across_and_down = ((levels[:, 2:] + 2 * MARGIN - side) // stride + 1).clip(0)
    # From here on, arrays have an entry for each row of windows.
    level = np.repeat(np.arange(len(levels)), across_and_down[:, 1])
    (x, y, width, height), lengths = levels[level].T, across_and_down[level, 0]
    top = stride * (np.arange(len(level)) - np.searchsorted(level, level)) - MARGIN
    before = lengths.cumsum() - lengths
    origins = (y + top) * sheet.shape[1] + x - MARGIN - stride * before
    zoom_x, zoom_y = pyramid.width / width, pyramid.height / height

    def slide(rows: np.ndarray) -> tuple[Tensor, Tensor]:
        numbers = before[rows[0]] + np.arange(lengths[rows].sum())
        starts = torch.from_numpy(np.repeat(origins[rows], lengths[rows]) + stride * numbers)
        inputs = stage.view.inputs_at(sheet, starts.to(sheet.device))
        evidence = stage.evidence(inputs)
        passed = (evidence > stage.threshold).nonzero()[:, 0]
        numbers = numbers[passed.numpy(force=True)]
        row = np.searchsorted(before, numbers, "right") - 1
        left = stride * (numbers - before[row]) - MARGIN
        found = (
            (left + side / 2) * zoom_x[row],
            (top[row] + side / 2) * zoom_y[row],
            box * zoom_x[row],
            0 * row,
        )
        return stage.align(sheet.new_tensor(np.stack(found, 1)), inputs, passed), evidence[passed]

    batches = np.split(
        np.arange(len(level)), 1 + np.flatnonzero(np.diff(before // stage.batch(sheet.device)))
    )
    return _joined(across(slide, filter(len, batches)), sheet.device)


def _sift(pyramid: Pyramid, stage: Stage, boxes: Tensor) -> tuple[Tensor, Tensor]:
    def sift(batch: Tensor) -> tuple[Tensor, Tensor]:
        inputs = stage.view.inputs(pyramid.cut(batch, stage.view.side, stage.view.context))
        evidence = stage.evidence(inputs)
        passed = (evidence > stage.threshold).nonzero()[:, 0]
        return stage.align(batch[passed], inputs, passed), evidence[passed]

    return _joined(across(sift, boxes.split(stage.batch(boxes.device)) if len(boxes) else ()), boxes.device)


def _joined(parts: Iterator[tuple[Tensor, Tensor]], device: torch.device) -> tuple[Tensor, Tensor]:
    boxes, evidence = zip(
        (torch.zeros(0, 4, device=device), torch.zeros(0, device=device)), *parts, strict=True
    )
    return torch.cat(boxes), torch.cat(evidence)
