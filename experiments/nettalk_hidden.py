"""What NETtalk's hidden units come to stand for."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.decomposition import PCA
from torch import Tensor

from mlpkit import MLP
from mlpkit.data.phonemes import CONSONANTS, VOWELS
from mlpkit.data.task import Task
from mlpkit.experiments.nettalk_reading import CODE
from mlpkit.reporting.drawing import COLOURS
from mlpkit.reproduce import Lesson, above, at_least
from mlpkit.reproduce.charts import panels
from mlpkit.reproduce.measures import spread

PAIRS = 40


def show(lesson: Lesson, task: Task, fresh: Sequence[MLP], trained: Sequence[MLP]) -> None:
    (known, known_sounds), (new, sounds) = (_sounded(task, rows) for rows in (task.train, task.validation))
    known_vowel, vowel = np.isin(known_sounds, list(VOWELS)), np.isin(sounds, list(VOWELS))
    known_x, x = task.x[known], task.x[new]

    def tell(network: MLP) -> tuple[int, float]:
        """The unit that tells best on training words, and how well it does on new ones."""
        unit, threshold, sign = _best_unit(_sums(network, known_x), known_vowel)
        says_vowel = sign * (_sums(network, x)[:, unit] - threshold) > 0
        return unit, (says_vowel[vowel].mean() + (~says_vowel[~vowel]).mean()) / 2

    before, (units, after) = (
        np.array([tell(own)[1] for own in fresh]),
        np.array([tell(own) for own in trained]).T,
    )
    unit, sums = int(units[0]), _sums(trained[0], x)
    values = torch.from_numpy(sums).sigmoid().numpy()
    figure, (left, right) = panels(
        "The hidden units tell vowels from consonants", 2, "Its weighted sum", "Letters"
    )
    pairs = np.char.add(task.about["letter"][new], sounds)
    common = [pair for pair, _ in Counter(pairs).most_common(PAIRS)]
    points = PCA(2, svd_solver="full").fit_transform([values[pairs == pair].mean(0) for pair in common])
    bins = np.histogram_bin_edges(sums[:, unit], 30).tolist()
    for name, kind, colour, hatch, marker in (
        ("Vowels", True, COLOURS[1], "///", "^"),
        ("Consonants", False, COLOURS[0], "", "o"),
    ):
        left.hist(sums[vowel == kind, unit], bins, label=name, color=colour, alpha=0.6, hatch=hatch)
        own = np.array([(pair[1] in VOWELS) == kind for pair in common])
        right.scatter(points[own, 0], points[own, 1], s=18, color=colour, marker=marker, label=name)
    letters = np.array([pair[0] for pair in common])
    for letter in np.unique(letters):
        right.annotate(letter, points[letters == letter][0], (5, 2), textcoords="offset points")
    left.set(title=f"Hidden unit {unit} alone")
    right.set(title="All hidden units", xlabel="First principal component", ylabel="Second component")
    right.margins(0.12)
    left.legend()
    right.legend()
    lesson.say(
        "No hidden unit is told what to stand for. We take the one unit and threshold that best tell vowels from "
        f"consonants on the training words. On new words it gets {spread(after)} right, as the mean of the two "
        f"kinds. Before training, the best unit gets {spread(before)}."
    )
    caption = f"Seed 0 on validation words. Right: mean patterns of the {PAIRS} commonest letter-sound pairs."
    lesson.figure("hidden", figure, f"{caption} Each letter stands beside its commonest sound.")
    claim, slide = "Vowel or consonant from one hidden unit, on new words", "some units tell them apart"
    lesson.claim("Qiu 30", f"{claim}: mean balanced accuracy", slide, after.mean(), at_least(0.8, ".1%"))
    gain = (after - before).min()
    lesson.claim("Qiu 30", f"{claim}: least gain of any seed by training", slide, gain, above(0, ".1%"))


def _sounded(task: Task, rows: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Those of `rows` that are a plain vowel or consonant, and their phonemes."""
    sounds = CODE.decode(task.y[rows])[:, 0]
    plain = np.isin(sounds, [*VOWELS, *CONSONANTS])
    return rows.numpy()[plain], sounds[plain]


@torch.no_grad()
def _sums(network: MLP, x: Tensor) -> np.ndarray:
    """Each hidden unit's weighted sum: (rows, units)."""
    return (x @ network.weights[0].T + network.biases[0]).numpy()


def _best_unit(values: np.ndarray, vowel: np.ndarray) -> tuple[int, float, int]:
    """values: (rows, units) -> a unit, its threshold, and 1 if vowels lie above that or else -1."""
    order = values.argsort(0)
    # At each cut, the share of consonants below it less the share of vowels.
    lead = np.where(vowel, -1 / vowel.sum(), 1 / (~vowel).sum())[order].cumsum(0)
    cut, unit = np.unravel_index(np.abs(lead).argmax(), lead.shape)
    return int(unit), float(values[order[cut, unit], unit]), int(np.sign(lead[cut, unit]))
