"""A wider hidden layer fits a smooth function better, and a few noisy examples too well."""

from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from mlpkit import MLP, fit
from mlpkit.reproduce import Between, Lesson, at_least, below, falling
from mlpkit.reproduce.charts import band, doubling, panels
from mlpkit.reproduce.measures import outputs

SEEDS = 16
WIDTHS = [1, 2, 4, 8, 16, 32]
LINE = torch.linspace(-3, 3, 201)[:, None]


def target(x: Tensor) -> Tensor:
    return torch.sin(2.5 * x) * torch.exp(-(x**2) / 8)


def trained(width: int, x: Tensor, y: Tensor, **options: Any) -> list[torch.nn.Module]:
    networks = [MLP([1, width, 1], "tanh", "linear", seed=seed) for seed in range(SEEDS)]
    return fit(networks, x, y, batch_size="full", lr=0.03, schedule="cosine", **options).networks


def rmse(answers: np.ndarray, y: Tensor) -> np.ndarray:
    return np.sqrt(np.square(answers - y.numpy()).mean((-2, -1)))


def run(
    lesson: Lesson,
    noise: Annotated[float, Between(0, 2)] = 0.3,
    examples: Annotated[int, Between(2, 500)] = 24,
) -> None:
    lesson.say(
        "Each tanh unit adds one soft step, and enough steps follow any smooth curve. Here the networks learn "
        "sin(2.5x) exp(-x²/8) from 51 exact points."
    )
    figure, (left, right) = panels("More hidden units follow a smooth function better", 2, "x", "y")
    left.plot(LINE, target(LINE), color="0.8", linestyle="-", linewidth=5, label="Target")
    errors = []
    for width in WIDTHS[:5]:
        curves = outputs(trained(width, LINE[::4], target(LINE[::4]), epochs=2000), LINE)
        errors.append(rmse(curves, target(LINE)))
        if width in (1, 4, 8):
            left.plot(LINE, curves[0], label=f"Width {width}")
    left.legend()
    band(right, WIDTHS[:5], np.transpose(errors), f"Mean of {SEEDS} seeds", marker="o")
    right.set(xlabel="Hidden units", ylabel="RMSE", yscale="log")
    doubling(right, WIDTHS[:5])
    lesson.figure("smooth", figure, "Left: seed 0. Right: the shade holds the middle 80% of the seeds.")
    means = np.mean(errors, 1)
    lesson.claim("Magdon-Ismail 14", "Mean RMSE with 1, 2, 4 and 8 units", "falls", means[:4], falling())
    claim = "Mean RMSE with 16 units, on a function that swings between ±0.95"
    lesson.claim("Week 03, Limit of Perceptron", claim, "any function is approximated", means[4], below(0.05))

    lesson.say(
        f"Now each seed gets {examples} points of its own, with noise of standard deviation {noise:g}. Where "
        "points are few and noisy, spare units can follow the noise, at a cost on new points."
    )
    generator = torch.Generator().manual_seed(0)
    x = 6 * torch.rand(SEEDS + 40, examples, 1, generator=generator) - 3
    y = target(x) + noise * torch.randn(x.shape, generator=generator)
    rows = np.arange(SEEDS * examples).reshape(SEEDS, examples)  # The other 40 sets are the test.
    title = f"Training and test error with {examples} examples"
    figure, (left, right) = panels(title, 2, "x", "y")
    left.plot(LINE, target(LINE), color="0.8", linestyle="-", linewidth=5, label="Target")
    train, test = np.zeros((2, SEEDS, len(WIDTHS)))
    for place, width in enumerate(WIDTHS):
        networks = trained(width, x.flatten(0, 1), y.flatten(0, 1), rows=rows, epochs=4000)
        train[:, place] = [rmse(outputs([n], x[seed])[0], y[seed]) for seed, n in enumerate(networks)]
        test[:, place] = rmse(outputs(networks, x[SEEDS:].flatten(0, 1)), y[SEEDS:].flatten(0, 1))
        if width in (4, 32):
            left.plot(LINE, outputs(networks[:1], LINE)[0], label=f"Width {width}")
    left.plot(x[0], y[0], "o", color="black", markersize=4, label="Examples")
    left.set_ylim(-2, 2)
    left.legend(ncols=2)
    band(right, WIDTHS, train, "Training", marker="o")
    band(right, WIDTHS, test, "Test", marker="s")
    right.set(xlabel="Hidden units", ylabel="RMSE")
    doubling(right, WIDTHS)
    best = test.mean(0).argmin()
    caption = (
        f"Left: seed 0. Right: the mean of {SEEDS} seeds and their middle 80%. Test error is lowest at width "
        f"{WIDTHS[best]}."
    )
    lesson.figure("noisy", figure, caption)
    claim = "Mean training RMSE with 1, 4 and 32 units"
    lesson.claim("Magdon-Ismail 14", claim, "approximation improves", train.mean(0)[[0, 2, 5]], falling())
    claim = "Mean test RMSE with 32 units, over the lowest at any width"
    ratio = test.mean(0)[-1] / test.mean(0)[best]
    lesson.claim(
        "Magdon-Ismail 14; Week 03, Architecture", claim, "too many units overfit", ratio, at_least(1.1)
    )
