"""The checks that need only the learning curves. `idle` is the loss of ignoring the inputs."""

import numpy as np

from mlpkit.diagnosis.case import Curves
from mlpkit.diagnosis.findings import Changes, Check, rounded

FEWEST_EPOCHS, FEWEST_RISES = 8, 3
SWING = 0.015  # Of the idle loss.
WORSE_THAN_IDLE = 1.25
OVERFIT = 0.15  # Of the idle loss, and of the lowest validation loss.
LOST_ACCURACY = 0.03


def swing(losses: np.ndarray, dropout_rows: int = 0) -> float:
    """The median rise of the loss in the later half of training, if it rises in a quarter of those epochs.

    Dropout makes a mean over `dropout_rows` rows waver by itself, and that much is taken off.
    """
    late = losses[len(losses) // 2 :]
    steps = np.diff(late)
    if (steps > 0).sum() < max(FEWEST_RISES, len(steps) / 4):
        return 0.0
    chance = np.median(late) / np.sqrt(dropout_rows) if dropout_rows else 0
    return max(0.0, float(np.median(steps[steps > 0]) - chance))


def lower_rates(curves: Curves, *divisors: float) -> list[Changes]:
    return [{"optim.lr": rounded(curves.option("lr") / divisor)} for divisor in divisors]


def oscillation(curves: Curves, idle: float, rows: int) -> Check:
    losses = curves["train_loss"]
    if len(losses) < FEWEST_EPOCHS:
        return Check("oscillation", "skipped", f"It takes {FEWEST_EPOCHS} epochs to tell.")
    size = swing(losses, curves.dropout * rows)
    steps = np.diff(losses[len(losses) // 2 :])
    rises = f"The training loss rose in {(steps > 0).sum():,} of the last {len(steps):,} epochs"
    if size < SWING * idle:
        return Check("oscillation", "passed", rises + (", by little." if (steps > 0).any() else "."))
    typical = np.median(steps[steps > 0])
    options = lower_rates(curves, 10, 3, 30, 100)
    if curves.option("schedule") == "constant":
        options.append({"optim.schedule": "cosine"})
    evidence = f"{rises}, typically by {typical:.3g}. Ignoring the inputs gives a loss of {idle:.3g}."
    return Check("oscillation", "found", evidence, "Take smaller steps.", options)


def runaway(curves: Curves, idle: float) -> Check:
    """What shows of too high a rate without trying a lower one."""
    losses, rate = curves["train_loss"], curves.option("lr")
    late = losses[len(losses) // 2 :]
    if not len(losses) and not curves.diverged:
        return Check("rate", "skipped", "No epoch was trained.")
    if curves.diverged:
        evidence = f"At a rate of {rate:g}, the loss stopped being finite in epoch {len(losses) + 1:,}."
    elif len(late) > 1 and np.median(late) > WORSE_THAN_IDLE * idle and (np.diff(late) > 0).any():
        evidence = (
            f"At a rate of {rate:g}, the training loss stays near {np.median(late):.3g}, which is worse than the "
            f"{idle:.3g} of ignoring the inputs."
        )
    else:
        return Check("rate", "passed", f"At a rate of {rate:g}, the loss does not run away.")
    # Whatever the rate was, few networks bear more than these.
    usual = 0.01 if curves.option("optimizer") == "adam" or curves.option("momentum") > 0.5 else 0.1
    first = {"optim.lr": min(usual, rounded(rate / 10))}
    return Check(
        "rate", "found", evidence, "Lower the rate.", [first, {"optim.lr": rounded(first["optim.lr"] / 10)}]
    )


def overfitting(curves: Curves, idle: float, held_rows: int) -> Check:
    train, held, accuracy = curves["train_loss"], curves["val_loss"], curves["val_accuracy"]
    if len(held) < FEWEST_EPOCHS or curves.diverged:
        return Check(
            "overfitting", "skipped", f"It takes {FEWEST_EPOCHS} epochs with validation rows to tell."
        )
    if curves.option("patience") is not None:
        return Check("overfitting", "passed", "The run kept the epoch with the lowest validation loss.")
    best, tail = int(held.argmin()), slice(-max(3, len(held) // 10), None)
    near = slice(max(0, best - 1), best + 2)  # One lucky epoch is no evidence.
    low, late = np.median(held[near]), min(np.median(held[tail]), held[-1])
    evidence = f"The validation loss was lowest, {held[best]:.3g}, in epoch {best + 1:,}, and ended at {held[-1]:.3g}"
    fitted = np.median(train[tail]) < min(idle, 0.8 * np.median(train[near]))
    worse = fitted and late - low > OVERFIT * max(idle, low)
    if worse and len(accuracy):
        # Cross-entropy also rises when a network only grows surer of the same answers.
        before, after = np.median(accuracy[near]), np.median(accuracy[tail])
        worse = before - after >= max(LOST_ACCURACY, 2.5 / max(held_rows, 1)) or late > 1.5 * idle
        evidence += f", with accuracy going from {before:.1%} to {after:.1%}"
    if not worse:
        return Check("overfitting", "passed", f"{evidence}.")
    records = np.flatnonzero(held == np.minimum.accumulate(held))
    patience = max(10, 2 * int(np.diff(records, prepend=-1).max()))
    evidence += f". Meanwhile the training loss fell from {train[best]:.3g} to {train[-1]:.3g}."
    return Check("overfitting", "found", evidence, "Stop at the best epoch.", [{"train.patience": patience}])
