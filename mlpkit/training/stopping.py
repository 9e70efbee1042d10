"""When each member of a span would have stopped, had it been checked after every epoch, and its state then."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from mlpkit.engines import Span
from mlpkit.engines.memory import places, send
from mlpkit.training.state import DIVERGED, GOING, PATIENCE, THRESHOLD, State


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


def record(state: State, members: np.ndarray, span: Span, scores: np.ndarray, verdict: Verdict) -> None:
    """Take into `state` what happened in a span up to each member's stop. scores: (members, epochs, 2 or 4)."""
    there = partial(send, device=state.weights.device)
    before = state.epoch.numpy()[members]
    improved = (verdict.best_loss < state.best_loss.numpy()[members]).nonzero()[0]
    if span.history is not None and len(improved):
        among, index = there(improved), there(members[improved])
        state.best_weights[index] = span.history[among, there((verdict.best_epoch - before - 1)[improved])]
        for name, tensor in span.extras.items():
            state.best_extras[name][index] = tensor[among]

    if len(stopped := (verdict.stop != GOING).nonzero()[0]):
        # What the engine did after a stop depends on the span, so none of it is kept.
        among = there(stopped)
        if span.history is not None:
            span.weights[among] = span.history[among, there(verdict.last[stopped])]
        span.weights.index_fill_(0, there((verdict.stop == DIVERGED).nonzero()[0]), torch.nan)
        span.moments.index_fill_(0, among, 0)
        span.steps[stopped] = 0

    own = places(members, state.weights.device)
    state.weights[own], state.moments[own] = span.weights, span.moments  # Free if the span has views.
    for name, tensor in span.extras.items():
        state.extras[name][own] = tensor
    epochs = np.arange(scores.shape[1])
    counted = np.where((epochs <= verdict.last[:, None])[..., None], scores, np.nan)
    state.curves.numpy()[members[:, None], before[:, None] + epochs, : scores.shape[2]] = counted
    state.steps.numpy()[members] = span.steps.numpy()
    state.epoch.numpy()[members] += verdict.last + 1
    state.stop.numpy()[members] = verdict.stop
    state.best_loss.numpy()[members] = verdict.best_loss
    state.best_epoch.numpy()[members] = verdict.best_epoch
