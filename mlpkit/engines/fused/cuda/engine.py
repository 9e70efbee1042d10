"""Packing members into tiles, and launching the Triton kernels."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mlpkit.engines.fused.cuda import kernel
from mlpkit.engines.fused.cuda.cuts import Cut
from mlpkit.engines.fused.cuda.layout import Blocked, lay_out
from mlpkit.engines.memory import free_bytes, send
from mlpkit.engines.span import Examples, Recipe, Rows, Span
from mlpkit.networks import Population

WORKING_SHARE = 0.125  # Of the card's free memory.
MAX_WORKING_BYTES = 2**33


class CudaEngine:
    def __init__(self, population: Population, recipe: Recipe, examples: Examples, cut: Cut) -> None:
        self.recipe = recipe
        self.cut = cut
        self.device = examples.x.device
        self.send = partial(send, device=self.device)
        layout, index = lay_out(population, recipe, cut)
        self.training = [kernel.constant(replace(layout, penalty=penalty)) for penalty in (False, True)]
        self.scoring = kernel.constant(layout.for_scoring())
        self.cells = len(index)
        self.scratch_row = 2 * layout.deltas if isinstance(layout, Blocked) else 4
        places = index.argsort()[-population.size :]
        self.index, self.padding, self.places = map(self.send, (index.clamp(min=0), index < 0, places))
        x = examples.x.clone() if examples.x.storage_offset() % 4 else examples.x
        self.data = (x, examples.targets, examples.weight, examples.labels, x.mean(0))
        self.reach = self._pack(self.send(population.connected(torch.ones(population.size, dtype=x.dtype))))
        self.working_bytes = MAX_WORKING_BYTES
        if self.device.type == "cuda":
            self.working_bytes = min(MAX_WORKING_BYTES, int(free_bytes(self.device) * WORKING_SHARE))

    def train(self, span: Span) -> Tensor:
        members, epochs = span.keys.shape
        table, batch_size = span.rows.table, self.recipe.batch_size
        kept = 1 if span.history is None else epochs
        spare = self.scratch_row * -(-batch_size // self.cut.rows) * self.cut.rows if self.cut.rows > 1 else 4
        scores = span.weights.new_empty(members, epochs, 2)
        each = [
            self._lists(span.rows),
            span.steps,
            span.keys,
            span.rates.to(scores.dtype),
            self._coefficients(span),
        ]
        each = [self.send(tensor) for tensor in each]
        plan = (
            self.reach,
            epochs,
            batch_size,
            int(self.recipe.shuffle),
            self.training[bool(span.penalty.any())],
        )
        for part in self._parts(span.weights, table.shape[1] + (kept + 6) * self.cells + spare):
            packed = self._pack(torch.cat([span.weights[part, None], span.moments[part]], dim=1))
            history = packed.new_empty(len(packed), kept, self.cells)
            orders = table.new_empty(len(packed), table.shape[1])
            own = (tensor[part] for tensor in each)
            self._run(kernel.train, packed, scores[part], spare, table, *own, history, kept, orders, *plan)
            span.weights[part] = history[:, -1].index_select(-1, self.places)
            span.moments[part] = packed[:, 1:].index_select(-1, self.places)
            if span.history is not None:
                torch.gather(history, 2, self.places.expand(len(packed), kept, -1), out=span.history[part])
        counts = span.rows.counts[span.rows.chosen].long()
        span.steps.add_(epochs * -(-counts // batch_size))
        return scores

    def score(self, weights: Tensor, rows: Rows, extras: dict[str, Tensor]) -> Tensor:
        scores, lists = weights.new_empty(len(weights), 2), self.send(self._lists(rows))
        spare = self.scratch_row * self.cut.rows
        for part in self._parts(weights, self.cells + spare):
            packed = self._pack(weights[part])
            self._run(kernel.score, packed, scores[part], spare, rows.table, lists[part], self.scoring)
        return scores

    def _pack(self, values: Tensor) -> Tensor:
        """(..., size) -> (..., cells)."""
        return values.gather(-1, self.index.expand(*values.shape[:-1], -1)).masked_fill_(self.padding, 0)

    def _parts(self, weights: Tensor, numbers: int) -> Iterator[slice]:
        """As many members at a time as there is memory for, when each takes `numbers`."""
        most = max(1, self.working_bytes // (numbers * weights.element_size()))
        return (slice(first, first + most) for first in range(0, len(weights), most))

    def _run(
        self, function: Any, packed: Tensor, scores: Tensor, spare: int, table: Tensor, *rest: Any
    ) -> None:
        scratch = packed.new_empty(len(packed), spare)
        self._launch(
            function, packed, scratch, scores, self.cells, spare, *self.data, table, table.shape[1], *rest
        )

    def _launch(self, function: Any, packed: Tensor, *arguments: Any) -> None:
        """A program a member. Triton launches on the current device."""
        with torch.cuda.device(self.device) if packed.is_cuda else contextlib.nullcontext():
            function[(len(packed),)](packed, *arguments, **kernel.options(self.cut))

    def _lists(self, rows: Rows) -> Tensor:
        bits = torch.tensor([count.bit_length() - 1 for count in rows.counts.tolist()], dtype=torch.int32)
        return torch.stack([rows.chosen, rows.counts[rows.chosen], bits[rows.chosen]], dim=1)

    def _coefficients(self, span: Span) -> Tensor:
        """(members, 9), as `parts` reads them, worked out in float64."""
        beta1, beta2 = span.momentum, torch.full_like(span.momentum, self.recipe.beta2)
        columns = [beta1, span.penalty, span.decay, beta2, 1 - beta1, 1 - beta2, beta1.log(), beta2.log()]
        return torch.stack([*columns, torch.full_like(beta1, self.recipe.epsilon)], dim=1).to(
            span.weights.dtype
        )
