"""NETtalk damaged, and its recovery."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from mlpkit import MLP
from mlpkit.data.task import Task
from mlpkit.experiments.nettalk_reading import amounts, first_reaching, right, stream
from mlpkit.reproduce import Lesson, at_most, falling
from mlpkit.reproduce.charts import band, panels

NOISE, LOST = 1.0, 0.25  # The damage to recover from.
RECOVERED = 0.9


def show(lesson: Lesson, task: Task, fresh: Sequence[MLP], trained: Sequence[MLP]) -> None:
    x, y = task.x[task.train], task.y[task.train]

    def score(networks: Sequence[MLP]) -> np.ndarray:
        return right(networks, x, y)[..., 0].mean(1)

    steps = np.linspace(0, 1, lesson.sized(21, 5))[:-1]
    figure, (left, right_hand) = panels("Damage does its harm gradually", 2, "", "Phonemes right (%)")
    for axes, damage, sizes, scale, name in (
        (left, shaken, 3 * steps, 1, "Largest change to a weight"),
        (right_hand, pruned, steps, 100, "Hidden units removed (%)"),
    ):
        curves = np.column_stack([score([damage(own, size) for own in trained]) for size in sizes])
        band(axes, scale * sizes, 100 * curves, "Training words")
        axes.set(xlabel=name, ylim=(0, 100))
        mean, what = curves.mean(0), "noise" if damage is shaken else "removed units"
        claim = f"Mean accuracy under {what}, at every fourth step"
        lesson.claim("Qiu 30", claim, "damage degrades it", mean[::4], falling(".0%"))
        claim = (
            f"Largest share of any seed's whole fall that comes at one of {len(steps) - 1} steps of {what}"
        )
        lesson.claim("Qiu 30", claim, "not catastrophically", steepest(curves), at_most(0.5, ".0%"))
    size = np.mean([torch.cat([w.flatten() for w in own.weights]).abs().mean().item() for own in trained])
    caption = f"Left: even noise is added to every weight and bias; the mean size of a weight is {size:.2f}."
    lesson.figure("damage", figure, f"{caption} Right: units are removed in a random order.")

    starts = {
        "From random weights": fresh,
        f"After noise of ±{NOISE:g}": [shaken(own, NOISE) for own in trained],
        f"After losing {LOST:.0%} of the units": [pruned(own, LOST) for own in trained],
    }
    counts, order = amounts(lesson), np.random.default_rng(0).permutation(len(x))
    figure, (axes,) = panels("Relearning is quicker than learning", 1, "Letters shown", "Phonemes right (%)")
    rows, needed = [], []
    for name, networks in starts.items():
        curves = np.column_stack([score(own) for own in stream(networks, x, y, order, counts)])
        band(axes, counts, 100 * curves, name)
        needed.append(np.median(first_reaching(RECOVERED, curves, counts)))
        rows.append([name, f"{score(networks).mean():.1%}", f"{needed[-1]:,.0f}"])
    axes.set_xscale("log")
    lesson.figure(
        "relearning",
        figure,
        f"On the training words, where an epoch is {len(x):,} letters. Lost units stay lost.",
    )
    header = ["", "Right at the start", f"Letters shown until {RECOVERED:.0%}"]
    lesson.table("The mean start, and the median seed's recovery", header, rows)
    claim = f"Letters until {RECOVERED:.0%} after noise and after losing units, as a share of those needed at first"
    lesson.claim("Qiu 30", claim, "rapid recovery", np.divide(needed[1:], needed[0]), at_most(0.5, ".0%"))


def steepest(curves: np.ndarray) -> float:
    """curves: (seeds, steps). Each is judged alone, since their mean would smooth cliffs at different steps."""
    return float((-np.diff(curves) / np.ptp(curves, axis=1, keepdims=True)).max())


@torch.no_grad()
def shaken(network: MLP, size: float) -> MLP:
    """A copy with even noise within ±`size` on every weight and bias."""
    damaged, generator = copy.deepcopy(network), np.random.default_rng([network.seed, 1])
    for parameter in damaged.parameters():
        parameter.add_(torch.from_numpy(generator.uniform(-size, size, parameter.shape)))
    return damaged


def pruned(network: MLP, share: float) -> MLP:
    """A smaller network, without a random `share` of the hidden units."""
    inputs, hidden, outputs = network.sizes
    kept = np.random.default_rng([network.seed, 2]).permutation(hidden)[: max(1, round(hidden * (1 - share)))]
    state = network.state_dict()
    state |= {name: state[name][kept] for name in ("weights.0", "biases.0")}
    smaller = MLP([inputs, len(kept), outputs], seed=network.seed)
    smaller.load_state_dict(state | {"weights.1": state["weights.1"][:, kept]})
    return smaller.eval()
