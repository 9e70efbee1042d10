"""A trained detector: pictures in, boxes out."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.pictures import Source
from mlpkit.detection.cascade import Stage, scan
from mlpkit.detection.merging import merge
from mlpkit.detection.pyramid import WINDOW, Pyramid, read_grey
from mlpkit.detection.threads import across
from mlpkit.engines.choice import find_device
from mlpkit.errors import InputError

LARGE = 3_000_000  # Pixels.


@dataclass(frozen=True)
class Detector:
    """`stride` is the first stage's, `votes` is for merging, and `threshold` is the least score to report."""

    stages: tuple[Stage, ...]
    stride: int
    votes: int = 1
    threshold: float = 0.0

    def to(self, device: str | torch.device) -> "Detector":
        """A copy that scans on `cpu`, `cuda` or `cuda:N`."""
        place, stages = find_device(device), deepcopy(self.stages)
        for stage in stages:
            for network in filter(None, (*stage.networks, stage.aligner)):
                network.to(place)
        return replace(self, stages=stages)

    def detect(self, picture: Any, threshold: float | None = None) -> np.ndarray:
        """Rows of x, y, width, height and score, best first. x and y are the top left corner's.

        `picture` is a path, a PIL image or an array. Boxes are in whole pixels of the picture as it is shown,
        and lie within it. Scores run from -1 to 1.
        """
        return self.find(read_grey(picture), threshold)

    def detect_each(self, pictures: Iterable[Any], threshold: float | None = None) -> Iterator[np.ndarray]:
        """`detect` for each picture in turn, with several under way at once."""
        return self.find_each(
            map(read_grey, [pictures] if isinstance(pictures, Source) else pictures), threshold
        )

    def find_each(self, greys: Iterable[Tensor], threshold: float | None = None) -> Iterator[np.ndarray]:
        """Small pictures get a thread each. A large one has all the threads, so that it is alone in memory."""
        find = partial(self.find, threshold=threshold)
        for large, group in groupby(greys, lambda grey: grey.numel() > LARGE):
            yield from (map if large else across)(find, group)

    def find(self, grey: Tensor, threshold: float | None = None) -> np.ndarray:
        """`detect` for what `read_grey` gives."""
        least, found = self.least(threshold), self.merged(*self.windows(grey), grey.shape)
        return found[found[:, 4] > least]

    def least(self, threshold: float | None) -> float:
        """The score that a face must pass."""
        if threshold is not None and not (isinstance(threshold, Real) and -1 <= threshold <= 1):
            raise InputError(f"threshold must be a number from -1 to 1, got {threshold!r}.")
        return self.threshold if threshold is None else float(threshold)

    def windows(self, grey: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The boxes that pass every stage, and their evidence, before merging."""
        if min(grey.shape) < WINDOW:
            return np.zeros((0, 4)), np.zeros(0)
        pyramid = Pyramid(grey.to(self.stages[0].networks[0].weights[0].device))
        boxes, evidence = scan(pyramid, self.stages, self.stride)
        return boxes.numpy(force=True), evidence.numpy(force=True)

    def merged(self, boxes: np.ndarray, evidence: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        faces = merge(boxes, evidence, self.votes, self.stages[-1].threshold)
        low, high = (
            (faces[:, :2] + half * faces[:, 2:3]).round().clip(0, shape[::-1]) for half in (-0.5, 0.5)
        )
        return np.column_stack([low, high - low, np.tanh(faces[:, 3])])[(high > low).all(1)]
