"""A model's networks, and how those of one shape answer together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.func import stack_module_state

from mlpkit.data.encoding import Encoding
from mlpkit.errors import InputError, check_choice
from mlpkit.networks.mlp import MLP
from mlpkit.networks.network import OUTPUTS, Network
from mlpkit.networks.population import logits_in_pieces

CACHED = 2**17  # Values of a layer that stay in a core's cache for the next.


@dataclass(frozen=True)
class Part:
    """One network and the encoding that feeds it. `weight` is its say in the model's mean.

    `output` names the function from the network's logits to its outputs. An MLP or RBF knows its own. For any
    other module it is "softmax" ("sigmoid" for two classes) after cross-entropy, and "linear" after sse.
    """

    encoding: Encoding
    network: nn.Module
    output: str = ""
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not self.output and isinstance(self.network, Network):
            object.__setattr__(self, "output", self.network.output)
        check_choice("A part's output", self.output, OUTPUTS)
        if not 0 < self.weight < math.inf:
            raise InputError(f"A part's weight must be above 0, got {self.weight}.")


class Stack:
    """Parts with one encoding and output: plain MLPs of one shape, or any other network alone."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.network, self.output = parts[0].network, parts[0].output
        self.weights = torch.tensor([part.weight for part in parts], dtype=torch.float64)
        self.layers: list[tuple[Tensor, Tensor]] = []
        if _shape(self.network):
            tensors, _ = stack_module_state([part.network for part in parts])
            self.layers = [
                (tensors[f"weights.{layer}"].detach(), tensors[f"biases.{layer}"].detach()[..., None])
                for layer in range(len(tensors) // 2)
            ]

    @classmethod
    def gather(cls, parts: Sequence[Part]) -> dict[Encoding, list[Self]]:
        alike: dict[Encoding, dict[object, list[Part]]] = {}
        for number, part in enumerate(parts):
            key = (part.output, _shape(part.network) or number)
            alike.setdefault(part.encoding, {}).setdefault(key, []).append(part)
        return {encoding: list(map(cls, groups.values())) for encoding, groups in alike.items()}

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        """x: (rows, inputs) -> (parts, rows, outputs), float64."""
        if not self.layers:
            dtype = next(self.network.parameters(), x).dtype
            return logits_in_pieces(self.network, x, dtype).double()[None]
        # With a row of memory for each unit, even a layer of three fills the processor's vectors.
        widest = max(biases.numel() for _, biases in self.layers)
        columns = x.to(self.layers[0][0].dtype).T.split(max(256, CACHED // widest), dim=1)
        return torch.cat(list(map(self._through, columns)), dim=2).double().mT

    def _through(self, x: Tensor) -> Tensor:
        """x: (inputs, rows) -> (parts, outputs, rows)."""
        assert isinstance(self.network, MLP)
        activate = getattr(torch, f"{self.network.activation}_")  # In place, a layer stays in the cache.
        x = x.expand(len(self.weights), -1, -1)
        for layer, (weights, biases) in enumerate(self.layers):
            x = torch.baddbmm(biases, weights, activate(x) if layer else x)
        return x


def _shape(network: nn.Module) -> object:
    """What networks that are stacked share, or None for one that cannot be."""
    if type(network) is not MLP or network.fields:
        return None
    return network.sizes, network.activation, network.weights[0].dtype
