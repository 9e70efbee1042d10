"""Detections against false detections, on scenes whose faces are known."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

WIDEST = 4.5  # A hit is narrower than this many times the distance between the eyes.


@dataclass(frozen=True)
class Scene:
    grey: Tensor  # (height, width), from 0 to 1
    faces: np.ndarray  # (faces, 3, 2): x and y of both eyes and the mouth's centre

    @property
    def upright(self) -> np.ndarray:
        """Only faces with both eyes above the mouth count. To find another is neither a hit nor false."""
        return self.faces[:, :2, 1].max(1) < self.faces[:, 2, 1]


@dataclass(frozen=True)
class Curve:
    """A point for each score that a detection has, from the highest down: all that reach it are counted."""

    scores: np.ndarray
    hits: np.ndarray
    false: np.ndarray
    faces: int

    def rate(self, false: float) -> float:
        """The largest share of the faces that is found with at most `false` false detections."""
        return float(self.hits[self.false <= false].max(initial=0) / self.faces)

    def at(self, threshold: float) -> tuple[float, int]:
        """The share of the faces found, and the false detections, among scores above `threshold`."""
        above = self.scores > threshold
        return float(self.hits[above].max(initial=0) / self.faces), int(self.false[above].max(initial=0))

    def threshold(self, false: float) -> float:
        """The lowest that gives at most `false` false detections."""
        return float(self.scores[self.false > false].max(initial=-1))


def curve(scenes: Sequence[Scene], detections: Iterable[np.ndarray]) -> Curve:
    """detections: for each scene, rows of x, y, width, height and score.

    A hit is a box that holds both eyes and the mouth's centre and is not too wide. A second box on a face is false.
    """
    marks = []
    for scene, found in zip(scenes, detections, strict=True):
        eyes = np.linalg.norm(scene.faces[:, 0] - scene.faces[:, 1], axis=1)
        free, upright = np.ones(len(eyes), bool), scene.upright
        for row in found[np.argsort(-found[:, 4], kind="stable")]:
            holds = ((row[:2] <= scene.faces) & (scene.faces <= row[:2] + row[2:4])).all((1, 2))
            own = np.flatnonzero(free & holds & (row[2] < WIDEST * eyes))[:1]
            free[own] = False
            marks.append((row[4], upright[own].any(), not len(own)))
    scores, hits, false = np.array(sorted(marks, reverse=True), float).reshape(-1, 3).T
    last = np.diff(scores, append=-np.inf) < 0  # No threshold can part equal scores.
    faces = sum(int(scene.upright.sum()) for scene in scenes)
    return Curve(scores[last], hits.cumsum()[last], false.cumsum()[last], faces)
