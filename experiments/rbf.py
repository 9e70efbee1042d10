"""An RBF network learns its centres, widths and weights."""

from typing import Annotated, Any

import numpy as np
import torch
from matplotlib.patches import Circle
from sklearn.datasets import make_moons

from mlpkit import RBF, Task, fit
from mlpkit.reproduce import Between, Lesson, at_least, at_most, falling
from mlpkit.reproduce.charts import examples, panels, regions
from mlpkit.reproduce.measures import accuracy, answers, spread

SEEDS = 20
LEARNED = ("centres", "widths", "weight")


@torch.no_grad()
def draw(panel: Any, network: Any, task: Task, title: str) -> None:
    regions(panel, lambda points: answers([network], points.float()), -3, 3, title)
    examples(panel, task.x[task.train], task.y[task.train], size=2.5)
    box = {"boxstyle": "circle,pad=0.15", "facecolor": "white"}
    for unit, (centre, width) in enumerate(
        zip(network.centres.tolist(), network.widths.tolist(), strict=True)
    ):
        style = (
            {"color": "#882255"} if network.weight[0, unit] > 0 else {"color": "#117733", "linestyle": "--"}
        )
        panel.add_patch(Circle(centre, width, fill=False, linewidth=1.4, zorder=3, **style))
        panel.text(*centre, unit + 1, ha="center", va="center", size=9, bbox=box, clip_on=True)
    panel.set(xlim=(-3, 3), ylim=(-3, 3))


def run(lesson: Lesson, centres: Annotated[int, Between(1, 32)] = 6) -> None:
    task = Task.from_arrays(*make_moons(600, noise=0.15, random_state=0), validation=0, test=0.5)
    before = [RBF([2, centres, 1], seed=seed) for seed in range(SEEDS)]
    clustered = fit(before, task.x, task.y, rows=task.train, epochs=0).networks
    for network in before:
        network.initialised.fill_(True)  # Keep the random start, so that gradient descent does it all.
    after: Any = fit(before, task.x, task.y, rows=task.train, lr=0.02, schedule="cosine", epochs=100).networks

    lesson.say(
        "A hidden unit of an RBF network stands at a point, its centre, and answers with a bell curve of the "
        "distance from there. The output is a weighted sum of the bells. Here the centres start at random among "
        "two interlocking half moons, and gradient descent moves centres, widths and weights together."
    )
    figure, axes = panels(f"{centres} Gaussian units before and after learning, seed 0", 2, "x₁", "x₂")
    figure.set_figheight(5.25)
    draw(axes[0], before[0], task, "Before")
    draw(axes[1], after[0], task, "After")
    caption = "A circle's radius is its unit's width. Solid circles have positive weights, and dashed ones negative."
    lesson.figure("units", figure, caption)
    columns = [
        np.round(values.detach().double().numpy(), 2)
        for own in (before[0], after[0])
        for values in (own.centres, own.widths, own.weight[0])
    ]
    header = [f"{what} {when}" for when in ("before", "after") for what in ("Centre", "Width", "Weight")]
    lesson.table("The units of seed 0", ["Unit", *header], zip(range(1, centres + 1), *columns, strict=True))
    stages = {"Random start": before, "Gradient descent": after, "k-means, then least squares": clustered}
    scores = {name: accuracy(networks, task, task.test) for name, networks in stages.items()}
    caption = (
        f"Mean and deviation of {SEEDS} seeds. The last row is mlpkit's usual start, which needs no gradient."
    )
    lesson.table(caption, ["Network", "Test accuracy"], [[name, spread(own)] for name, own in scores.items()])

    with torch.no_grad():
        own = after[0]
        bell = torch.exp(-0.5 * ((task.x[:, None] - own.centres).norm(dim=2) / own.widths) ** 2)
        gap = (own.hidden(task.x) - bell).abs().max()
        ray = own.hidden(own.centres[0] + own.widths[0] * torch.arange(4)[:, None] * torch.tensor([0.6, 0.8]))
        pairs = list(zip(before, after, strict=True))
        moved = [np.mean([(getattr(a, n) - getattr(b, n)).abs().mean() for a, b in pairs]) for n in LEARNED]
    claim = "Largest gap between the hidden values and a Gaussian of the distance"
    lesson.claim("Kwak 24", claim, "Gaussian", gap, at_most(1e-4), always=True)
    claim = "A unit's answer at 0, 1, 2 and 3 widths from its centre"
    lesson.claim("Kwak 24", claim, "closer is stronger", ray[:, 0], falling(), always=True)
    lesson.claim(
        "Kwak 25", "Mean change in centres, widths and weights", "all are learned", moved, at_least(0.05)
    )
    mean = scores["Gradient descent"].mean()
    lesson.claim("Kwak 25", "Mean test accuracy after learning", "it learns", mean, at_least(0.95, ".1%"))
