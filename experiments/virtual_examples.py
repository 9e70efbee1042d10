"""Copies of a few digits, moved a little and labelled by the network itself."""

from typing import Annotated

import torch
from torch import Tensor

from mlpkit import MLP, Result, fit, fit_virtual
from mlpkit.data.augmentation import Warps
from mlpkit.data.digits import digits
from mlpkit.experiments.few_labels import EPOCHS, RECIPE, compare, first_stage
from mlpkit.reproduce import Between, Lesson

JOINT_EPOCHS = 20


def run(
    lesson: Lesson,
    copies: Annotated[int, Between(1, 50)] = 9,
    hidden: Annotated[int, Between(1, 512)] = 120,
) -> None:
    task = digits()
    warps = Warps(task, shift=0.05, rotate=5, scale=0.05)
    lesson.say(
        f"A network learns a few labelled digits. From each we derive {copies} more, shifted, turned and stretched "
        "a little. These virtual examples come with no label: the network labels them, and then learns the actual "
        "and the model-labelled examples together. Plain training gets as many updates on the actual ones alone. "
        "We also try what the lecture does not: each copy keeps the label of the digit that it came from."
    )

    def methods(networks: list[MLP], labelled: Tensor, _: Tensor) -> dict[str, Result]:
        x, y = task.x[labelled], task.y[labelled]
        derived = torch.cat([warps(copy, labelled, x, y)[0] for copy in range(copies)])
        both = torch.cat([x, derived]), y.repeat(1 + copies)
        return {
            "Model-labelled copies": fit_virtual(
                networks, x, y, derived, epochs=EPOCHS, joint_epochs=JOINT_EPOCHS, **RECIPE
            ),
            "Copies that keep their label": fit(
                first_stage(networks, x, y), *both, epochs=JOINT_EPOCHS, **RECIPE
            ),
        }

    compare(lesson, task, methods, hidden, "a solution to too few examples")
