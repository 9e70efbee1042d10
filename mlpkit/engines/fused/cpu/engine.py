"""Plans a population's work, and chooses how the cores share it."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mlpkit.engines.estimates import WORTH_A_CORE, team_gain
from mlpkit.engines.fused.cpu import sparse
from mlpkit.engines.fused.cpu.kernel import compiled
from mlpkit.engines.fused.cpu.layout import CACHED_BYTES, NEAR_BYTES, Layout, apart
from mlpkit.engines.fused.cpu.threads import OWN_CLOCKS, Threads, Work
from mlpkit.engines.fused.cpu.values import VECTOR_BYTES
from mlpkit.engines.span import Examples, Recipe, Rows, Span
from mlpkit.networks import MLP, Population

MOST_ALIGNED = 2**26  # Bytes of x worth copying so that no vector straddles two cache lines.
SHORTEST_SHARED = 0.02  # Seconds. Threads take some ms to find cores, which PyTorch's are slow to give up.
SHORTEST_RACED = 0.3  # Seconds. In less, a pair is not timed against one thread.
LONGEST_REST = 16  # Calls.


class CpuEngine:
    """A member goes to one thread, or if cores are to spare to a pair or a team. All give the same bits."""

    def __init__(self, population: Population, recipe: Recipe, examples: Examples) -> None:
        self.population, self.recipe = population, recipe
        self.examples = [_array(t) for t in (examples.x, examples.targets, examples.weight, examples.labels)]
        x, targets, weight, labels = self.examples
        self.reach = examples.x.new_empty(0)
        if population.reach is not None:
            self.reach = population.connected(examples.x.new_ones(population.size))
        self.resting, self.next_rest = 0, 1  # Calls with one thread a member, after too few cores were free.
        self.pace = 0.0  # One thread's time over its estimate, once that is known.
        self.kernel = compiled(x.dtype)
        index = sparse.index(x) if isinstance(population.template, MLP) and not recipe.augmented else None
        self.examples += index or ()
        self.sparse = bool(index)
        size, scattered = x.nbytes + targets.nbytes, recipe.shuffle and recipe.batch_size < len(x)
        self.data_facts = {
            "classifying": labels.min() >= 0,
            "weighted": recipe.augmented or weight.min() != weight.max(),
            "far": size > NEAR_BYTES,
            "remote": size > CACHED_BYTES and scattered,
        }
        straddling = x.ctypes.data % VECTOR_BYTES and not x[0].nbytes % VECTOR_BYTES
        copiable = x.nbytes <= MOST_ALIGNED and not recipe.augmented
        if straddling and copiable and self.training.reads_x_in_vectors:
            self.examples[0] = apart(x)

    @cached_property
    def training(self) -> Layout:
        return self._plan(learning=True)

    @cached_property
    def scoring(self) -> Layout:
        return self._plan(learning=False)

    @cached_property
    def sides(self) -> list[Layout]:
        return [self._plan(learning=True, side=side) for side in range(2)]

    def train(self, span: Span) -> Tensor:
        history = span.weights.new_empty(0, 0, 0) if span.history is None else span.history
        written = [span.weights, span.moments, span.steps, history]
        weights, moments, steps, history = whole = [tensor.contiguous() for tensor in written]
        settings = torch.stack([span.momentum, span.penalty, span.decay], dim=1).double()
        learning = moments, steps, span.keys, span.rates.double(), settings, history
        scores = self._run(self.training, weights, span.rows, span.keys.shape[1], learning)
        for tensor, copy in zip(written, whole, strict=True):
            if copy is not tensor:
                tensor.copy_(copy)
        return scores

    def score(self, weights: Tensor, rows: Rows, extras: dict[str, Tensor]) -> Tensor:
        nothing, table = weights.new_empty(0, 0, 0), torch.empty(0, 0, dtype=torch.float64)
        learning = nothing, torch.empty(0, dtype=torch.int64), table.int(), table, table, nothing
        return self._run(self.scoring, weights, rows, 1, learning)[:, 0]

    def _plan(self, learning: bool, side: int | None = None) -> Layout:
        layout = Layout(self.population, self.recipe, self.examples[0].dtype, learning, self.sparse, side)
        for name, fact in self.data_facts.items():
            layout.job[name] = fact
        return layout

    def _run(
        self, layout: Layout, weights: Tensor, rows: Rows, epochs: int, learning: tuple[Tensor, ...]
    ) -> Tensor:
        scores = weights.new_empty(len(weights), epochs, 2)
        work = Work(
            *map(_array, (weights, rows.table, rows.counts, rows.chosen, scores, *learning, self.reach))
        )
        cores, seconds = torch.get_num_threads(), epochs * work.counts.max() * layout.row_seconds
        each = cores // max(len(weights), 1) if seconds >= SHORTEST_SHARED else 1
        if each < 2 or not self._shared(layout, work, each, seconds):
            self._apart(layout, work).run()
        return scores

    def _apart(self, layout: Layout, work: Work, brief: bool = False) -> Threads:
        threads = Threads(self.kernel, self.examples, work, brief)
        threads.add_teams(layout, max(1, min(torch.get_num_threads(), len(work.weights))), 1)
        return threads

    def _shared(self, layout: Layout, work: Work, cores: int, seconds: float) -> bool:
        """Try to do the work with up to that many cores on each member. If this says no, nothing has changed."""
        paired = OWN_CLOCKS and layout.pair_gain >= max(WORTH_A_CORE, team_gain(cores, layout.most_parts))
        if not paired and layout.most_parts < 2:
            return False
        if self.resting:
            self.resting -= 1
            return False
        changing = [work.weights, work.moments, work.steps] if layout.job["learning"] else []
        before = [array.copy() for array in changing]

        def undo() -> None:
            for array, copy in zip(changing, before, strict=True):
                array[:] = copy

        threads, rival = Threads(self.kernel, self.examples, work), math.inf
        if paired and seconds >= SHORTEST_RACED:
            if not self.pace:
                self.pace = self._apart(layout, work, brief=True).sample() / seconds
                undo()
            rival = self.pace * seconds
        if paired:
            threads.add_pairs(self.sides)
        else:
            threads.add_teams(layout, len(work.weights), min(cores, layout.most_parts))
        if threads.run(rival):
            self.next_rest = 1
            return True
        self.resting, self.next_rest = self.next_rest, min(2 * self.next_rest, LONGEST_REST)
        undo()
        return False


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()
