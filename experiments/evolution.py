"""Weights found by four kinds of evolution, beside backpropagation."""

from typing import Annotated, Any

import numpy as np
import torch

from mlpkit import MLP, Result, ThresholdNetwork, fit
from mlpkit.data.vowels import vowels
from mlpkit.reproduce import Between, Lesson, above, at_least, at_most
from mlpkit.reproduce.charts import band, panels
from mlpkit.reproduce.measures import accuracy, spread
from mlpkit.training.evolution import METHODS, evolve

SLIDE = "Week 03, Evolutionary Neural Networks"
X, Y = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]), torch.tensor([0, 1, 1, 0])
SOLVED = 0.01  # A mean error this low puts all four outputs on the right side of 0.5.
NAMES = {method: method.replace("_", " ").capitalize() for method in METHODS}
BACKPROP = "Backpropagation"
CANDIDATES = 50


def run(lesson: Lesson, candidates: Annotated[int, Between(4, 500)] = CANDIDATES) -> None:
    lesson.say(
        f"Evolution needs no gradient. It scores {candidates} sets of weights in one forward pass, and breeds the "
        "next generation from the better ones. Genetic programming breeds an expression that gives the weights."
    )
    _xor(lesson, candidates)
    _local_minima(lesson, candidates)
    _vowels(lesson, candidates)


def _xor(lesson: Lesson, candidates: int) -> None:
    seeds = range(lesson.sized(10, 1))
    blank = ThresholdNetwork([(np.zeros((4, 2)), np.zeros(4)), (np.zeros((1, 4)), [0])])
    kinds: dict[str, Any] = {
        "sigmoid": [MLP([2, 4, 1], seed=seed) for seed in seeds],
        "threshold": [blank] * len(seeds),
    }
    rows: list[list[Any]] = []
    shares: dict[str, list[Any]] = {kind: [] for kind in kinds}
    for method, name in NAMES.items():
        rows.append([name])
        for kind, networks in kinds.items():
            result = evolve(
                networks, X, Y, method=method, candidates=candidates, generations=300, threshold=SOLVED
            )
            right = [bool(((network(X)[:, 0] > 0.5) == Y).all()) for network in result.networks]
            shares[kind].append(np.mean(right))
            rows[-1] += [sum(right), np.median(result.epochs)]
    header = [
        "Method",
        "Sigmoid units: solved",
        "Median generations",
        "Threshold units: solved",
        "Median generations",
    ]
    lesson.table(f"XOR with a 2-4-1 network, of {len(seeds)} seeds, in at most 300 generations", header, rows)
    lesson.say(
        "A threshold unit's slope is 0 wherever it has one, so backpropagation cannot move its weights at all. "
        f"The expression that gives seed 0's threshold network is {result.expressions[0]}"
    )
    for kind, own in shares.items():
        claim = f"Each method's share of seeds that solve XOR with {kind} units"
        always = kind == "threshold" and candidates >= CANDIDATES
        lesson.claim(SLIDE, claim, "evolution finds weights", own, at_least(0.8, ".0%"), always=always)


def _local_minima(lesson: Lesson, candidates: int) -> None:
    seeds, generations = lesson.sized((40, 300), (2, 20))
    networks = [MLP([2, 2, 1], seed=seed) for seed in range(seeds)]
    results: dict[str, Result] = {
        name: evolve(
            networks, X, Y, method=method, candidates=candidates, generations=generations, threshold=SOLVED
        )
        for method, name in NAMES.items()
    }
    passes = generations * candidates
    results[BACKPROP] = fit(
        networks, X, Y, optimizer="sgd", batch_size="full", lr=4.0, epochs=passes, threshold=SOLVED
    )
    figure, (axes,) = panels(
        "How many 2-2-1 networks solve XOR", 1, "Passes through the examples", "Seeds not yet solved (%)"
    )
    steps, unsolved, stuck = np.geomspace(candidates, passes, 200), {}, {}
    for name, result in results.items():
        cost = np.array(result.epochs) * (1 if name == BACKPROP else candidates)
        needed = np.where(np.array(result.reason) == "threshold", cost, np.inf)
        axes.semilogx(steps, 100 * (needed[:, None] > steps).mean(0), label=name)
        losses = result.history["train_loss"].numpy()
        # Slow is not stuck.
        level = losses[:, -1] > 0.99 * losses[:, losses.shape[1] // 2]
        unsolved[name], stuck[name] = np.isinf(needed).mean(), (np.isinf(needed) & level).mean()
    axes.legend()
    caption = f"{seeds} seeds. A generation is {candidates} forward passes, and an epoch one forward and one backward."
    lesson.figure("stuck", figure, caption)
    lesson.table(
        f"After {passes:,} passes",
        ["Method", "Not solved", "Stuck: the loss also fell by under 1% in the later half"],
        [[name, f"{unsolved[name]:.1%}", f"{own:.1%}"] for name, own in stuck.items()],
    )
    lesson.say(
        "Backpropagation here is the plain batch learning of the experiment on local minima, with no momentum and "
        "no second start. The evolution strategy starts anew by itself when it has nothing left to follow."
    )
    lesson.claim(
        SLIDE,
        f"Each method's share of seeds that are stuck, where backpropagation leaves {stuck[BACKPROP]:.1%}",
        "evolution avoids local minima",
        [stuck[name] for name in NAMES.values()],
        at_most(0, ".1%"),
        slip="A population can gather in a local minimum too. Evolution may make that rarer, but does not rule it out.",
    )


def _vowels(lesson: Lesson, candidates: int) -> None:
    seeds, generations = lesson.sized((4, 400), (1, 5))
    task, networks = vowels(), [MLP([2, 8, 10], "tanh", "softmax", seed=seed) for seed in range(seeds)]
    data: Any = {"x": task.x, "y": task.y, "rows": task.train}
    results: dict[str, Result] = {
        name: evolve(networks, **data, method=method, candidates=candidates, generations=generations)
        for method, name in NAMES.items()
    }
    results[BACKPROP] = fit(networks, **data, lr=0.03, batch_size="full", epochs=generations)
    figure, (axes,) = panels(
        "A 2-8-10 network learns ten vowels", 1, "Passes through the examples", "Training loss"
    )
    for name, result in results.items():
        passes = np.arange(1, generations + 1) * (1 if name == BACKPROP else candidates)
        band(axes, passes, result.history["train_loss"], name)
    axes.set(xscale="log", ylim=(0, 3.6))
    lesson.figure(
        "vowels", figure, f"The mean of {seeds} seeds. Backpropagation is batch learning with Adam."
    )
    scores = {name: accuracy(result.networks, task, task.test) for name, result in results.items()}
    rows = [
        [name, f"{results[name].history['train_loss'][:, -1].mean():.3f}", spread(own)]
        for name, own in scores.items()
    ]
    header = ["Method", "Training loss", "Accuracy on new speakers"]
    lesson.table(f"After {generations} generations or epochs, over {seeds} seeds", header, rows)
    lesson.say(
        "One gradient says which way to move all 114 weights, where a forward pass gives a single number. A short "
        "expression cannot set so many weights freely, which holds genetic programming back further."
    )
    means = [scores[name].mean() for name in NAMES.values()]
    claim = "Mean accuracy on new speakers of the three methods that breed weights"
    claim += f", where backpropagation has {scores[BACKPROP].mean():.1%}"
    lesson.claim(SLIDE, claim, "evolution can replace gradient descent", means[:3], at_least(0.6, ".1%"))
    claim = "The same for genetic programming, where guessing gets 10%"
    lesson.claim(SLIDE, claim, "it learns", means[3], above(0.2, ".1%"))
