"""Checks and defaults for how networks learn, shared by `fit` and the Lightning modules."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mlpkit.engines import LOSSES, MOMENTS
from mlpkit.errors import InputError, check_choice, check_count
from mlpkit.networks import Network
from mlpkit.networks.population import logits_of

RATES = {"sgd": 0.1, "adam": 0.001}
SCHEDULES = ("constant", "cosine")
NEVER = 2**62


def settle_loss(network: nn.Module, outputs: int, loss: str | None) -> tuple[str, str]:
    """The output function and the loss. A user's module gives logits for cross-entropy, else plain outputs."""
    output = network.output if isinstance(network, Network) else None
    loss = loss or ("cross_entropy" if output == "softmax" else "sse")
    check_choice("loss", loss, LOSSES)
    if output is None:
        output = "linear" if loss == "sse" else "softmax" if outputs > 1 else "sigmoid"
    if loss == "cross_entropy" and output not in ("sigmoid", "softmax"):
        raise InputError(
            f"cross_entropy needs a sigmoid or softmax output, got {output}. Change one of the two."
        )
    return output, loss


def count_outputs(network: nn.Module, x: Tensor, name: str = "x") -> int:
    """How many outputs `network` gives for rows like those of `x`, or an error if it cannot take them."""
    if isinstance(network, Network):
        if x.shape[1:] != network.sizes[:1]:
            raise InputError(
                f"The network has {network.sizes[0]} inputs, so {name} must have shape "
                f"(rows, {network.sizes[0]}), got {tuple(x.shape)}."
            )
        return network.sizes[-1]
    like = next(network.parameters())
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            sample = x[[0, -1]].to(like.device, like.dtype if x.is_floating_point() else None)
            return logits_of(network.eval(), sample).shape[1]
    except (RuntimeError, IndexError) as error:
        raise InputError(
            f"{type(network).__name__} cannot take {name} of shape {tuple(x.shape)}: {error}"
        ) from None


def settle_batch(batch_size: int | str, counts: Tensor, network: nn.Module) -> int:
    """Rows in a batch, for members with `counts` rows."""
    longest = int(counts.max())
    if batch_size != "full":
        check_count("batch_size, unless 'full',", batch_size)
    rows = longest if batch_size == "full" else min(int(batch_size), longest)
    normalises = any(isinstance(part, nn.BatchNorm1d) for part in network.modules())
    if normalises and ((counts - 1) % rows == 0).any():
        raise InputError(
            f"Batch normalisation needs two rows, but batch_size={batch_size} leaves a batch of one. Choose another."
        )
    return rows


def each(
    name: str, value: Any, members: int, least: float, below: float = np.inf, unset: Any = None
) -> np.ndarray:
    """One value or a list of them, as (members,). It is whole if `least` is an int. `unset` stands for None."""
    whole = isinstance(least, int)
    given = value.tolist() if isinstance(value, Tensor | np.ndarray) else value
    values = list(given) if isinstance(given, list | tuple | range) else [given]
    if len(values) not in (1, members):
        raise InputError(
            f"{name} must be one value or one for each of the {members} networks, got {len(values)}."
        )
    kinds = (int, np.integer) if whole else (int, float, np.integer, np.floating)
    for item in values:
        if item is None and unset is not None:
            continue
        if isinstance(item, bool) or not isinstance(item, kinds) or not least <= item < min(below, NEVER):
            limit = f" and below {below:g}" if below < np.inf else ""
            kind = "a whole number" if whole else "a number"
            raise InputError(f"{name} must be {kind} of at least {least:g}{limit}, got {item!r}.")
    return np.full(
        members, [unset if item is None else item for item in values], np.int64 if whole else float
    )


@dataclass(frozen=True)
class Optimiser:
    """Each member's coefficients in the rules that `Span` states. Arrays are (members,)."""

    lr: np.ndarray
    momentum: np.ndarray
    penalty: np.ndarray
    decay: np.ndarray
    schedule: str

    @classmethod
    def settle(
        cls,
        members: int,
        optimizer: str,
        lr: Any,
        momentum: Any,
        weight_decay: Any,
        schedule: str,
        beta1: float = 0.9,
    ) -> "Optimiser":
        check_choice("optimizer", optimizer, MOMENTS)
        check_choice("schedule", schedule, SCHEDULES)
        rates = each("lr", lr, members, 0.0, unset=RATES[optimizer])
        momenta = each("momentum", momentum, members, 0.0, 1.0)
        decays = each("weight_decay", weight_decay, members, 0.0)
        if optimizer == "sgd":
            return cls(rates, momenta, decays, np.zeros(members), schedule)
        if ((momenta != 0) & (momenta != beta1)).any():
            raise InputError("momentum belongs to optimizer='sgd'. Adam takes betas instead.")
        return cls(rates, each("betas", beta1, members, 0.0, 1.0), np.zeros(members), decays, schedule)

    def rates(self, members: np.ndarray, epoch: np.ndarray, epochs: np.ndarray) -> np.ndarray:
        """The rate in each `epoch`: (members, span), counted from 0, of a run of `epochs`: (members, 1)."""
        factor = (
            (1 + np.cos(np.pi * epoch / epochs)) / 2 if self.schedule == "cosine" else np.ones(epoch.shape)
        )
        return self.lr[members, None] * factor


def as_networks(networks: nn.Module | Sequence[nn.Module]) -> list[nn.Module]:
    listed = (
        list(networks)
        if isinstance(networks, Iterable) and not isinstance(networks, nn.Module)
        else [networks]
    )
    if not listed or not all(isinstance(network, nn.Module) for network in listed):
        raise InputError("networks must be a network, such as MLP([2, 4, 1]), or a list of at least one.")
    return listed
