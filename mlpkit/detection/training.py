"""From folders of faces and sceneries to a detector, with its merging and threshold chosen on held-out ones."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mlpkit.data.images import pictures_in
from mlpkit.data.pictures import LUMA, resized_colours
from mlpkit.detection.bootstrapping import Material, Round, bootstrap
from mlpkit.detection.cascade import Stage
from mlpkit.detection.designs import DESIGNS, Plan
from mlpkit.detection.detector import Detector
from mlpkit.detection.patches import PATCH
from mlpkit.detection.pyramid import WINDOW, read_grey
from mlpkit.detection.scenes import made_scenes
from mlpkit.detection.scoring import Curve, Scene, curve
from mlpkit.detection.threads import across
from mlpkit.errors import InputError, check_choice, check_count

Pictures = str | os.PathLike[str] | Sequence[Any]

HELD_OUT = {"positives": 0.1, "backgrounds": 0.2}
LEAST = {"positives": 10, "backgrounds": 2}
MAX_SCENERY = 1_000_000  # Pixels. A larger one is shrunk to this.
VOTES = (1, 2, 3, 4, 6, 8, 12)
EFFORTS = (0.001, 10)


@dataclass(frozen=True)
class Trained:
    detector: Detector
    rounds: list[Round]
    held_out: Curve  # On the scenes that chose the merging and the threshold.
    megapixels: float  # Of those scenes.


def train_detector(
    positives: Pictures,
    backgrounds: Pictures,
    design: str = "best",
    *,
    effort: float = 1.0,
    seed: int = 0,
    watch: Callable[[Round], object] = lambda _: None,
) -> Trained:
    """Each of `positives` and `backgrounds` is a folder, or a list of paths, PIL images or arrays.

    A positive is a square crop with the face in its middle 72%. A background has no face anywhere.
    `design` is "best" or "lecture". The time grows with `effort`. `watch` is called after each round.
    """
    check_choice("design", design, DESIGNS)
    check_count("seed", seed, least=0)
    if not isinstance(effort, Real) or not EFFORTS[0] <= effort <= EFFORTS[1]:
        raise InputError(f"effort must be a number from {EFFORTS[0]} to {EFFORTS[1]}, got {effort!r}.")
    rng, chosen = np.random.default_rng(seed), DESIGNS[design]
    material, held_out = read_material(positives, backgrounds)
    scenes = made_scenes(held_out, max(0.1, chosen.megapixels * min(effort, 1)), rng)
    stages: list[Stage] = []
    rounds: list[Round] = []

    def note(done: Round) -> None:
        rounds.append(done)
        watch(done)

    kept = None
    for plan in (_scaled(plan, effort) for plan in chosen.plans):
        stage, kept = bootstrap(plan, stages, kept, chosen.stride, material, held_out.faces, rng, note)
        stages.append(stage)
    megapixels = sum(scene.grey.numel() for scene in scenes) / 1e6
    detector, scored = tune(Detector(tuple(stages), chosen.stride), scenes, chosen.false_rate * megapixels)
    return Trained(detector, rounds, scored, megapixels)


def tune(detector: Detector, scenes: Sequence[Scene], false: float) -> tuple[Detector, Curve]:
    """The votes that find most faces at about `false` false detections, and the threshold for that many."""
    windows = list(across(lambda scene: (*detector.windows(scene.grey), scene.grey.shape), scenes))
    tried = (replace(detector, votes=votes) for votes in VOTES)
    curves = [(own, curve(scenes, (own.merged(*found) for found in windows))) for own in tried]
    best, scored = max(curves, key=lambda pair: sum(pair[1].rate(false * times) for times in (0.5, 1, 2, 4)))
    return replace(best, threshold=scored.threshold(false)), scored


def read_material(positives: Pictures, backgrounds: Pictures) -> tuple[Material, Material]:
    """What is trained on, and what is held out."""
    faces, sceneries = _listed("positives", positives), _listed("backgrounds", backgrounds)
    grey = np.einsum("nchw,c->nhw", resized_colours(faces, PATCH, PATCH), LUMA)
    patches = torch.from_numpy(grey).mul_(255).round_().clamp_(0, 255).byte()
    grounds = [ground for ground in map(_scenery, sceneries) if min(ground.shape) >= WINDOW]
    if len(grounds) < LEAST["backgrounds"]:
        raise InputError(f"Backgrounds must be at least {WINDOW} pixels a side. Give larger pictures.")
    # The last faces by name, since neighbours are often of one person or one photograph.
    cut = len(patches) - math.ceil(HELD_OUT["positives"] * len(patches))
    every = round(1 / HELD_OUT["backgrounds"])
    kept = [ground for number, ground in enumerate(grounds) if number % every]
    return Material(patches[:cut], kept), Material(patches[cut:], grounds[::every])


def _listed(name: str, pictures: Pictures) -> Sequence[Any]:
    where = ""
    if isinstance(pictures, str | os.PathLike):
        if not Path(pictures).expanduser().is_dir():
            raise InputError(f"{pictures} is not a folder. Give one that holds the {name} as pictures.")
        pictures, where = pictures_in(pictures), f" in {pictures}"
    pictures = list(pictures)
    if len(pictures) < LEAST[name]:
        raise InputError(
            f"Training needs at least {LEAST[name]} {name}, got {len(pictures)}{where}. Add more."
        )
    return pictures


def _scenery(picture: Any) -> Tensor:
    grey = read_grey(picture)
    if (shrink := math.sqrt(MAX_SCENERY / grey.numel())) < 1:
        shape = [math.ceil(length * shrink) for length in grey.shape]
        grey = functional.interpolate(grey[None, None], shape, mode="bilinear", antialias=True)[0, 0]
    return grey.mul_(255).round_().byte()


def _scaled(plan: Plan, effort: float) -> Plan:
    """Below 1, rounds get both fewer and smaller. Above it they only get more, so memory stays as it is."""
    rounds = max(2, round(plan.rounds * max(effort, math.sqrt(effort))))
    size = min(1, effort * plan.rounds / rounds)
    return replace(plan, rounds=rounds, megapixels=plan.megapixels * size, rows=math.ceil(plan.rows * size))
