"""When each member of a span would have stopped, had it been checked after every epoch."""

from dataclasses import dataclass

import numpy as np

from mlpkit.training.state import DIVERGED, GOING, PATIENCE, THRESHOLD


@dataclass(frozen=True)
class Verdict:
    """Arrays are (members,)."""

    last: np.ndarray  # The last epoch that counts, as an index into the span.
    stop: np.ndarray
    best_loss: np.ndarray
    best_epoch: np.ndarray


def judge(
    epoch: np.ndarray,
    train_loss: np.ndarray,
    val_loss: np.ndarray | None,
    best_loss: np.ndarray,
    best_epoch: np.ndarray,
    patience: np.ndarray,
    threshold: np.ndarray,
) -> Verdict:
    """`epoch`, counted from 1, and the losses are (members, span). The rest are (members,), from before it."""
    stop = np.where(train_loss <= threshold[:, None], THRESHOLD, GOING)
    finite = np.isfinite(train_loss)
    if val_loss is None:
        lowest = np.broadcast_to(best_loss[:, None], epoch.shape)
        lowest_at = np.where(finite, epoch, epoch - 1)
    else:
        finite &= np.isfinite(val_loss)
        lowest = np.minimum.accumulate(
            np.column_stack([best_loss, np.where(finite, val_loss, np.inf)]), axis=1
        )
        improved = lowest[:, 1:] < lowest[:, :-1]
        lowest_at = np.maximum.accumulate(np.where(improved, epoch, best_epoch[:, None]), axis=1)
        lowest = lowest[:, 1:]
        stop[(stop == GOING) & (epoch - lowest_at >= patience[:, None])] = PATIENCE
    stop[~finite] = DIVERGED
    last = np.where((stop != GOING).any(1), (stop != GOING).argmax(1), epoch.shape[1] - 1)
    at = np.arange(len(last)), last
    return Verdict(last, stop[at], lowest[at], lowest_at[at])
