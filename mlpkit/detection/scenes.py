"""Scenes whose faces are known: made from held-out material, or read from the MIT+CMU set."""

import math
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mlpkit.data.downloads import members
from mlpkit.detection.bootstrapping import Material
from mlpkit.detection.features import View
from mlpkit.detection.patches import BOX, PATCH, Jitter, shown
from mlpkit.detection.pyramid import WINDOW, read_grey
from mlpkit.detection.scoring import Scene

LANDMARKS = np.array([[12.8, 12.9], [23.2, 12.9], [18.0, 24.1]]) / PATCH  # Of the mean Caltech face.
SLOT = 96  # Each pasted face has a square of this side to itself.


def made_scenes(material: Material, megapixels: float, rng: np.random.Generator) -> list[Scene]:
    """Sceneries, some mirrored or upside down, with worn faces of many sizes blended in."""
    grounds: list[Tensor] = []
    for flips in ((), (0,), (1,), (0, 1)):
        for scenery in material.sceneries:
            if sum(ground.numel() for ground in grounds) < megapixels * 1e6:
                short = [max(0, SLOT - length) for length in scenery.shape]
                ground = functional.pad(
                    scenery.flip(flips)[None] / 255, (0, short[1], 0, short[0]), "replicate"
                )
                grounds.append(ground[0])
    slots = [
        (number, x, y)
        for number, ground in enumerate(grounds)
        for y in range(0, ground.shape[0] - SLOT + 1, SLOT)
        for x in range(0, ground.shape[1] - SLOT + 1, SLOT)
    ]
    count = math.ceil(len(slots) * 0.6)
    patches = material.faces[np.resize(rng.permutation(len(material.faces)), count)]
    whole = View("standardised", PATCH, PATCH / BOX)
    faces = shown(patches, Jitter(0, 0, 6, 0).boxes(count, rng), whole, 0.5, rng)
    points: list[list[np.ndarray]] = [[] for _ in grounds]
    for face, (number, x, y) in zip(faces, rng.permutation(slots), strict=False):
        side = round(np.exp(rng.uniform(math.log(WINDOW * PATCH / BOX), math.log(SLOT))))
        corner = rng.integers(SLOT - side + 1, size=2) + np.array([x, y])
        _blend(face, grounds[number][corner[1] : corner[1] + side, corner[0] : corner[0] + side])
        points[number].append(corner + LANDMARKS * side)
    return [Scene(ground, np.reshape(own, (-1, 3, 2))) for ground, own in zip(grounds, points, strict=True)]


def _blend(face: Tensor, place: Tensor) -> None:
    edge = ((1 - torch.linspace(-1, 1, len(place)).abs()) * 7).clamp(max=1)
    resized = functional.interpolate(face[None, None], place.shape, mode="bicubic", antialias=True)[0, 0]
    place.lerp_(resized.clamp(0, 1), edge * edge[:, None])


def mit_cmu(folder: Path) -> list[Scene]:
    """The 130 test scenes. The list's fourth block belongs to another set, of rotated faces."""
    blocks = re.findall(r"<pre>(.*?)</pre>", (folder / "list.html").read_text("latin-1"), re.DOTALL)
    faces = defaultdict(list)
    for name, *numbers in map(str.split, filter(str.strip, "\n".join(blocks[:3]).splitlines())):
        faces[name].append(np.array(numbers, float).reshape(6, 2)[[0, 1, 4]])
    names = members(folder / "images", "*.gif")
    return [Scene(read_grey(folder / "images" / name), np.reshape(faces[name], (-1, 3, 2))) for name in names]
