"""Eight inputs must pass through three hidden units and come out unchanged."""

from typing import Annotated, Any

import numpy as np
import torch

from mlpkit import MLP, Training
from mlpkit.reproduce import Between, Lesson, at_least, at_most
from mlpkit.reproduce.charts import panels
from mlpkit.reproduce.measures import answers

SEEDS = 100
X = torch.eye(8)
NAMES = [f"{1 << (7 - row):08b}" for row in range(8)]


@torch.no_grad()
def code(network: Any) -> torch.Tensor:
    """The hidden values for each input: (8, hidden)."""
    return torch.sigmoid(X @ network.weights[0].T + network.biases[0])


@torch.no_grad()
def errors(network: Any) -> torch.Tensor:
    """Each output's squared error, summed over the inputs: (8,)."""
    return (network(X) - X).square().sum(0)


def run(
    lesson: Lesson,
    hidden: Annotated[int, Between(1, 16)] = 3,
    epochs: Annotated[int, Between(1, 50_000)] = 5000,
) -> None:
    networks = [MLP([8, hidden, 8], seed=seed) for seed in range(SEEDS)]
    training = Training(networks, X, torch.arange(8), optimizer="sgd", lr=0.3, batch_size=1, epochs=epochs)
    times, first = [0], [networks[0]]
    while not training.done:
        training.advance(1 + min(times[-1] // 4, epochs // 80))
        result: Any = training.result()
        times.append(result.epochs[0])
        first.append(result.network(0))

    lesson.say(
        "The target is the input itself: one of eight bits is on. It must pass through a hidden layer of width "
        f"{hidden}, so the network has to invent a name for each input. Nobody tells it what the names should be."
    )
    figure, (left, right) = panels(
        f"An 8-{hidden}-8 network learning, seed 0", 2, "Epoch", "Sum of squared errors"
    )
    left.plot(
        times, torch.stack([errors(network) for network in first]), label=[str(n + 1) for n in range(8)]
    )
    left.set(title="The error of each output", ylim=(0, 1.05))
    left.legend(title="Output", ncols=2)
    for unit, values in enumerate(torch.stack([code(network)[1] for network in first]).T, 1):
        right.plot(times, values, label=str(unit))
    right.set(title="The hidden values for 01000000", ylabel="Hidden value", ylim=(-0.02, 1.02))
    right.legend(title="Hidden unit", ncols=1 + hidden // 5)
    lesson.figure("learning", figure, "An output's error falls once its input's name stands apart.")

    codes = torch.stack([code(network) for network in result.networks])
    figure, (panel,) = panels("The learned code, seed 0", 1, "Input", "Hidden unit")
    figure.colorbar(
        panel.imshow(codes[0].numpy().T, cmap="Blues", vmin=0, vmax=1, aspect="auto"), label="Hidden value"
    )
    panel.set_xticks(range(8), NAMES, size=8)
    panel.set_yticks(range(hidden), [str(unit + 1) for unit in range(hidden)])
    for (row, unit), value in np.ndenumerate(codes[0].numpy()):
        panel.text(
            row, unit, f"{value:.2f}", ha="center", va="center", color="white" if value > 0.6 else "black"
        )
    lesson.figure("code", figure, "Each column is the network's name for one input.")
    binary = np.mean([len(own.round().unique(dim=0)) == 8 for own in codes])
    lesson.say(
        f"The code is often said to be binary. Rounding the hidden values gives eight different patterns for "
        f"{binary:.0%} of {SEEDS} seeds."
    )

    learned = (answers(result.networks, X) == np.arange(8)).all(1).mean()
    claim = f"Share of {SEEDS} seeds that give back all eight inputs"
    lesson.claim("Qiu 20", claim, "it can be learned", learned, at_least(0.9, ".0%"))
    apart = np.mean([torch.pdist(own).min() > 0.25 for own in codes])
    claim = "Share of seeds whose eight codes all lie more than 0.25 apart"
    lesson.claim("Qiu 21", claim, "a code for each input", apart, at_least(0.9, ".0%"))
    worst = np.mean([errors(network).max() for network in result.networks])
    claim = "The worst output's final error, as a mean over seeds; a constant answer leaves 0.875"
    lesson.claim("Qiu 22", claim, "every output's error falls", worst, at_most(0.1))
    moved = np.mean([(code(a)[1] - b[1]).norm() for a, b in zip(networks, codes, strict=True)])
    claim = "Mean distance that the code for 01000000 moves"
    lesson.claim("Qiu 23", claim, "it evolves", moved, at_least(0.25))
