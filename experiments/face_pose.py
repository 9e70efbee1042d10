"""Mitchell's 960-3-4 network tells which way a face is turned."""

from typing import Annotated, Any

import numpy as np
import torch

from mlpkit import MLP, Task, fit
from mlpkit.data.faces import faces
from mlpkit.reporting.drawing import page
from mlpkit.reporting.figures import confusion_matrix
from mlpkit.reproduce import Between, Lesson, at_least, exactly
from mlpkit.reproduce.measures import accuracy, answers, spread

CLASSIC: Any = {"optimizer": "sgd", "lr": 0.3, "momentum": 0.3, "batch_size": 1, "targets": (0.1, 0.9)}
SHADES: Any = {"cmap": "gray", "vmin": -1, "vmax": 1, "interpolation": "none"}


def trained(task: Task, hidden: int, seeds: int, epochs: int = 100) -> list[Any]:
    networks = [MLP([960, hidden, task.outputs], seed=seed) for seed in range(seeds)]
    return fit(networks, task.x, task.y, rows=task.train, epochs=epochs, **CLASSIC).networks


@torch.no_grad()
def weights(stages: dict[str, Any], poses: tuple[Any, ...]) -> Any:
    hidden = next(iter(stages.values())).sizes[1]
    figure = page("Every weight of the face network, seed 0", 4 + 2 * hidden, 5)
    for (*axes, last), (stage, network) in zip(figure.subplots(2, hidden + 1), stages.items(), strict=True):
        for unit, (panel, values) in enumerate(zip(axes, network.weights[0], strict=True), 1):
            panel.imshow(values.numpy().reshape(30, 32), **SHADES)
            panel.set(title=f"Unit {unit}, {stage}", xlabel="Column", ylabel="Row", xticks=[], yticks=[])
        image = last.imshow(
            np.c_[network.weights[1].numpy(), network.biases[1].numpy()], aspect="auto", **SHADES
        )
        last.set_xticks(range(hidden + 1), [*map(str, range(1, hidden + 1)), "bias"])
        last.set_yticks(range(4), poses)
        last.set(title=f"Outputs, {stage}", xlabel="From hidden unit", ylabel="Pose")
        last.spines[:].set_visible(True)
    figure.colorbar(image, ax=figure.axes, label="Weight", ticks=[-1, 0, 1], extend="both", aspect=30)
    return figure


def explain_expression(lesson: Lesson, networks: list[Any]) -> None:
    task = faces("expression")
    sitting = np.c_[faces("person").y, faces("pose").y, faces("sunglasses").y]
    twinned = (sitting[task.test][:, None] == sitting[task.train]).all(2).any(1)
    seen, twins, others = (
        accuracy(networks, task, rows).mean()
        for rows in (task.train, task.test[twinned], task.test[~twinned])
    )
    lesson.say(
        f"Guessing gets a quarter of the expressions right, and a network can do worse. Ours get {seen:.0%} of "
        "their training pictures right. But a person sat in each pose, with and without sunglasses, once for each "
        f"expression. So {twinned.sum()} test pictures have a near twin in training with another label. A "
        f"network that learns pictures by heart gives the twin's label, and ours score {twins:.0%} on those. On "
        f"the other {len(task.test) - twinned.sum()} they score {others:.0%}."
    )


def run(lesson: Lesson, hidden: Annotated[int, Between(1, 6)] = 3) -> None:
    task, people = faces(), faces("person")
    networks = trained(task, hidden, seeds=20)
    lesson.say(
        f"Mitchell's photographs have 960 pixels, each an input, and {hidden} hidden units feed four outputs, "
        f"one a pose. The slides give no recipe, so we use his textbook's: online learning on {len(task.train)} "
        "pictures, rate 0.3, momentum 0.3, targets 0.1 and 0.9. Each picture is first scaled by its own mean "
        "and spread. A hidden unit has a weight for every pixel, so its weights can be seen as a picture."
    )
    stages = {"epoch 1": trained(task, hidden, 1, epochs=1)[0], "epoch 100": networks[0]}
    caption = "Black is -1 or less, and white is 1 or more. Each picture is one hidden unit."
    lesson.figure("weights", weights(stages, task.decoding.names), caption)
    said = answers(networks[:1], task.x[task.test])[0]
    figure = confusion_matrix(task.y[task.test].numpy(), said, task.decoding.names)
    lesson.figure("confusion", figure, "Seed 0, on pictures that it has not seen.")

    rows, scores, learned = [], {}, {}
    for name, other, width in (
        ("Pose", task, hidden),
        ("Pose, of people never seen", faces(split="people"), hidden),
        ("Person", people, 20),
        ("Sunglasses", faces("sunglasses"), hidden),
        ("Expression", faces("expression"), 20),
    ):
        learned[name] = networks if other is task else trained(other, width, seeds=8)
        scores[name] = accuracy(learned[name], other, other.test)
        commonest = other.y[other.test].bincount().max() / len(other.test)
        rows.append([name, width, len(learned[name]), spread(scores[name]), f"{commonest:.1%}"])
    header = ["Question", "Hidden units", "Seeds", "Test accuracy", "Commonest answer"]
    lesson.table("The same recipe on other questions: mean and deviation over seeds", header, rows)
    lesson.say(
        "The course's test pictures show the same 20 people as its training pictures. Row two has strangers."
    )
    explain_expression(lesson, learned["Expression"])

    counts = [len(task.x), people.outputs, np.bincount(people.y).max(), task.inputs]
    claim = "Pictures, people, most pictures of a person, and pixels"
    lesson.claim("Examples 10", claim, "624, 20, 32, 960", counts, exactly([624, 20, 32, 960]), always=True)
    lesson.claim(
        "Examples 12",
        "Pose: mean test accuracy of 20 seeds",
        "90%",
        scores["Pose"].mean(),
        at_least(0.9, ".1%"),
    )
    claim, mean = "Person: mean test accuracy of 8 seeds", scores["Person"].mean()
    lesson.claim("Examples 9", claim, "faces can be recognised", mean, at_least(0.8, ".1%"), always=True)
    reason = "The lecture lists expression as a label, but trains no network on it."
    measured = f"{scores['Expression'].mean():.1%}"
    lesson.uncheckable(
        "Examples 10", "Expression: mean test accuracy of 8 seeds", "not given", reason, measured
    )
