"""The losses in PyTorch. `Recipe` states them."""

from torch import Tensor
from torch.nn import functional

from mlpkit.networks.network import OUTPUTS


def row_losses(logits: Tensor, targets: Tensor, output: str, loss: str) -> Tensor:
    """logits and targets: (..., outputs) -> (...)."""
    if loss == "sse":
        return 0.5 * (OUTPUTS[output](logits) - targets).square().sum(-1)
    if output == "softmax":
        return -(targets * logits.log_softmax(-1)).sum(-1)
    return (functional.softplus(logits, threshold=40) - targets * logits).sum(-1)
