"""Train one stage: scan the sceneries, add the false detections, train on, and repeat."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlpkit.detection import backgrounds
from mlpkit.detection.cascade import Stage, scan
from mlpkit.detection.designs import Plan
from mlpkit.detection.features import View
from mlpkit.detection.patches import BOX, PATCH, Jitter, corrections, misplaced, shown
from mlpkit.detection.pyramid import WINDOW, Pyramid
from mlpkit.detection.threads import across
from mlpkit.networks import MLP
from mlpkit.training import fit

FACES, MISPLACED = 0.35, 0.04  # Shares of a round's rows. The rest are from the sceneries.
GATHERED = 0.15  # The most non-faces that a round adds, as a share of its rows.
MAX_KEPT = 200_000  # Non-faces, at 1.3 kB each. The oldest go first.
BATCH = 256  # Patches that are prepared at once.
LEEWAY = 1.0
CHECKS = 4000  # Windows of held-out faces, which set a threshold.
DECAY = 0.05


@dataclass(frozen=True)
class Material:
    faces: Tensor  # (faces, PATCH, PATCH), uint8
    sceneries: Sequence[Tensor]  # Each (height, width), uint8.


@dataclass(frozen=True)
class Round:
    """What a round of bootstrapping met. Stages and rounds count from 1."""

    stage: int
    number: int
    rounds: int
    false_rate: float  # Windows a megapixel of scenery that passed, or NaN if they were picked by chance.
    non_faces: int  # Kept so far.
    loss: float


def bootstrap(
    plan: Plan,
    earlier: Sequence[Stage],
    kept: Tensor | None,
    stride: int,
    material: Material,
    held_out: Tensor,
    rng: np.random.Generator,
    watch: Callable[[Round], object],
) -> tuple[Stage, Tensor]:
    """A stage for the windows that pass the `earlier` ones, and the non-faces that it was trained on.

    It starts from the later half of those that the stage before `kept`. The `held_out` faces set its threshold.
    """
    view, faces = plan.view, material.faces
    x, checks = torch.empty(plan.rows, view.size), torch.empty(min(plan.rows, CHECKS), view.size)
    _show(held_out, plan.jitter.boxes, view, plan.jitter.worn, rng, checks)
    # A false detection is hard just as it was found, so it is varied less than a face.
    slight = Jitter(*(amount / 3 for amount in vars(plan.jitter).values()))
    most, positives, parts = (math.ceil(share * plan.rows) for share in (GATHERED, FACES, MISPLACED))
    y = (torch.arange(plan.rows) < positives).long()
    seed = int(rng.integers(2**30))
    judges = _Learner(plan.networks(seed), plan, loss="sse" if plan.copies else "cross_entropy")
    aligner = _Learner([MLP([view.size, *plan.aligner, 4], "relu", "linear", seed=seed)], plan, loss="sse")

    if kept is None:
        kept, _ = _gather((), stride, material.sceneries, plan.megapixels, most, rng)
    else:
        kept = kept[len(kept) // 2 :]
    stages = list(earlier)
    for number in range(1, plan.rounds + 1):
        rate = math.nan
        if stages:
            found, rate = _gather(stages, stride, material.sceneries, plan.megapixels, most, rng)
            kept = torch.cat([kept, found])[-MAX_KEPT:]
        boxes = _show(faces, plan.jitter.boxes, view, plan.jitter.worn, rng, x[:positives])
        _show(faces, misplaced, view, slight.worn, rng, x[positives : positives + parts])
        _show(kept, slight.boxes, view, slight.worn, rng, x[positives + parts :])
        networks, loss = judges.learn(x, y, number)
        stage = Stage(view, networks, 0.0)
        stage = replace(stage, threshold=float(stage.evidence(checks).quantile(1 - plan.recall)))
        stages = [*earlier, stage]
        if plan.aligner:
            (mover,), _ = aligner.learn(x[:positives], corrections(boxes), number)
            stage = replace(stage, aligner=mover)
        watch(Round(len(stages), number, plan.rounds, rate, len(kept), loss))
    return stage, kept


class _Learner:
    """Keeps the state from round to round, and lowers the rate along a cosine."""

    def __init__(self, networks: list[MLP], plan: Plan, loss: str) -> None:
        self.networks, self.plan = networks, plan
        self.options: dict[str, Any] = {"loss": loss, "batch_size": min(128, 1 + plan.rows // 100)}

    def learn(self, x: Tensor, y: Tensor, number: int) -> tuple[tuple[Any, ...], float]:
        """The networks after one more epoch, and their mean loss in it."""
        lr = self.plan.lr * (1 + math.cos(math.pi * (number - 0.5) / self.plan.rounds)) / 2
        result = fit(
            self.networks, x, y, epochs=number, lr=lr, weight_decay=DECAY, device="cpu", **self.options
        )
        self.options["state"] = result.state
        return tuple(result.networks), float(result.history["train_loss"][:, -1].mean())


def _show(
    patches: Tensor,
    place: Callable[[int, np.random.Generator], Tensor],
    view: View,
    worn: float,
    rng: np.random.Generator,
    inputs: Tensor,
) -> Tensor:
    """Fill `inputs` from the patches, each used as often as any other. Gives the boxes that `place` drew."""
    count = len(inputs)
    chosen, boxes = torch.from_numpy(np.resize(rng.permutation(len(patches)), count)), place(count, rng)
    starts = range(0, count, BATCH)

    def fill(piece: tuple[int, np.random.Generator]) -> None:
        rows = slice(piece[0], piece[0] + BATCH)
        inputs[rows] = view.inputs(
            shown(patches.index_select(0, chosen[rows]), boxes[rows], view, worn, piece[1])
        )

    list(across(fill, zip(starts, rng.spawn(len(starts)), strict=True)))
    return boxes


def _gather(
    stages: Sequence[Stage],
    stride: int,
    sceneries: Sequence[Tensor],
    megapixels: float,
    most: int,
    rng: np.random.Generator,
) -> tuple[Tensor, float]:
    """Patches of windows that pass `stages`, or of any if there are none, and how many passed a megapixel."""
    side = int(np.clip(math.sqrt(megapixels * 1e6 / 16), 4 * WINDOW, backgrounds.SIDE))
    tiles = math.ceil(megapixels * 1e6 / side**2)

    # Few windows reach a later stage, so those that it nearly passed are taken too.
    least, leeway = stages[-1].threshold if stages else 0, LEEWAY * (len(stages) > 1)

    def search(rng: np.random.Generator) -> tuple[Tensor, int]:
        pyramid, share = Pyramid(backgrounds.tile(sceneries, side, rng)), math.ceil(most / tiles)
        if stages:
            boxes, evidence = scan(
                pyramid, [*stages[:-1], replace(stages[-1], threshold=least - leeway)], stride
            )
            passed = int((evidence > least).sum())
            # Busy tiles may give more than their share. Chance keeps the choice from being all of one spot.
            order = (evidence + torch.from_numpy(rng.gumbel(0, 0.5, len(boxes)))).argsort(descending=True)
            chosen = boxes[order[: 2 * share]]
        else:
            columns = [
                *rng.uniform(0, side, (2, share)),
                WINDOW * np.exp(rng.uniform(0, 1.4, share)),
                [0] * share,
            ]
            chosen, passed = torch.from_numpy(np.stack(columns, 1)).float(), share
        return pyramid.cut(chosen, PATCH, PATCH / BOX).mul_(255).round_().byte(), passed

    patches, counts = zip(*across(search, rng.spawn(tiles)), strict=True)
    return torch.cat(patches), sum(counts) / (tiles * side**2 / 1e6)
