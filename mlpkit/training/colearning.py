"""Co-learning: two networks label unlabelled rows for each other."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from mlpkit.errors import InputError
from mlpkit.training.labelling import fit_model_labelled
from mlpkit.training.options import as_networks
from mlpkit.training.result import Result


def co_learn(
    networks: Sequence[nn.Module],
    x: Any,
    y: Any,
    unlabelled: Any,
    *,
    joint_epochs: int | Sequence[int] | None = None,
    **options: Any,
) -> Result:
    """Both of a pair learn `x` and `y`. Each goes on with those and `unlabelled`, as the other labels it.

    Networks 0 and 1 are a pair, 2 and 3 the next, and so on. `options` are `fit`'s, for both stages. The
    second lasts `joint_epochs`, by default `epochs`, and the result is its own.
    """
    networks = as_networks(networks)
    if len(networks) % 2:
        raise InputError(
            f"Co-learning takes networks in pairs, got {len(networks)}. Add one with another seed."
        )
    partners = [member ^ 1 for member in range(len(networks))]
    return fit_model_labelled(networks, partners, x, y, unlabelled, "unlabelled", joint_epochs, options)
