"""AND, OR, NOT and NAND as single threshold units, on bits written as 0/1 and as ±1."""

from itertools import product

import numpy as np

from mlpkit import ThresholdNetwork
from mlpkit.reproduce import Lesson, exactly
from mlpkit.reproduce.charts import examples, panels, regions

# The rule, the weights, and the bias for each value of "false".
GATES = {
    "AND": (all, [1, 1], {0: -1.5, -1: -1.5}),
    "OR": (any, [1, 1], {0: -0.5, -1: 1.5}),
    "NOT": (lambda bits: not bits[0], [-1], {0: 0.5, -1: 0}),
    "NAND": (lambda bits: not all(bits), [-1, -1], {0: 1.5, -1: 1.5}),
}


def run(lesson: Lesson) -> None:
    lesson.say(
        "A threshold unit weighs its inputs, adds a bias, and fires if the sum is above zero. With two inputs "
        "that is a straight cut through the plane, and one cut is enough for each of these gates. Writing "
        "false as -1 in place of 0 moves the corners, so only the bias has to change."
    )
    figure, axes = panels("One unit, one straight cut: shaded where it fires", 8, "x₁", "x₂", rows=2)
    rows = []
    for panel, (low, name) in zip(axes, product((0, -1), GATES), strict=True):
        rule, weights, biases = GATES[name]
        form = "±1" if low else "0/1"
        unit = ThresholdNetwork([([weights], [biases[low]])], low)
        x = np.array(list(product((low, 1), repeat=len(weights))))
        wanted = [1 if rule(row > 0) else low for row in x]
        slide = "Kwak 9" if name == "NAND" else "Magdon-Ismail 7" if low and name != "NOT" else "Kwak 4-5"
        lesson.claim(slide, f"One {form} unit's outputs for {name}", name, unit(x)[:, 0], exactly(wanted))
        rows.append([name, form, weights, biases[low], unit(x)[:, 0]])

        flat = ThresholdNetwork([([[*weights, 0][:2]], [biases[low]])], low)  # NOT ignores x₂.
        corners = np.array(list(product((low, 1), repeat=2)))
        regions(panel, flat.classify, 1.5 * low - 0.5, 1.5 - 0.5 * low, f"{name}, {form}")
        examples(panel, corners, [rule(row > 0) for row in corners])
        panel.set(xticks=[low, 1], yticks=[low, 1])
    lesson.figure("gates", figure, "Filled corners are true, and hollow ones false. NOT reads only x₁.")
    lesson.table(
        "The units. Outputs are for inputs counting up.", ["Gate", "Bits", "Weights", "Bias", "Outputs"], rows
    )
