"""Networks of one shape, seen as rows of one matrix."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from mlpkit.errors import InputError
from mlpkit.networks.mlp import MLP
from mlpkit.networks.network import Network
from mlpkit.networks.rbf import RBF


class Population:
    """The shape that some networks share, and the way between them and a matrix of their weights.

    A member's `weights` are its trainable parameters, flattened and joined in the module's own order. Its
    `extras` are what else a module holds: buffers and frozen parameters.
    """

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        self.template = copy.deepcopy(networks[0])
        parameters = dict(self.template.named_parameters())
        self.shapes = {name: p.shape for name, p in parameters.items() if p.requires_grad}
        if not self.shapes:
            raise InputError(f"{type(self.template).__name__} has no parameters to train.")
        self.counts = [shape.numel() for shape in self.shapes.values()]
        self.size = sum(self.counts)
        self.dtype = parameters[next(iter(self.shapes))].dtype
        # A subclass may compute anything, so only these two are known to the hand-written engines.
        self.builtin = type(self.template) in (MLP, RBF) and len(self.shapes) == len(parameters)
        first = _signature(self.template)
        for index, network in enumerate(networks):
            if _signature(network) != first:
                raise InputError(
                    f"Networks trained together must differ only in their weights, but network {index} is "
                    f"not built like network 0. Call fit once for each kind."
                )

    def stack(self, networks: Sequence[nn.Module]) -> tuple[Tensor, dict[str, Tensor]]:
        """Copies of the networks' weights: (members, size), and extras: name -> (members, ...)."""
        held = [dict(network.named_parameters()) | dict(network.named_buffers()) for network in networks]
        with torch.no_grad():
            stacked = {name: torch.stack([tensors[name] for tensors in held]) for name in held[0]}
        weights = torch.cat([stacked.pop(name).reshape(len(held), -1) for name in self.shapes], dim=1)
        return weights, stacked

    def split(self, weights: Tensor) -> dict[str, Tensor]:
        """weights: (..., size) -> views by parameter name, each (..., *shape)."""
        parts = zip(self.shapes.items(), weights.split(self.counts, dim=-1), strict=True)
        return {name: part.view(weights.shape[:-1] + shape) for (name, shape), part in parts}

    def decays(self, name: str) -> bool:
        """Weight decay spares biases, widths and other vectors, and centres."""
        return len(self.shapes[name]) > 1 and name != "centres"

    def decayed(self) -> Tensor:
        """(size,): 1 where weight decay acts."""
        acts = [self.decays(name) for name in self.shapes]
        return torch.tensor(acts, dtype=self.dtype).repeat_interleave(torch.tensor(self.counts))

    def logits(self, tensors: dict[str, Tensor], x: Tensor, *more: Any) -> Tensor:
        """One member's logits, from its tensors by name. A user's own module gives them as its output."""
        named = {f"network.{name}": tensor for name, tensor in tensors.items()}
        return functional_call(_Logits(self.template), named, (x, *more))

    def network(self, like: nn.Module, weights: Tensor, extras: dict[str, Tensor]) -> nn.Module:
        """A copy of `like` that holds one member's tensors, in evaluation mode."""
        network = copy.deepcopy(like)
        held = dict(network.named_parameters()) | dict(network.named_buffers())
        with torch.no_grad():
            for name, tensor in (self.split(weights) | extras).items():
                held[name].copy_(tensor)
        return network.eval()


def logits_of(network: nn.Module, x: Tensor, *more: Any) -> Tensor:
    """x: (rows, inputs) -> (rows, outputs), before any output function."""
    logits = network.logits(x, *more) if isinstance(network, Network) else network(x)
    return logits.reshape(len(x), -1)


class _Logits(nn.Module):
    """`functional_call` reaches only `forward`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, *more: Any) -> Tensor:
        return logits_of(self.network, x, *more)


def _signature(network: nn.Module) -> object:
    if type(network) is MLP:
        return network.sizes, network.output, network.activation, network.dropouts
    if type(network) is RBF:
        return network.sizes, network.output
    layers = [
        (type(part), "" if isinstance(part, Network) else part.extra_repr()) for part in network.modules()
    ]
    return layers, [(name, p.shape, p.requires_grad) for name, p in network.named_parameters()]
