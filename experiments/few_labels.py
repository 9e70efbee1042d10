"""What `virtual-examples` and `co-learning` share: digits with few labels, and a fair match with plain training."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlpkit import MLP, Result, Task, fit
from mlpkit.reproduce import Lesson, above, exactly
from mlpkit.reproduce.charts import band, doubling, panels
from mlpkit.reproduce.measures import accuracy, spread

SLIDE = "Week 03, Summary and Further Discussions"
PLAIN = "Plain training"
# Every set of rows is a whole number of batches, so that numbers of updates can match exactly.
RECIPE: Any = {"lr": 0.01, "batch_size": 10, "schedule": "cosine"}
EPOCHS = 100  # Of the first stage.
JUDGED = 5  # Labels a class, for the claims.

# (networks, labelled rows, the other training rows) -> a result for each method, the lecture's first.
Methods = Callable[[list[MLP], Tensor, Tensor], dict[str, Result]]


def compare(lesson: Lesson, task: Task, methods: Methods, hidden: int, lecture: str) -> None:
    """A seed draws the labelled rows and a pair of networks. Every method gets the same, and scores their mean."""
    seeds, counts = lesson.sized((20, [2, JUDGED, 10, 20]), (2, [2, JUDGED]))
    scores: dict[str, np.ndarray] = {}
    unequal = 0
    for seed in range(seeds):
        order = task.train[np.random.default_rng(seed).permutation(len(task.train))]
        pair = [MLP([task.inputs, hidden, task.outputs], output="softmax", seed=2 * seed + i) for i in (0, 1)]
        for place, count in enumerate(counts):
            labelled = torch.cat([order[task.y[order] == digit][:count] for digit in range(task.outputs)])
            results = methods(pair, labelled, order[~torch.isin(order, labelled)])
            updates = [int(result.state.steps[0]) for result in results.values()]
            x, y, epochs = (
                task.x[labelled],
                task.y[labelled],
                updates[0] * RECIPE["batch_size"] // len(labelled),
            )
            plain = fit(first_stage(pair, x, y), x, y, epochs=epochs, **RECIPE)
            unequal += sum(own != int(plain.state.steps[0]) for own in updates)
            for name, result in ({PLAIN: plain} | results).items():
                own = scores.setdefault(name, np.empty((seeds, len(counts))))
                own[seed, place] = accuracy(result.networks, task, task.test).mean()
    gains = {name: 100 * (own - scores[PLAIN]) for name, own in scores.items() if name != PLAIN}
    show(lesson, counts, scores, gains)

    claim = "Runs whose number of updates differs from plain training's"
    lesson.claim(SLIDE, claim, "nothing; it makes the match fair", unequal, exactly(0), always=True)
    judge(lesson, next(iter(gains.values()))[:, counts.index(JUDGED)], lecture)


def judge(lesson: Lesson, gains: np.ndarray, lecture: str) -> None:
    """gains: (seeds,). A difference within the noise neither bears the lecture out nor refutes it."""
    claim = f"Points gained over plain training with {JUDGED} labels a class, ± two standard errors"
    ends = gains.mean() + 2 * error(gains) * np.array([-1, 1])
    if ends[0] <= 0 <= ends[1]:
        reason = "The difference is within the noise. The table has other numbers of labels."
        lesson.uncheckable(SLIDE, claim, lecture, reason, f"[{ends[0]:.2f}, {ends[1]:.2f}]")
    else:
        slip = "Model-labelled rows repeat the networks' mistakes, and here they do harm."
        lesson.claim(SLIDE, claim, lecture, ends, above(0, ".2f"), slip=slip)


def first_stage(networks: Sequence[MLP], x: Tensor, y: Tensor) -> list[Any]:
    return fit(networks, x, y, epochs=EPOCHS, **RECIPE).networks


def show(
    lesson: Lesson, counts: list[int], scores: dict[str, np.ndarray], gains: dict[str, np.ndarray]
) -> None:
    figure, (left, right) = panels(
        "Learning digits from few labels", 2, "Labels a class", "Test accuracy (%)"
    )
    for name, own in scores.items():
        band(left, counts, 100 * own, name)
    right.plot(counts, [0] * len(counts))
    for own in gains.values():
        right.errorbar(counts, own.mean(0), 2 * error(own), marker="o", capsize=3)
    right.set_ylabel("Gain over plain training (points)")
    for axes in (left, right):
        doubling(axes, counts)
    seeds = len(scores[PLAIN])
    caption = f"Means of {seeds} seeds. Shades hold 80% of the seeds; bars are two standard errors of the paired gain."
    lesson.figure("accuracy", figure, caption)
    rows = [[PLAIN, *map(spread, scores[PLAIN].T)]]
    rows += [[name, *(f"{g.mean():+.1f} ± {error(g):.1f}" for g in own.T)] for name, own in gains.items()]
    caption = "Plain training's test accuracy ± its deviation, and each method's gain in points ± its standard error"
    lesson.table(caption, ["Labels a class", *map(str, counts)], rows)


def error(gains: np.ndarray) -> np.ndarray:
    """The standard error of the mean over seeds."""
    return gains.std(0, ddof=1) / np.sqrt(len(gains))
