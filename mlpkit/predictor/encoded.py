"""A model's answers for inputs that are encoded already, as a task's are."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mlpkit.networks.network import OUTPUTS
from mlpkit.networks.population import logits_in_pieces
from mlpkit.predictor.model import probabilities
from mlpkit.predictor.parts import Part


def blended(parts: Sequence[Part], x: Tensor, classification: bool) -> Tensor:
    """The weighted mean of probabilities: (rows, classes), or of encoded values: (rows, outputs). In float64."""
    total = torch.zeros((), dtype=torch.float64)
    for part in parts:
        dtype = next(part.network.parameters(), x).dtype
        logits = logits_in_pieces(part.network, x, dtype).double()
        answers = probabilities(logits, part.output) if classification else OUTPUTS[part.output](logits)
        total = total + part.weight * answers
    return total / sum(part.weight for part in parts)
