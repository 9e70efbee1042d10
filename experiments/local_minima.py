"""How often the smallest network for XOR gets stuck, and what helps."""

from typing import Annotated, Any

import numpy as np
import torch

from mlpkit import MLP, fit
from mlpkit.reproduce import Between, Lesson, above, at_least, at_most
from mlpkit.reproduce.charts import panels

X, Y = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0]
SEEDS, EPOCHS = 1000, 3000
SOLVED = 0.01  # A mean error this low puts all four outputs on the right side of 0.5.
TRIES = [1, 2, 3, 4, 5]


def run(
    lesson: Lesson,
    hidden: Annotated[int, Between(1, 64)] = 2,
    momentum: Annotated[float, Between(0, 0.99)] = 0.9,
) -> None:
    networks = [MLP([2, hidden, 1], seed=seed) for seed in range(SEEDS)]
    recipe: Any = {"optimizer": "sgd", "batch_size": "full", "lr": 4.0}
    plain = fit(networks, X, Y, epochs=EPOCHS, **recipe)
    heavy = fit(networks, X, Y, epochs=EPOCHS, momentum=momentum, **recipe)
    losses = {
        "No momentum": plain.history["train_loss"],
        f"Momentum {momentum:g}": heavy.history["train_loss"],
    }
    stuck = [loss[:, -1].numpy() > SOLVED for loss in losses.values()]
    lesson.say(
        f"A thousand 2-{hidden}-1 networks differ only in their random start. After {EPOCHS:,} epochs of batch "
        f"learning, {stuck[0].mean():.1%} still have an error above {SOLVED}. With momentum {momentum:g} at the "
        f"same rate, {stuck[1].mean():.1%} do, and {(stuck[0] & stuck[1]).mean():.1%} are stuck both ways. The "
        "other cure is to start again, and keep the network with the lowest error."
    )

    figure, (left, middle, right) = panels(f"How many 2-{hidden}-1 networks solve XOR", 3, "Epoch", "Error")
    epochs = np.unique(np.geomspace(10, EPOCHS, 80).round().astype(int))
    left.loglog(epochs, plain.history["train_loss"][:60, epochs - 1].T, "-", color="C0", lw=0.6, alpha=0.5)
    left.set_title("The first 60 seeds, no momentum")
    rows = []
    for (name, loss), own in zip(losses.items(), stuck, strict=True):
        middle.semilogx(epochs, 100 * (loss[:, epochs - 1] > SOLVED).double().mean(0), label=name)
        # Of several starts we keep the one with the lowest error, which is stuck only if all are.
        shares = [own[: SEEDS // tries * tries].reshape(-1, tries).all(1).mean() for tries in TRIES]
        right.plot(TRIES, 100 * np.array(shares), marker="o", label=name)
        rows.append([name, *(f"{share:.1%}" for share in shares)])
    middle.set(ylabel="Seeds not yet solved (%)", title="All seeds", ylim=(0, 102))
    right.set(xlabel="Starts, of which the best is kept", ylabel="Stuck (%)", title="Restarts", xticks=TRIES)
    middle.legend()
    right.legend()
    lesson.figure("stuck", figure, "A stuck network's error levels off far above zero.")
    lesson.table("The share still stuck, by the number of starts", ["Starts", *TRIES], rows)

    lesson.claim("Qiu 19", "Share of seeds that solve XOR", "often", 1 - stuck[0].mean(), above(0.5, ".1%"))
    fives = stuck[0].reshape(-1, 5).all(1).mean()
    claim = "Share stuck with the best of five starts, where one start may fail half the time"
    lesson.claim("Qiu 19", claim, "running again helps", fives, at_most(0.5**5, ".1%"))
    staying = 0
    if members := np.flatnonzero(stuck[0]).tolist():
        some = [networks[member] for member in members]
        longer = fit(some, X, Y, epochs=4 * EPOCHS, state=plain.state[members], **recipe)
        staying = int((longer.history["train_loss"][:, -1] > SOLVED).sum())
        lesson.say(
            f"Slow is not stuck, so we train the unsolved networks four times as long: {staying} of {len(members)} "
            "still fail. Strictly, such places are often flat valleys that lead off to infinite weights, and not pits."
        )
    claim = f"Share of all seeds still stuck after {4 * EPOCHS:,} epochs"
    lesson.claim("Qiu 19", claim, "the minimum may be only local", staying / SEEDS, at_least(0.01, ".1%"))
