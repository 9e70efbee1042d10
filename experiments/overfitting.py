"""A network that learns its examples too well, four rules for stopping it, and what else matters."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import torch

from mlpkit import MLP, Result, fit
from mlpkit.data.digits import digits
from mlpkit.reproduce import Between, Lesson, at_least, falling
from mlpkit.reproduce.charts import band, doubling, panels
from mlpkit.reproduce.measures import accuracy, spread

SEEDS, EPOCHS, HIDDEN = 12, 300, 32
BATCH: Any = {"batch_size": "full", "lr": 3, "epochs": 1000}
DECAYS = (1e-4, 3e-4, 1e-3)
WIDTHS = [1, 2, 4, 8, 16, 32, 64]
ISSUES = "Week 03, Learning Issues"
TIME = np.arange(1, EPOCHS + 1)


def run(
    lesson: Lesson,
    examples: Annotated[int, Between(10, 1200)] = 200,
    noise: Annotated[float, Between(0, 1)] = 0.25,
) -> None:
    task, generator = digits(), np.random.default_rng(0)
    y = task.y.clone()
    redrawn = torch.from_numpy(generator.random(len(y)) < noise)
    y[redrawn] = torch.from_numpy(generator.integers(0, 10, int(redrawn.sum())))
    rows = [generator.choice(task.train, examples, replace=False) for _ in range(SEEDS)]

    def train(hidden: int = HIDDEN, lr: float = 0.5, **options: Any) -> Result:
        networks = [MLP([81, hidden, 10], seed=seed) for seed in range(SEEDS)]
        options = {"optimizer": "sgd", "batch_size": 1, "epochs": EPOCHS, "lr": lr} | options
        return fit(networks, task.x, y, rows=rows, validation_rows=task.validation, **options)

    lesson.say(
        f"Each of {SEEDS} networks gets {examples} handwritten digits. {noise:.0%} of the training and validation "
        "labels are drawn again at random; the test labels are left true. A network learns the broad pattern "
        "first, and can then go on to learn single examples by heart, wrong labels too. Learning is online, "
        "except in the two rules marked as batch."
    )
    full = train()
    seen, unseen = full.history["train_loss"], full.history["val_loss"]
    decayed = {decay: train(weight_decay=decay) for decay in DECAYS}
    decay = min(decayed, key=lambda own: decayed[own].history["val_loss"][:, -1].mean())
    rules = {
        f"All {EPOCHS} epochs": full,
        "Training error below 0.05": train(threshold=0.05),
        "First rise in validation error": train(patience=1),
        "Lowest validation error": train(patience=EPOCHS),
        f"Weight decay {decay:g}": decayed[decay],
        f"Batch: all {BATCH['epochs']} epochs": train(**BATCH),
        "Batch: first rise": train(patience=1, **BATCH),
    }
    scores = np.array([accuracy(result.networks, task, task.test) for result in rules.values()])

    figure, (left, right) = panels("Training error, validation error, and when to stop", 2, "Epoch", "Error")
    band(left, TIME, seen, "Training")
    band(left, TIME, unseen, "Validation")
    band(left, TIME, decayed[decay].history["val_loss"], "Validation, with weight decay")
    left.set(xscale="log", ylim=(0, None))
    places = np.arange(len(rules))
    right.plot(100 * scores, places[:, None].repeat(SEEDS, 1), "o", color="0.7", markersize=4)
    right.plot(100 * scores.mean(1), places, "D", markersize=7)
    right.set(xlabel="Test accuracy (%)", ylabel="Rule", yticks=places, yticklabels=list(rules))
    right.invert_yaxis()
    lesson.figure(
        "stopping", figure, "Left: the mean and the middle 80% of the seeds. Right: each seed, and the mean."
    )
    caption = f"Mean and deviation of {SEEDS} seeds. The decay is the best of {DECAYS} on validation rows."
    lesson.table(caption, ["Rule", "Test accuracy"], zip(rules, map(spread, scores), strict=True))

    best = int(unseen.mean(0).argmin())
    claim = "Mean training error at the best epoch, and at the last"
    lesson.claim("Qiu 25", claim, "falls", seen.mean(0)[[best, -1]], falling())
    claim = "Mean validation error at the first epoch and at the last, over its lowest"
    ratios = unseen.mean(0)[[0, -1]] / unseen.mean(0)[best]
    lesson.claim(ISSUES, claim, "too few epochs underfit, too many overfit", ratios, at_least(1.05))
    for slide, claim, better, worse in (
        ("Qiu 25-26", "the lowest validation error beats the error threshold", 3, 1),
        ("Kwak 23", "weight decay beats none", 4, 0),
    ):
        wins = (scores[better] > scores[worse]).mean()
        lesson.claim(
            slide, f"Share of seeds where, on test rows, {claim}", "it helps", wins, at_least(0.75, ".0%")
        )
    first_rise = np.mean(rules["First rise in validation error"].epochs)
    lesson.say(
        "Kwak stops as soon as the validation error rises. That suits his batch learning, whose curve is smooth. "
        "Online the curve wobbles, and a first rise can come far too soon: here it comes after "
        f"{first_rise:.0f} epochs on average, and the mean curve is lowest at epoch {best + 1}. It is safer to "
        "train on, and go back to the lowest point, as Qiu does."
    )
    claim = "Batch learning: mean test accuracy after stopping at the first rise, and after all epochs"
    lesson.claim("Kwak 23", claim, "stopping there helps", scores.mean(1)[[6, 5]], falling(".1%"))
    settings(lesson, train, full)


def settings(lesson: Lesson, train: Callable[..., Result], usual: Result) -> None:
    figure, (left, right) = panels("The effects of rate and width", 2, "Epoch", "Validation error")
    by_rate = {rate: train(lr=rate).history for rate in (0.01, 0.1, 1.0)}
    for rate, history in by_rate.items():
        left.semilogx(TIME, history["val_loss"][0], label=f"Rate {rate:g}")
    left.legend()
    by_width = [(usual if width == HIDDEN else train(hidden=width)).history for width in WIDTHS]
    seen, unseen = (
        np.transpose([own[name][:, -1] for own in by_width]) for name in ("train_loss", "val_loss")
    )
    band(right, WIDTHS, seen, "Training", marker="o")
    band(right, WIDTHS, unseen, "Validation", marker="s")
    right.set(xlabel="Hidden units", ylabel=f"Error after {EPOCHS} epochs")
    doubling(right, WIDTHS)
    lesson.figure("settings", figure, "Left: seed 0. Right: the mean and the middle 80% of the seeds.")

    early = [history["train_loss"][:, 19].mean() for history in by_rate.values()]
    lesson.claim(
        ISSUES,
        "Mean training error in epoch 20, at rates 0.01, 0.1 and 1",
        "higher is faster",
        early,
        falling(),
    )
    # Every rate goes on from the same half-trained networks, since one that has finished is still at any rate.
    begun = train(epochs=10).state
    onward = [train(lr=rate, epochs=30, state=begun).history["val_loss"][:, 10:] for rate in (1.0, 0.1, 0.01)]
    jitter = [curves.diff(n=2).abs().mean() for curves in onward]
    claim = "Jitter of validation error (mean size of its second difference) at rates 1, 0.1 and 0.01"
    lesson.claim(ISSUES, claim, "lower is steadier", jitter, falling())
    lesson.claim(
        ISSUES,
        "Mean training error with 1, 4 and 16 units",
        "few units underfit",
        seen.mean(0)[:5:2],
        falling(),
    )
    claim = "Validation error less training error with 1, 4 and 64 units"
    reason = (
        "The slide does not say how many units are too many, and it depends on the task: the gap need not grow "
        "with every unit. The experiment approximation tests the claim on a curve."
    )
    gaps = ", ".join(f"{gap:.3f}" for gap in (unseen - seen).mean(0)[[0, 2, 6]])
    lesson.uncheckable(ISSUES, claim, "many units overfit", reason, gaps)
