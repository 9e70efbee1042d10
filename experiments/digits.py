"""Qiu's exercise 1: an 81-120-10 network reads digits, the reader's own too."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np

from mlpkit import MLP, Part, Predictor, fit
from mlpkit.data import handwriting
from mlpkit.data.digits import digits
from mlpkit.reporting.figures import confusion_matrix
from mlpkit.reproduce import Between, Lesson, at_least, exactly, near
from mlpkit.reproduce.charts import band, panels
from mlpkit.reproduce.measures import accuracy, answers, outputs, spread

SEEDS, EPOCHS = 10, 60
ONLINE: Any = {"optimizer": "sgd", "batch_size": 1, "lr": 0.5, "momentum": 0.3, "schedule": "cosine"}
PEN = ("CANVAS", "CANVAS_INK", "THINNEST", "FAINT", "EDGE", "MOST_STRETCH")


def run(lesson: Lesson, hidden: Annotated[int, Between(1, 1000)] = 120) -> None:
    task = digits()
    networks = [MLP([81, hidden, 10], input_dropout=0.05, seed=seed) for seed in range(SEEDS)]
    count = sum(parameter.numel() for parameter in networks[0].parameters())
    lesson.say("The digits are Alpaydin and Kaynak's, from scikit-learn, redrawn as the exercise's 9×9 bits.")
    lesson.say(
        f"How many weights? Each of {hidden} hidden units has 81 and a bias, and each of 10 outputs has {hidden} "
        f"and a bias: {hidden} × 82 + 10 × {hidden + 1} = {count:,}."
    )
    lesson.claim("Qiu 41", "Weights, with the biases", "120 × 82 + 10 × 121", count, exactly(11_050))
    lesson.say(
        "Which targets? A digit's own output should be high and the other nine low. 1 and 0 would do, but a "
        "sigmoid reaches them only with infinite weights, so we ask for 0.9 and 0.1."
    )
    targets = 0.1 + 0.8 * np.eye(10)
    lesson.table(
        "The target vectors", ["Digit", *range(10)], [[digit, *row] for digit, row in enumerate(targets)]
    )

    rows: Any = {"rows": task.train, "validation_rows": task.validation}
    result = fit(networks, task.x, task.y, targets=(0.1, 0.9), epochs=EPOCHS, **rows, **ONLINE)
    scores = accuracy(result.networks, task, task.test)
    chosen: Any = result.networks[int(result.history["val_loss"][:, -1].argmin())]
    lesson.say(
        f"How is it trained? From small random weights, the five steps of backpropagation are applied to each of "
        f"{len(task.train):,} digits in turn, for {EPOCHS} epochs. We add momentum 0.3, let the rate fade "
        "from 0.5, and blank one pixel in twenty at random. And how does it recognise? One pass forward, and "
        "the largest output names the digit. On "
        f"{len(task.test)} new digits, {SEEDS} seeds get {spread(scores)} right."
    )
    figure, (left, right) = panels("Learning the digits", 2, "Epoch", "Accuracy (%)")
    for name, curve in (("Training", "train_accuracy"), ("Validation", "val_accuracy")):
        band(left, np.arange(1, EPOCHS + 1), 100 * result.history[curve], name)
    x, y = task.x[task.test], task.y[task.test].numpy()
    samples = np.pad(
        [x[y == digit][:6].view(6, 9, 9) for digit in range(10)], [(0, 0), (0, 0), (1, 1), (1, 1)]
    )
    right.imshow(samples.transpose(1, 2, 0, 3).reshape(66, 110), cmap="gray_r", interpolation="none")
    right.set(xlabel="Digit", ylabel="Test examples, as 9×9 bits", yticks=[])
    right.set_xticks(5 + 11 * np.arange(10), map(str, range(10)))
    lesson.figure("training", figure, "Left: the mean and the middle 80% of the seeds. Right: what they see.")
    figure = confusion_matrix(y, answers([chosen], x)[0], task.decoding.names)
    lesson.figure(
        "confusion", figure, "The seed with the lowest validation error, which also reads the pad below."
    )
    lesson.claim(
        "Qiu 41",
        "Mean test accuracy of 10 seeds",
        "it recognises digits",
        scores.mean(),
        at_least(0.9, ".1%"),
    )
    answered, own = outputs(result.networks, task.x[task.train]), np.eye(10, dtype=bool)[task.y[task.train]]
    claim = "Mean output on training digits: the digit's own unit, and the others"
    means = [answered[:, own].mean(), answered[:, ~own].mean()]
    lesson.claim("Qiu 41", claim, "one output for each digit", means, near([0.9, 0.1], 0.15, ".2f"))

    Predictor([Part(task.encoding, chosen)], task.decoding).save(lesson.folder / "digits.safetensors")
    layers = [
        {"weights": np.round(weight.tolist(), 6).tolist(), "biases": np.round(bias.tolist(), 6).tolist()}
        for weight, bias in zip(chosen.weights, chosen.biases, strict=True)
    ]
    pen = {name: getattr(handwriting, name) for name in PEN}
    lesson.include(Path(__file__).with_name("digits_pad.html"), layers=layers, pen=pen)
