"""Ten vowels told apart by two formants, with straight borders and with curved ones."""

from typing import Annotated, Any

import numpy as np
import torch

from mlpkit import MLP, RBF, Part, Predictor, fit
from mlpkit.data.vowels import vowels
from mlpkit.reporting.surface import decision_surface
from mlpkit.reproduce import Between, Lesson, above, at_least, at_most, falling
from mlpkit.reproduce.measures import accuracy, answers, spread

SEEDS = range(10)


def run(lesson: Lesson, hidden: Annotated[int, Between(1, 512)] = 32) -> None:
    task = vowels()
    lesson.say(
        "Peterson and Barney recorded 76 people saying heed, hid, head, had and six more such words. F1 and F2, "
        "the two lowest resonances of the voice in Hz, place each vowel on a plane. The networks learn from 32 "
        "speakers and are tested on 38 others. The vowels overlap, so no border gets them all right."
    )
    slow: Any = {"lr": 0.03, "epochs": 300}
    kinds: dict[str, Any] = {
        "single-layer": ("Single layer", [MLP([2, 10], seed=s) for s in SEEDS], slow),
        "mlp": ("MLP", [MLP([2, hidden, 10], seed=s) for s in SEEDS], slow),
        "rbf": ("RBF network", [RBF([2, hidden, 10], width=0.35, seed=s) for s in SEEDS], {"epochs": 30}),
        "": ("Single layer with softmax", [MLP([2, 10], output="softmax", seed=s) for s in SEEDS], slow),
    }
    ends = torch.from_numpy(np.random.default_rng(0).uniform(-2, 2, (2, 20_000, 2))).float()
    scores, bent = {}, {}
    for key, (name, networks, recipe) in kinds.items():
        trained = fit(networks, task.x, task.y, rows=task.train, schedule="cosine", **recipe).networks
        scores[name] = accuracy(trained, task, task.test)
        if key in ("single-layer", "mlp"):
            # Straight borders make convex regions: between two points of a region there is no other.
            one, other, between = (answers(trained, points) for points in (*ends, ends.mean(0)))
            bent[key] = ((one == other) & (one != between)).sum(1)
        if key:
            figure = decision_surface(Predictor([Part(task.encoding, trained[0])], task.decoding), task)
            figure.suptitle(f"{name}: {scores[name][0]:.1%} of new speakers' vowels right")
            figure.axes[0].set(xlabel="F1 (Hz)", ylabel="F2 (Hz)")
            lesson.figure(key, figure, f"{name}, seed 0, with the test utterances on top.")
    rows = [[name, spread(own)] for name, own in scores.items()]
    lesson.table(f"Mean and deviation of {len(SEEDS)} seeds", ["Network", "Test accuracy"], rows)
    lesson.say(
        "A lone sigmoid unit must cut its vowel off from all nine others with one line, which cannot be done "
        "for a vowel in the middle. The last row is a caution: with softmax the outputs compete, and straight "
        f"borders then reach {scores['Single layer with softmax'].mean():.1%}, against the MLP's "
        f"{scores['MLP'].mean():.1%}."
    )

    claim = "For each seed, of 20,000 pairs of points, those in one region with another between them"
    lesson.claim(
        "Qiu 2", f"{claim}: single layer", "straight borders", bent["single-layer"], at_most(0), always=True
    )
    lesson.claim("Qiu 4", f"{claim}: MLP", "curved borders", bent["mlp"], above(0))
    for slide, name in (("Qiu 3", "MLP"), ("Kwak 24", "RBF network")):
        mean = scores[name].mean()
        lesson.claim(slide, f"{name}: mean accuracy on new speakers", "it learns", mean, at_least(0.7, ".1%"))
    means = [scores[name].mean() for name in ("MLP", "Single layer")]
    claim = "Mean accuracy of the MLP, and of a single layer of the same units"
    lesson.claim("Qiu 2-4", claim, "the hidden layer helps", means, falling(".1%"))
