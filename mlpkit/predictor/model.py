"""From raw input to answer."""

import copy
import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mlpkit.data.decoding import Classes, Coded, Decoding, Values
from mlpkit.data.encoding import Encoding
from mlpkit.data.tables.encoding import TableEncoding
from mlpkit.errors import InputError
from mlpkit.networks.network import OUTPUTS, Network, classify
from mlpkit.predictor.parts import Part, Stack

HELD = 2**20  # Outputs of all parts that are in memory at once.


class Predictor:
    """The weighted mean of its parts. It holds its own copies of their networks, on the CPU.

    Every method takes one raw input or many, and gives one row for each.
    """

    def __init__(self, parts: Sequence[Part], decoding: Decoding) -> None:
        if not parts:
            raise InputError("A model needs at least one network.")
        for part in parts:
            wanted = (part.encoding.inputs, decoding.outputs)
            if (
                isinstance(part.network, Network)
                and (part.network.sizes[0], part.network.sizes[-1]) != wanted
            ):
                raise InputError(
                    f"The task has {wanted[0]} inputs and {wanted[1]} outputs, "
                    f"but the network's sizes are {list(part.network.sizes)}."
                )
        self.parts = tuple(
            Part(part.encoding, copy.deepcopy(part.network).cpu().eval(), part.output, float(part.weight))
            for part in parts
        )
        self.decoding = decoding

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The labels, in the order of `predict_proba`'s columns. None for regression."""
        return self.decoding.names if isinstance(self.decoding, Classes) else None

    def predict(self, raw: Any) -> np.ndarray:
        """Labels: (rows,); or values in the targets' units: (rows,) for one target, else (rows, targets).

        Coded labels are (rows, labels): for NETtalk, a phoneme and a stress for each letter.
        """
        if isinstance(self.decoding, Coded):
            return self.decoding.decode(self.outputs(raw))
        if isinstance(self.decoding, Values):
            values = self.decoding.decode(self.outputs(raw))
            return values[:, 0] if self.decoding.outputs == 1 else values
        if len(self.parts) > 1:
            return self.decoding.decode(self._mean(raw, probabilities).argmax(-1))
        # Saturated outputs tie where their logits still differ.
        return self.decoding.decode(classify(self._mean(raw, lambda logits, _: logits), self.parts[0].output))

    def outputs(self, raw: Any) -> Tensor:
        """The mean of the networks' output units, before decoding: (rows, outputs)."""
        return self._mean(raw, lambda logits, output: OUTPUTS[output](logits))

    def predict_proba(self, raw: Any) -> np.ndarray:
        """(rows, classes), each row summing to 1."""
        if self.classes is None:
            raise InputError("This model has no class probabilities. Use predict.")
        return self._mean(raw, probabilities).contiguous().numpy()

    def save(self, path: str | os.PathLike[str]) -> None:
        from mlpkit.predictor.file import save

        save(self, path)

    @cached_property
    def _stacks(self) -> list[tuple[Encoding, list[Stack]]]:
        return list(Stack.gather(self.parts).items())

    def _mean(self, raw: Any, finish: Callable[[Tensor, str], Tensor]) -> Tensor:
        tables = [encoding for encoding, _ in self._stacks if isinstance(encoding, TableEncoding)]
        if len(tables) == len(self._stacks) and all(own.columns == tables[0].columns for own in tables[1:]):
            # A table is read once for all parts, and is never in memory whole.
            return torch.cat([self._mean_at_once(batch, finish) for batch in tables[0].batches(raw)])
        return self._mean_at_once(raw, finish)

    def _mean_at_once(self, raw: Any, finish: Callable[[Tensor, str], Tensor]) -> Tensor:
        if isinstance(raw, Iterator):
            raw = list(raw)  # Each encoding reads it.
        terms, whole = [], sum(part.weight for part in self.parts)
        step = max(1, HELD // (len(self.parts) * self.decoding.outputs))
        for encoding, stacks in self._stacks:
            x = encoding.encode(raw)
            sums = [reduce(add, (self._sum(own, some, finish) for own in stacks)) for some in x.split(step)]
            terms.append(torch.cat(sums))
            if isinstance(self.decoding, Values) and hasattr(encoding, "offset"):
                weight = sum(float(stack.weights.sum()) for stack in stacks)
                terms.append(torch.from_numpy(weight * encoding.offset(x) / self.decoding.scale))
        return reduce(add, terms) / whole

    def _sum(self, stack: Stack, x: Tensor, finish: Callable[[Tensor, str], Tensor]) -> Tensor:
        outputs = self.decoding.outputs
        logits = stack.logits(x) if len(x) else stack.weights.new_empty(len(stack.weights), 0, outputs)
        if logits.shape[2] != outputs:
            raise InputError(f"The network must give {outputs} outputs, got {logits.shape[2]}.")
        if not math.isfinite(logits.sum()):
            raise InputError(
                "The network's answer is not finite. Check the input for values far out of range."
            )
        return (finish(logits, stack.output) * stack.weights[:, None, None]).sum(0)

    def __repr__(self) -> str:
        return f"<Predictor: {len(self.parts)} network(s), {len(self.decoding.names)} {self.decoding.kind}>"


def probabilities(logits: Tensor, output: str) -> Tensor:
    """logits: (..., outputs) -> (..., classes), summing to 1 and largest where `classify` says."""
    two = logits.shape[-1] == 1
    if output == "linear":
        values = torch.cat([1 - logits, logits], -1) if two else logits
        values = (values + (1 - values.sum(-1, keepdim=True)) / values.shape[-1]).clamp(min=0)
        return values / values.sum(-1, keepdim=True)
    if two:
        logits = torch.cat([-logits, logits], -1)
    if two or output != "softmax":
        # (1 + tanh z) / 2 is the sigmoid of 2z.
        logits = functional.logsigmoid(2 * logits if output == "tanh" else logits)
    # Along a short last dimension, PyTorch's softmax is many times slower.
    return logits.movedim(-1, 0).softmax(0).movedim(0, -1)
