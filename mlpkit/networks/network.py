"""What the MLP and the RBF network have in common."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mlpkit.errors import InputError, check_choice, check_count

OUTPUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "linear": lambda logits: logits,
    "softmax": lambda logits: logits.softmax(-1),
}
MAX_WEIGHTS = 10**9


class Network(nn.Module):
    """Layers of `sizes` units, from inputs to outputs, whose initial weights depend on `seed` alone."""

    def __init__(self, sizes: Sequence[int], output: str, seed: int) -> None:
        super().__init__()
        if not isinstance(sizes, Sequence) or len(sizes) < 2:
            raise InputError(f"sizes must list the inputs, any hidden layers and the outputs, got {sizes!r}.")
        for size in sizes:
            check_count("Each of sizes", size)
        check_choice("output", output, OUTPUTS)
        check_count("seed", seed, least=0)
        self.sizes = tuple(int(size) for size in sizes)
        self.output = output
        self.seed = int(seed)
        if output == "softmax" and self.sizes[-1] == 1:
            raise InputError("A softmax over one output is always 1. Use output='sigmoid' for two classes.")
        count = sum(math.prod(self.sizes[i : i + 2]) for i in range(len(sizes) - 1))
        if count > MAX_WEIGHTS:
            raise InputError(f"A network can have at most {MAX_WEIGHTS:,} weights, got {count:,}.")

    def arguments(self) -> dict[str, Any]:
        """Plain values such that `type(self)(**arguments)` builds this network, untrained."""
        return {"sizes": list(self.sizes), "output": self.output, "seed": self.seed}

    def logits(self, x: Tensor) -> Tensor:
        """The output units' net inputs. x: (..., inputs) -> (..., outputs)."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return OUTPUTS[self.output](self.logits(x))

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r:.80}" for name, value in self.arguments().items())


def uniform(generator: np.random.Generator, bound: float, *shape: int) -> nn.Parameter:
    """A parameter drawn evenly from ±bound."""
    draws = torch.from_numpy((2 * generator.random(shape, dtype=np.float32) - 1) * bound)
    return nn.Parameter(draws.to(torch.get_default_dtype()))


def cut(output: str) -> float:
    """The logit above which a single output unit answers "class 1"."""
    return 0.5 if output == "linear" else 0.0


def classify(logits: Tensor, output: str) -> Tensor:
    """logits: (..., outputs) -> class numbers (...). Two classes take one output; a tie goes to the first."""
    return (logits[..., 0] > cut(output)).long() if logits.shape[-1] == 1 else logits.argmax(-1)
