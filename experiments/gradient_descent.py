"""Gradient descent on a parabola, at rates that crawl, converge, oscillate and run away."""

from typing import Annotated

import numpy as np
import torch

from mlpkit.reproduce import Between, Lesson, above, exactly, near
from mlpkit.reproduce.charts import panels

# What a rate does, up to and including each limit.
HABITS = ((0, "stands still"), (0.03, "crawls"), (0.5, "converges"), (1, "oscillates"), (np.inf, "runs away"))


def descend(start: float, rate: float, steps: int) -> np.ndarray:
    """w before each step and after the last, on f(w) = w² + 1."""
    w = torch.tensor(start, dtype=torch.float64, requires_grad=True)
    path = [w.item()]
    for _ in range(steps):
        (slope,) = torch.autograd.grad(w**2 + 1, w)
        w = w - rate * slope
        path.append(w.item())
    return np.array(path)


def run(
    lesson: Lesson,
    start: Annotated[float, Between(-100, 100)] = 4.0,
    rate: Annotated[float, Between(0, 2)] = 0.1,
) -> None:
    path = descend(start, rate, 100)
    lesson.say(
        "Gradient descent moves a weight against the slope: w becomes w - rate × f'(w). Kwak's numbers imply "
        "the slope 2w, so we take f(w) = w² + 1. Each step then multiplies w by 1 - 2 × rate. A tiny rate "
        "crawls, one above 0.5 jumps across the minimum, and one above 1 lands farther out each time."
    )
    steps = [[step, w, 2 * w, -2 * rate * w] for step, w in enumerate(path[:6])]
    lesson.table(f"The first steps at rate {rate:g}", ["Step", "w", "Slope", "Change"], steps)
    wanted = [4, 3.2, 2.56, 2.048]
    lesson.claim("Kwak 16", "w from 4 at rate 0.1", "4, 3.2, 2.56, 2.048", path[:4], near(wanted, 1e-12))
    lesson.claim("Kwak 16", "w after 100 steps", "0", path[-1], near(0, 1e-6))

    figure, axes = panels(f"Ten steps from w = {start:g} on f(w) = w² + 1", 4, "w", "f(w)")
    for panel, own in zip(axes, (0.01, rate, 0.9, 1.02), strict=True):
        w = descend(start, own, 10)
        line = np.linspace(-1.1, 1.1) * max(1, np.abs(w).max())
        panel.plot(line, line**2 + 1, color="0.7", linestyle="-")
        panel.plot(w, w**2 + 1, "o-", markersize=4, linewidth=1)
        panel.plot(w[0], w[0] ** 2 + 1, "o", color="black", markersize=9, fillstyle="none")
        habit = next(words for limit, words in HABITS if own <= limit)
        panel.set_title(f"Rate {own:g} {habit}")
    lesson.figure("rates", figure, "The ring marks the start.")
    slide = "Week 03, Learning Issues"
    left = descend(4, 0.01, 20)[-1] / 4
    claim = "Share of the way still to go after 20 steps at rate 0.01"
    lesson.claim(slide, claim, "slow", left, above(0.5, ".0%"), always=True)
    crossings = [np.diff(descend(4, own, 20) > 0).sum() for own in (0.01, 0.9)]
    claim = "Jumps across the minimum in 20 steps, at rates 0.01 and 0.9"
    lesson.claim(slide, claim, "stable near 0, fluctuating near 1", crossings, exactly([0, 20]), always=True)
