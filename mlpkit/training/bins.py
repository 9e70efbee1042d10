"""Piecewise-linear encoding of numbers by their quantiles (Gorishniy, Rubachev and Babenko, 2022).

A bin from a to b is an input that rises from -½ to ½ between them: (relu(x - a) - relu(x - b)) / (b - a) - ½.
That is a layer of ReLU units, so a ReLU network trained on bins is also a plain one with one more layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mlpkit.networks import MLP

MEASURED = 20_000  # Rows from which quantiles are taken.
NARROWEST = 2e-3  # In deviations. The two units of a narrower bin would cancel to rounding noise.
FLOOR = -64.0  # Below any encoded input, so that a ReLU unit with this threshold passes it on.


@dataclass(frozen=True)
class Bins:
    """Edge i lies at `edges[i]` of input `sources[i]`. A bin runs from each edge in `lower` to the next."""

    sources: Tensor
    edges: Tensor
    lower: Tensor

    @classmethod
    def learn(cls, x: Tensor, rows: Tensor, inputs: Sequence[int], count: int) -> Self:
        """Up to `count` bins for each of `inputs`, from `rows` of x: (rows, inputs)."""
        sample = x[rows[:: 1 + len(rows) // MEASURED]].numpy()
        sources: list[int] = []
        edges: list[float] = []
        for source in inputs:
            own: list[float] = []
            for edge in np.quantile(sample[:, source], np.linspace(0, 1, count + 1), method="nearest"):
                if not own or edge - own[-1] >= NARROWEST:
                    own.append(float(edge))
            if len(own) > 2:
                sources += [source] * len(own)
                edges += own
        placed = torch.tensor(sources, dtype=torch.int64)
        return cls(placed, torch.tensor(edges), (placed[:-1] == placed[1:]).nonzero()[:, 0])

    def __len__(self) -> int:
        return len(self.lower)

    def expand(self, x: Tensor) -> Tensor:
        """(rows, inputs) -> (rows, inputs + bins)."""
        inputs, low, high = x.shape[1], self.edges[self.lower], self.edges[self.lower + 1]
        wide = x[:, torch.cat([torch.arange(inputs), self.sources[self.lower]])]
        wide[:, inputs:].sub_(low).div_(high - low).clamp_(0, 1).sub_(0.5)
        return wide

    @torch.no_grad()
    def absorb(self, network: MLP) -> MLP:
        """From a ReLU network that takes `expand(x)`, one that takes x and gives the same."""
        inputs = network.sizes[0] - len(self)
        sources = torch.cat([torch.arange(inputs), self.sources])
        arguments = network.arguments()
        arguments["sizes"] = [inputs, len(sources), *network.sizes[1:]]
        whole = MLP(**arguments)
        whole.weights[0].copy_(torch.eye(inputs)[sources])
        whole.biases[0].copy_(-torch.cat([torch.full((inputs,), FLOOR), self.edges]))

        direct, binned = network.weights[0].double().split([inputs, len(self)], dim=1)
        slopes = binned / self.edges.diff()[self.lower]
        hinges = slopes.new_zeros(len(slopes), len(self.edges))
        hinges[:, self.lower] += slopes
        hinges[:, self.lower + 1] -= slopes
        whole.weights[1].copy_(torch.cat([direct, hinges], dim=1))
        whole.biases[1].copy_(network.biases[0] + FLOOR * direct.sum(1) - binned.sum(1) / 2)
        for layer in range(1, len(network.weights)):
            whole.weights[layer + 1].copy_(network.weights[layer])
            whole.biases[layer + 1].copy_(network.biases[layer])
        return whole.eval()
