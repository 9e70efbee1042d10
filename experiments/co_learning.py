"""Two networks with few labels, each of which labels many more digits for the other."""

from typing import Annotated

from torch import Tensor

from mlpkit import MLP, Result, co_learn, fit_virtual
from mlpkit.data.digits import digits
from mlpkit.experiments.few_labels import EPOCHS, RECIPE, compare
from mlpkit.reproduce import Between, Lesson

ROWS = 1200  # Labelled and unlabelled together.
JOINT_EPOCHS = 10


def run(lesson: Lesson, hidden: Annotated[int, Between(1, 512)] = 120) -> None:
    task = digits()
    lesson.say(
        f"Of {ROWS:,} digits, only a few keep their labels. Two networks learn those, from different initial "
        "weights. Each labels all the rest, and then learns the labelled digits together with the other's "
        "model-labelled ones. Plain training gets as many updates on the labelled digits alone. To see what the "
        "partner adds, each network also learns from its own answers."
    )

    def methods(pair: list[MLP], labelled: Tensor, others: Tensor) -> dict[str, Result]:
        data = task.x[labelled], task.y[labelled], task.x[others[: ROWS - len(labelled)]]
        return {
            name: method(pair, *data, epochs=EPOCHS, joint_epochs=JOINT_EPOCHS, **RECIPE)
            for name, method in (("Co-learning", co_learn), ("Each on its own answers", fit_virtual))
        }

    compare(lesson, task, methods, hidden, "unlabelled examples can teach")
