"""Packing members into tiles, and launching the Triton kernels."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mlpkit.engines.fused.cuda import kernel
from mlpkit.engines.fused.cuda.layout import Cut, lay_out, tile_index
from mlpkit.engines.memory import free_bytes
from mlpkit.engines.span import Examples, Recipe, Rows, Span
from mlpkit.networks import Population

SCRATCH_SHARE = 0.125  # Of the card's free memory.
MAX_SCRATCH_BYTES = 2**33


class CudaEngine:
    def __init__(self, population: Population, recipe: Recipe, examples: Examples, cut: Cut) -> None:
        self.recipe = recipe
        self.warps = cut.warps
        self.device = examples.x.device
        layout = lay_out(population, recipe, cut)
        self.training = [kernel.constant(replace(layout, penalty=penalty)) for penalty in (False, True)]
        self.scoring = kernel.constant(
            replace(layout, drop_below=(0,) * layout.layers, adam=False, accumulates=False)
        )
        index = tile_index(population, layout)
        self.cells = len(index)
        places = index.argsort()[-population.size :]
        self.index, self.padding, self.places = map(self._send, (index.clamp(min=0), index < 0, places))
        x = examples.x.clone() if examples.x.storage_offset() % 4 else examples.x
        self.data = (self.cells, x, examples.targets, examples.weight, examples.labels, x.mean(0))
        self.scratch_bytes = MAX_SCRATCH_BYTES
        if self.device.type == "cuda":
            self.scratch_bytes = min(MAX_SCRATCH_BYTES, int(free_bytes(self.device) * SCRATCH_SHARE))

    def train(self, span: Span) -> Tensor:
        members, epochs = span.keys.shape
        table, longest = span.rows.table, span.rows.table.shape[1]
        kept = 1 if span.history is None else epochs
        scores = span.weights.new_empty(members, epochs, 2)
        each = [
            self._lists(span.rows),
            span.steps,
            span.keys,
            span.rates.to(scores.dtype),
            self._coefficients(span),
        ]
        each = [self._send(tensor) for tensor in each]
        layout = self.training[bool(span.penalty.any())]
        options = (longest, epochs, self.recipe.batch_size, int(self.recipe.shuffle), kept, layout)
        for part in self._parts(span.weights, longest + (kept + 6) * self.cells):
            packed = self._pack(torch.cat([span.weights[part, None], span.moments[part]], dim=1))
            history, orders = (
                packed.new_empty(len(packed), kept, self.cells),
                table.new_empty(len(packed), longest),
            )
            plan = (table, orders, *(tensor[part] for tensor in each))
            self._launch(kernel.train, packed, history, scores[part], *self.data, *plan, *options)
            span.weights[part] = history[:, -1].index_select(-1, self.places)
            span.moments[part] = packed[:, 1:].index_select(-1, self.places)
            if span.history is not None:
                torch.gather(history, 2, self.places.expand(len(packed), kept, -1), out=span.history[part])
        counts = span.rows.counts[span.rows.chosen].long()
        span.steps.add_(epochs * -(-counts // self.recipe.batch_size))
        return scores

    def score(self, weights: Tensor, rows: Rows, extras: dict[str, Tensor]) -> Tensor:
        scores, lists = weights.new_empty(len(weights), 2), self._send(self._lists(rows))
        for part in self._parts(weights, self.cells):
            plan = (rows.table, lists[part], rows.table.shape[1], self.scoring)
            self._launch(kernel.score, self._pack(weights[part]), scores[part], *self.data, *plan)
        return scores

    def _send(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=True)

    def _pack(self, values: Tensor) -> Tensor:
        """(..., size) -> (..., cells)."""
        return values.gather(-1, self.index.expand(*values.shape[:-1], -1)).masked_fill_(self.padding, 0)

    def _parts(self, weights: Tensor, numbers: int) -> Iterator[slice]:
        """As many members at a time as there is scratch for, when each takes `numbers`."""
        most = max(1, self.scratch_bytes // (numbers * weights.element_size()))
        return (slice(first, first + most) for first in range(0, len(weights), most))

    def _launch(self, function: Any, packed: Tensor, *arguments: Any) -> None:
        """A program a member. Triton launches on the current device."""
        with torch.cuda.device(self.device) if packed.is_cuda else contextlib.nullcontext():
            function[(len(packed),)](packed, *arguments, **kernel.options(self.warps))

    def _lists(self, rows: Rows) -> Tensor:
        bits = torch.tensor([count.bit_length() - 1 for count in rows.counts.tolist()], dtype=torch.int32)
        return torch.stack([rows.chosen, rows.counts[rows.chosen], bits[rows.chosen]], dim=1)

    def _coefficients(self, span: Span) -> Tensor:
        """(members, kernel.COEFFICIENTS), worked out in float64."""
        beta1, beta2 = span.momentum, torch.full_like(span.momentum, self.recipe.beta2)
        columns = [beta1, span.penalty, span.decay, beta2, 1 - beta1, 1 - beta2, beta1.log(), beta2.log()]
        return torch.stack([*columns, torch.full_like(beta1, self.recipe.epsilon)], dim=1).to(
            span.weights.dtype
        )
