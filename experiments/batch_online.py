"""Three ways to feed the same digits to the same networks."""

from typing import Annotated, Any

import numpy as np
import torch

from mlpkit import MLP, fit
from mlpkit.data.digits import digits
from mlpkit.reproduce import Between, Lesson, at_least, at_most
from mlpkit.reproduce.charts import band, panels
from mlpkit.reproduce.measures import accuracy, spread

SEEDS = 10
BATCH_RATES = (3, 10, 30)


def run(lesson: Lesson, rate: Annotated[float, Between(0, 10)] = 0.5) -> None:
    task = digits()
    count = len(task.train)
    networks = [MLP([81, 30, 10], seed=seed) for seed in range(SEEDS)]
    recipe: Any = {"optimizer": "sgd", "targets": (0.1, 0.9), "validation_rows": task.validation}

    def train(**options: Any) -> Any:
        return fit(networks, task.x, task.y, **({"rows": task.train} | recipe | options))

    tried = {own: train(batch_size="full", lr=own, epochs=400) for own in BATCH_RATES}
    batch_rate = min(tried, key=lambda own: tried[own].history["val_loss"][:, -1].mean())
    batch, online = tried[batch_rate], train(batch_size=1, lr=rate, epochs=40)
    lengths = np.geomspace(50, count, 10).round().astype(int)
    orders = [np.random.default_rng(seed).permutation(task.train) for seed in range(SEEDS)]
    once: Any = {"batch_size": 1, "lr": rate, "epochs": 1, "shuffle": False}
    streams = [train(rows=[order[:length] for order in orders], **once) for length in lengths]

    lesson.say(
        f"81-30-10 networks learn {count:,} handwritten digits. Batch learning adds up every example's gradient "
        "and then takes one step. Online learning steps after each example, and goes round the set again and "
        "again. A stream also steps after each example, but never sees one twice. Kwak's slide runs the last "
        f"two together. The batch rate, {batch_rate:g} on the mean gradient, is the best of {BATCH_RATES} on "
        f"validation rows; the others use {rate:g}."
    )
    title = "Accuracy for the same number of examples presented"
    figure, (panel,) = panels(title, 1, "Examples presented", "Validation accuracy (%)")
    for name, result in (("Batch", batch), ("Online, many epochs", online)):
        curves = 100 * result.history["val_accuracy"]
        band(panel, count * np.arange(1, curves.shape[1] + 1), curves, name)
    seen = np.transpose([stream.history["val_accuracy"][:, 0] for stream in streams])
    band(panel, lengths, 100 * seen, "Stream, seen once", marker="o", markersize=4)
    panel.set(xscale="log", ylim=(0, 100))
    lesson.figure("curves", figure, f"The mean of {SEEDS} seeds, and their middle 80%.")

    rows = []
    for name, result, updates, least in (
        ("Batch", batch, 400, 0.85),
        ("Online", online, 40 * count, 0.85),
        ("Stream", streams[-1], count, 0.5),
    ):
        scores = accuracy(result.networks, task, task.test)
        rows.append([name, result.epochs[0], updates, spread(scores)])
        lesson.claim(
            "Kwak 22", f"{name}: mean test accuracy", "it learns", scores.mean(), at_least(least, ".1%")
        )
    lesson.table(f"Mean and deviation of {SEEDS} seeds", ["Way", "Epochs", "Updates", "Test accuracy"], rows)

    network, x, y = MLP([81, 30, 10]).double(), task.x[:50].double(), torch.eye(10)[task.y[:50]].double()
    summed = torch.nn.utils.parameters_to_vector(network.parameters()).detach()
    for row, wanted in zip(x, y, strict=True):
        slopes = torch.autograd.grad((network(row) - wanted).square().sum() / 2, list(network.parameters()))
        summed -= 0.01 * torch.nn.utils.parameters_to_vector(slopes)
    step = fit(network, x, y, optimizer="sgd", lr=0.01 * 50, batch_size="full", epochs=1, engine="reference")
    claim = "Largest gap between one batch step and 50 examples' gradients added up one by one"
    gap = (step.state.weights[0] - summed).abs().max()
    lesson.claim("Kwak 21", claim, "none", gap, at_most(1e-12), always=True)
