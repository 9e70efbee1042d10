"""The multilayer perceptron."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mlpkit.errors import InputError, check_choice
from mlpkit.networks.fields import Fields, settle
from mlpkit.networks.network import Network, uniform

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
}


class MLP(Network):
    """Fully connected layers. `MLP([81, 120, 10])` has 120 hidden units; `MLP([81, 10])` has none.

    Layer i has `weights[i]`: (outputs, inputs) and `biases[i]`: (outputs,). Both start evenly within
    ±1/√inputs, as in `torch.nn.Linear`. In training mode, a share `input_dropout` of the inputs and
    `dropout` of the hidden units are zeroed, and the rest scaled up to keep the mean.

    `fields` gives each unit of the first layer a receptive field: the numbers of the inputs that it sees, as from
    `mlpkit.networks.fields.tiles`. Its other weights are 0 and stay so. `reach` is true where they may not be.
    """

    fields: Fields | None
    reach: Tensor | None

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str = "sigmoid",
        output: str = "sigmoid",
        *,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        fields: Iterable[Iterable[int]] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(sizes, output, seed)
        check_choice("activation", activation, ACTIVATIONS)
        for name, share in (("dropout", dropout), ("input_dropout", input_dropout)):
            if not isinstance(share, Real) or not 0 <= float(share) < 1:
                raise InputError(f"{name} must be at least 0 and below 1, got {share!r}.")
        self.activation = activation
        self.dropout = float(dropout)
        self.input_dropout = float(input_dropout)
        generator = np.random.default_rng(self.seed)
        layers = list(pairwise(self.sizes))
        self.weights = nn.ParameterList(uniform(generator, n**-0.5, m, n) for n, m in layers)
        self.biases = nn.ParameterList(uniform(generator, n**-0.5, m) for n, m in layers)
        self.fields, reach = (None, None) if fields is None else settle(fields, self.sizes[1], self.sizes[0])
        self.register_buffer("reach", reach, persistent=False)
        if reach is not None:  # A unit's bounds go by the inputs that it has.
            widening = (self.sizes[0] / reach.sum(1)).sqrt()
            self.weights[0].data.mul_(widening[:, None]).masked_fill_(~reach, 0)
            self.biases[0].data.mul_(widening)

    @property
    def dropouts(self) -> tuple[float, ...]:
        """The share of each layer's inputs that is dropped."""
        return (self.input_dropout,) + (self.dropout,) * (len(self.sizes) - 2)

    def arguments(self) -> dict[str, Any]:
        own = {"activation": self.activation, "dropout": self.dropout, "input_dropout": self.input_dropout}
        return super().arguments() | own | ({"fields": list(map(list, self.fields))} if self.fields else {})

    def logits(self, x: Tensor, masks: Sequence[Tensor | None] | None = None) -> Tensor:
        """`masks`, one for each layer's inputs, multiply them in place of random dropout."""
        for layer, share in enumerate(self.dropouts):
            if layer:
                x = ACTIVATIONS[self.activation](x)
            if masks is None:
                x = functional.dropout(x, share, self.training)
            elif (mask := masks[layer]) is not None:
                x = x * mask
            weights = self.weights[layer]
            if not layer and self.reach is not None:
                weights = weights.where(self.reach, 0)
            x = functional.linear(x, weights, self.biases[layer])
        return x
