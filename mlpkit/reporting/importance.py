"""Which inputs a model leans on: how much worse it answers when one is shuffled among the rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.decoding import Coded, Values
from mlpkit.data.encoding import first_guess
from mlpkit.data.task import Task
from mlpkit.predictor import Predictor
from mlpkit.predictor.encoded import blended
from mlpkit.reporting.answers import held_out, targets_of

MAX_COLUMNS = 24
PATCHES = 6  # Along each side of a picture.
WORK = 1e10  # Multiplications, unless `FEWEST_ROWS` take more.
FEWEST_ROWS, MOST_ROWS = 100, 2000
MAX_SHUFFLES = 5


@dataclass(frozen=True)
class Reliance:
    """`rise` is in the squared error, as a share of that of always answering the mean.

    `score` is the accuracy or RMSE while `inputs` are shuffled.
    """

    name: str
    inputs: Sequence[int]
    rise: float
    standard_error: float
    score: float


@dataclass(frozen=True)
class Importance:
    """`found` has the largest rise first. `score` is with nothing shuffled, on the same `rows`."""

    found: list[Reliance]
    columns: int
    split: str
    rows: int
    shuffles: int
    score: float


def importance(model: Predictor, task: Task) -> Importance | None:
    """A table's column is shuffled whole, with all the inputs made from it; a picture, patch by patch.

    None where the held-out rows all have the same answer.
    """
    sources = _sources(task)
    columns, generator = len(sources), np.random.default_rng(0)
    tried = columns if task.image_shape else min(columns, MAX_COLUMNS)
    split, rows = held_out(task)
    affordable = int(np.clip(WORK / (tried * row_cost(model, task)), FEWEST_ROWS, MOST_ROWS))
    rows = rows[generator.choice(len(rows), min(len(rows), affordable), replace=False)]
    shuffles = min(MAX_SHUFFLES, affordable // len(rows))
    x, wanted = task.x[rows], targets_of(task, rows).double()
    decoding = task.decoding
    scale = wanted.new_tensor(decoding.scale if isinstance(decoding, Values) else 1)
    if task.offset is not None:
        wanted = wanted + torch.from_numpy(task.offset[rows.numpy()]) / scale
    if not (variance := float(wanted.var(0, correction=0).sum())):
        return None
    # Each row takes the value of the next in a random ring, and so never its own.
    rings = [generator.permutation(len(rows)) for _ in range(shuffles)]
    others = x[np.concatenate([np.roll(ring, 1)[np.argsort(ring)] for ring in rings])]
    if tried < columns:
        sources = _likeliest(model, task, sources, x, others[: len(x)])

    @torch.no_grad()
    def judged(given: Tensor) -> tuple[Tensor, float]:
        """Each row's squared error, and the score."""
        answers = blended(model.parts, given, task.classification)
        if isinstance(decoding, Values):
            values = torch.from_numpy(decoding.decode(answers) + first_guess(task.encoding, given))
            answers = (values - values.new_tensor(decoding.mean)) / scale
        answers = answers.view(-1, *wanted.shape)
        squares = (answers - wanted).square().mean(0)
        if isinstance(decoding, Values):
            score = (squares * scale.square()).mean().sqrt()
        elif isinstance(decoding, Coded):
            said = decoding.nearest(answers.flatten(0, 1))[:, 0].view(len(answers), -1)
            score = (said == decoding.nearest(wanted)[:, 0]).double().mean()
        else:
            score = (answers.argmax(-1) == task.y[rows]).double().mean()
        return squares.sum(1) / variance, float(score)

    (before, intact), changed, found = judged(x), x.repeat(shuffles, 1), []
    for name, inputs in sources.items():
        own = torch.tensor(inputs)
        changed[:, own] = others[:, own]
        after, score = judged(changed)
        changed[:, own] = x[:, own].repeat(shuffles, 1)
        rises = after - before
        found.append(Reliance(name, inputs, float(rises.mean()), float(rises.std()) / len(x) ** 0.5, score))
    return Importance(sorted(found, key=lambda one: -one.rise), columns, split, len(rows), shuffles, intact)


def row_cost(model: Predictor, task: Task) -> int:
    """About what one row takes, in multiplications. A unit's function, or a copy, costs many."""
    tensors = [tensor for part in model.parts for tensor in part.network.parameters()]
    return 50 * task.inputs + sum(t.numel() * (1 if t.ndim > 1 else 100) for t in tensors)


def _sources(task: Task) -> dict[str, Sequence[int]]:
    if task.image_shape:
        places = np.arange(task.inputs).reshape(task.image_shape)
        _, height, width = task.image_shape
        tall, wide = math.ceil(height / PATCHES), math.ceil(width / PATCHES)
        return {
            f"row {top}, column {left}": places[:, top : top + tall, left : left + wide].ravel().tolist()
            for top in range(0, height, tall)
            for left in range(0, width, wide)
        }
    names = task.input_names or [f"x{place}" for place in range(task.inputs)]
    sources = getattr(task.encoding, "sources", None) or {name: [i] for i, name in enumerate(names)}
    return {name: inputs for name, inputs in sources.items() if len(inputs)}


def _likeliest(
    model: Predictor, task: Task, sources: Mapping[str, Sequence[int]], x: Tensor, others: Tensor
) -> dict[str, Sequence[int]]:
    """The columns whose shuffling moves the answers most, to first order. One gradient measures them all."""
    with torch.enable_grad():
        given = x.clone().requires_grad_()
        answers = blended(model.parts, given, task.classification)
        direction = torch.randn(answers.shape, generator=torch.Generator().manual_seed(0))
        (slopes,) = torch.autograd.grad((answers * direction).sum(), given, materialize_grads=True)
    moves = (slopes * (others - x)).abs().sum(0).numpy()
    ranked = sorted(sources, key=lambda name: -moves[sources[name]].sum())
    return {name: sources[name] for name in ranked[:MAX_COLUMNS]}
