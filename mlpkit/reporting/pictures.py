"""An image task's own pictures, at their own size, as PNG files."""

import io
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from mlpkit.data.pixels import Bits
from mlpkit.data.task import Task
from mlpkit.predictor import Predictor
from mlpkit.predictor.encoded import blended
from mlpkit.reporting.answers import held_out
from mlpkit.reporting.figures import sample
from mlpkit.reporting.importance import FEWEST_ROWS, WORK, Importance, row_cost

SHOWN = 12
LONGEST_SIDE = 96


@dataclass(frozen=True)
class Example:
    png: bytes
    actual: object
    predicted: object
    probability: float


@dataclass(frozen=True)
class Gallery:
    """`right` goes round the classes. `wrong` has the surest mistakes among the `rows` looked at."""

    right: list[Example]
    wrong: list[Example]
    rows: int


@torch.no_grad()
def gallery(model: Predictor, task: Task) -> Gallery:
    """For a task that classifies pictures."""
    rows = held_out(task)[1]
    rows = rows[sample(len(rows), max(FEWEST_ROWS, int(WORK / 4 / row_cost(model, task))))]
    # Neighbouring rows are often of one person or writer.
    rows = rows[np.random.default_rng(0).permutation(len(rows))]
    sureness, answers = blended(model.parts, task.x[rows], True).max(1)
    actual, names = task.y[rows], task.decoding.names

    def example(place: int) -> Example:
        picture = _png(_shades(task, task.x[rows[place]].numpy()))
        return Example(picture, names[actual[place]], names[answers[place]], float(sureness[place]))

    by_class = [
        ((answers == actual) & (actual == own)).nonzero()[:SHOWN, 0] for own in actual.unique()[:SHOWN]
    ]
    right = [int(own[turn]) for turn in range(SHOWN) for own in by_class if turn < len(own)]
    order = sureness.argsort(descending=True, stable=True)
    wrong = order[(answers != actual)[order]].tolist()
    return Gallery([*map(example, right[:SHOWN])], [*map(example, wrong[:SHOWN])], len(rows))


def importance_map(task: Task, importance: Importance) -> list[bytes]:
    """The mean training picture, and the same tinted by the rise for each patch."""
    rises = np.zeros(task.inputs)
    for patch in importance.found:
        rises[patch.inputs] = max(patch.rise, 0)
    strength = 0.85 * rises.reshape(task.image_shape or ())[0, :, :, None] / (rises.max() or 1)
    mean = _shades(task, task.x[task.train[sample(len(task.train), 500)]].mean(0).numpy())
    pale = 0.55 + 0.45 * mean.mean(-1, keepdims=True)
    return [_png(mean), _png(pale * (1 - strength) + strength * np.array([0.64, 0.0, 0.15]))]


def _shades(task: Task, x: np.ndarray) -> np.ndarray:
    """One row of inputs -> (height, width, 3), from 0 to 1."""
    channels = ((x - x.min()) / (np.ptp(x) or 1)).reshape(task.image_shape or ()).transpose(1, 2, 0)
    if isinstance(task.encoding, Bits):
        channels = 1 - channels  # A set bit is ink.
    return channels if channels.shape[-1] == 3 else channels.mean(-1, keepdims=True).repeat(3, -1)


def _png(shades: np.ndarray) -> bytes:
    picture, buffer = Image.fromarray((255 * shades).round().astype(np.uint8)), io.BytesIO()
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    picture.save(buffer, "png")
    return buffer.getvalue()
