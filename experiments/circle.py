"""Three layers draw any region made of straight cuts, and tanh units can stand in for threshold units."""

from typing import Annotated

import numpy as np
import torch
from matplotlib.patches import Circle
from matplotlib.path import Path

from mlpkit import ThresholdNetwork
from mlpkit.reproduce import Between, Lesson, at_most, below, exactly, falling
from mlpkit.reproduce.charts import doubling, grid, panels, regions
from mlpkit.reproduce.measures import outputs

GAINS = [0.5, 1, 2, 5, 20, 100]


def directions(count: int, turn: float = 0) -> np.ndarray:
    angles = 2 * np.pi * (np.arange(count) + turn) / count
    return np.c_[np.sin(angles), np.cos(angles)]


def polygon(sides: int) -> ThresholdNetwork:
    """Inside all of `sides` tangents to the unit circle."""
    return ThresholdNetwork.from_regions(-directions(sides), np.ones(sides), np.ones((1, sides)))


def run(lesson: Lesson, sides: Annotated[int, Between(3, 256)] = 32) -> None:
    lesson.say(
        "The first layer makes straight cuts, the second takes an AND of them for each convex piece, and the "
        "third takes the OR of the pieces. A star is five cuts and five overlapping triangles. A circle is no "
        "such region, but tangents close in on it: twice as many leave about a quarter of the error."
    )
    points = torch.from_numpy(np.random.default_rng(0).uniform(-1.5, 1.5, (100_000, 2)))
    inner = 0.4 / np.cos(np.pi / 5)
    star = ThresholdNetwork.from_regions(-directions(5), np.full(5, 0.4), 1 - np.eye(5))
    corners = np.stack([0.4 / np.cos(2 * np.pi / 5) * directions(5), inner * directions(5, 0.5)], 1)
    differ = star.classify(points).numpy() != Path(corners.reshape(10, 2)).contains_points(points.numpy())
    claim = "Of 100,000 points, those where a 2-5-5-1 network and a star's outline differ"
    lesson.claim("Magdon-Ismail 12", claim, "none", differ.sum(), exactly(0), always=True)

    figure, axes = panels("Regions of three-layer networks: shaded where the output is +1", 4, "x₁", "x₂")
    regions(axes[0], star.classify, -1.5, 1.5, "A star: 5 perceptrons")
    for panel, count in zip(axes[1:], (8, 16, sides), strict=True):
        regions(panel, polygon(count).classify, -1.2, 1.2, f"{count} perceptrons")
        panel.add_patch(Circle((0, 0), 1, fill=False, linestyle=":"))
    lesson.figure("regions", figure, "The dotted circle is the target.")

    counts, inside = np.array([4, 8, 16, 32, 64]), points.norm(dim=1) < 1
    errors = [9 * float((polygon(count).classify(points) != inside).double().mean()) for count in counts]
    claim = "Area classed wrongly with 4, 8, 16, 32 and 64 perceptrons"
    lesson.claim("Magdon-Ismail 13", claim, "falls", errors, falling(), always=True)
    figure, (panel,) = panels("More perceptrons, less error", 1, "Perceptrons, n", "Area classed wrongly")
    panel.semilogy(counts, counts * np.tan(np.pi / counts) - np.pi, label="By geometry: n tan(π/n) - π")
    panel.plot(counts, errors, "o", label="Counted on 100,000 points")
    doubling(panel, counts)
    panel.legend()
    lesson.figure("error", figure, "The error is the area between the polygon and the circle.")
    smoothing(lesson, points[:20_000])


def smoothing(lesson: Lesson, points: torch.Tensor) -> None:
    lesson.say(
        "The sign function is flat on both sides of its jump, so it gives gradient descent nothing to follow. "
        "tanh has a slope, and loses no power: with large enough weights it is as sharp as we like."
    )
    hard, net = polygon(8), np.linspace(-2, 2, 400)
    gaps = np.abs(outputs([hard.smoothed(gain) for gain in GAINS], points) - hard(points).numpy()).mean(
        (1, 2)
    )
    figure, (left, right) = panels("tanh nears sign as the weights grow", 2, "Net input, s", "Output")
    left.plot(net, np.sign(net), color="0.75", linestyle="-", linewidth=4, label="sign(s)")
    for gain in (1, 3, 20):
        left.plot(net, np.tanh(gain * net), label=f"tanh({gain}s)")
    left.plot(net[abs(net) < 1.1], np.tan(net[abs(net) < 1.1]), ":", color="black", label="tan(s)")
    left.legend()
    right.semilogy(GAINS, gaps, "o-")
    right.set(xlabel="Factor on all weights", ylabel="Mean gap to the threshold network")
    doubling(right, GAINS)
    lesson.figure("tanh", figure, "Left: one unit. Right: the whole network of 8 perceptrons.")
    claim = "Mean gap between the tanh and sign networks, with weights times 1, 5 and 100"
    lesson.claim("Magdon-Ismail 15", claim, "falls", gaps[[1, 3, 5]], falling(), always=True)

    far = np.linspace(3, 10, 701)
    slip = "The slide prints tan where it means tanh. tan is periodic and has no bound."
    for function, reason in ((np.tan, slip), (np.tanh, "")):
        claim = f"Largest gap between {function.__name__}(s) and sign(s), for s from 3 to 10"
        gap = np.abs(function(far) - 1).max()
        lesson.claim("Magdon-Ismail 15", claim, "about 0", gap, below(0.01), slip=reason, always=True)

    stripes = ThresholdNetwork([([[1, 0]] * 4, [3, 1, -1, -3]), ([[1, -1, 1, -1]], [-0.5])]).smoothed(5)
    fires = outputs([stripes], grid((-5, 0), (5, 0), 200)[:200]).ravel() > 0.5
    lesson.claim(
        "Week 03, Architecture",
        "Times that a straight line crosses the boundary of a 2-4-1 sigmoid network",
        "the boundary is quadratic",
        np.diff(fires).sum(),
        at_most(2),
        slip="The slides call a hidden layer's boundaries quadratic. A line crosses a quadratic curve at most "
        "twice, but four sigmoid units can make two stripes. The boundaries are nonlinear, of no fixed degree.",
        always=True,
    )
