"""Virtual examples: rows derived from the actual ones, and labelled by the network itself."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from mlpkit.training.labelling import fit_model_labelled
from mlpkit.training.options import as_networks
from mlpkit.training.result import Result


def fit_virtual(
    networks: nn.Module | Sequence[nn.Module],
    x: Any,
    y: Any,
    derived: Any,
    *,
    joint_epochs: int | Sequence[int] | None = None,
    **options: Any,
) -> Result:
    """Each network learns `x` and `y`, labels `derived`: (rows, inputs), and goes on to learn both together.

    `options` are `fit`'s, for both stages. The second lasts `joint_epochs`, by default `epochs`, and the
    result is its own.
    """
    networks = as_networks(networks)
    return fit_model_labelled(networks, range(len(networks)), x, y, derived, "derived", joint_epochs, options)
