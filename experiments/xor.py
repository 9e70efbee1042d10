"""No single unit computes XOR. Three hand-built networks and a trained one do."""

from itertools import product
from typing import Annotated, Any

import numpy as np
import torch

from mlpkit import MLP, ThresholdNetwork, fit
from mlpkit.reproduce import Between, Lesson, at_least, exactly
from mlpkit.reproduce.charts import examples, panels, regions
from mlpkit.reproduce.measures import answers

X, Y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
BUILT = {
    ("Kwak 9-10", "OR and NAND"): ThresholdNetwork([([[1, 1], [-1, -1]], [-0.5, 1.5]), ([[1, 1]], [-1.5])]),
    ("Week 03, Limit of Perceptron", "OR but not AND"): ThresholdNetwork(
        [([[1, 1], [1, 1]], [-0.5, -1.5]), ([[1, -1.5]], [-0.5])]
    ),
    ("Magdon-Ismail 8-11", "One of two cuts, not both"): ThresholdNetwork(
        [(np.eye(2), [-0.5, -0.5]), ([[1, -1], [-1, 1]], [-1.5, -1.5]), ([[1, 1]], [1.5])], low=-1
    ),
}


def run(
    lesson: Lesson,
    hidden: Annotated[Any, Between(-100, 100)] = ((1, 1, -0.5), (1, 1, -1.5)),
    output: Annotated[Any, Between(-100, 100)] = (1, -1.5),
) -> None:
    lesson.say(
        "A unit for XOR would need b ≤ 0, w₁ + b > 0, w₂ + b > 0 and w₁ + w₂ + b ≤ 0. The middle two add up to "
        "w₁ + w₂ + 2b > 0, and the outer two to the opposite. A linear programme settles the same question for "
        "any truth table, so we put all sixteen tables of two bits to it."
    )
    tables = list(product((0, 1), repeat=4))
    impossible = [table for table in tables if ThresholdNetwork.separating(X, table) is None]
    lesson.say(f"It is infeasible for {' and '.join(map(str, impossible))}, and solves the other tables.")
    claim = "Of 16 functions of two bits, those that no unit computes: XOR and its negation"
    lesson.claim("Kwak 6", claim, "XOR is one", impossible, exactly([Y, 1 - Y]), always=True)

    figure, axes = panels("Four networks for XOR: shaded where the output fires", 4, "x₁", "x₂")
    for panel, ((slide, name), network) in zip(axes, BUILT.items(), strict=False):
        lesson.claim(slide, f"Answers of “{name}”", "XOR", network.classify(X), exactly(Y), always=True)
        regions(panel, network.classify, -0.5, 1.5, name)
    x = torch.tensor(X).float()
    seeds = [MLP([2, 4, 1], seed=seed) for seed in range(100)]
    trained = fit(seeds, x, Y, optimizer="sgd", lr=0.5, momentum=0.9, batch_size=1, epochs=1000).networks
    solved = (answers(trained, x) == Y).all(1).mean()
    claim = "Share of 100 trained 2-4-1 networks that compute XOR"
    lesson.claim("Week 03, Limit of Perceptron", claim, "solvable", solved, at_least(0.9, ".0%"), always=True)
    regions(axes[3], lambda points: answers(trained[:1], points.float()), -0.5, 1.5, "Trained, seed 0")
    for panel in axes:
        examples(panel, X, Y)
    lesson.figure("networks", figure, "The lectures' three constructions, and what backpropagation finds.")
    exercise(lesson, np.array(hidden), np.array(output))


def exercise(lesson: Lesson, hidden: np.ndarray, output: np.ndarray) -> None:
    def network(bias: float) -> ThresholdNetwork:
        return ThresholdNetwork([(hidden[:, :2], hidden[:, 2]), ([output], [bias])])

    sums, interval = network(0).logits(X)[:, 0].numpy(), network(0).bias_interval(X, Y)
    answer = f"b₃ above {interval[0] + 0:g} and at most {interval[1] + 0:g}" if interval else "no bias at all"
    lesson.say(
        "Qiu's exercise 2 gives every weight but the output's bias b₃. Whatever the weights, each input leaves "
        "a sum s at the output unit. Where XOR is 1 we need s + b₃ > 0, and where it is 0 we need s + b₃ ≤ 0. For "
        f"hidden units (w₁, w₂, bias) = {hidden.tolist()} and output weights {output.tolist()}, that leaves "
        f"{answer}."
    )
    values = ThresholdNetwork([(hidden[:, :2], hidden[:, 2])])(X)
    needs = [f"b₃ {'>' if y else '≤'} {0 - s:g}" for s, y in zip(sums, Y, strict=True)]
    header = ["Inputs", "Hidden units", "Sum s", "XOR", "Needs"]
    lesson.table("The working for exercise 2", header, zip(X, values, sums, Y, needs, strict=True))
    biases = np.random.default_rng(0).uniform(-sums.max() - 1, 1 - sums.min(), 200)
    right = np.array([(network(bias).classify(X).numpy() == Y).all() for bias in biases])
    inside = (interval[0] < biases) & (biases <= interval[1]) if interval else np.zeros_like(right)
    claim = "Of 200 biases tried, those where the interval and the network disagree"
    lesson.claim("Qiu 42", claim, "none", (right != inside).sum(), exactly(0), always=True)
    reason = "Our copy of the slide lacks the figure with the weights. Give them as hidden= and output=."
    lesson.uncheckable("Qiu 42", "The bias for the slide's own weights", "not given", reason, answer)
