"""Hands a population's members to threads."""

import time
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mlpkit.engines.estimates import WORTH_A_CORE, team_gain
from mlpkit.engines.fused.cpu import sparse, team
from mlpkit.engines.fused.cpu.kernel import compiled
from mlpkit.engines.fused.cpu.layout import Layout, Memory, alone, apart, join
from mlpkit.engines.fused.cpu.records import ADAM, SGD
from mlpkit.engines.fused.cpu.values import VECTOR_BYTES
from mlpkit.engines.span import Examples, Recipe, Rows, Span
from mlpkit.networks import MLP, Population
from mlpkit.networks.network import cut

NEAR_BYTES, CACHED_BYTES = 2**18, 2**24  # More data than this is not in a core's own cache, or in any.
MOST_ALIGNED = 2**26  # Bytes of x worth copying so that no vector straddles two cache lines.
FEWEST_PAIRED = 5e7  # Weights × rows shown. A shorter call is over before two threads have found their cores.
# Threads that share a member give up once they have been this many seconds behind that share of their cores.
GRACE, LEAST_BUSY = 0.02, 0.75
REST = 10  # Calls with one thread a member, after that.


class Worker(NamedTuple):
    memory: Memory
    part: int  # In its team.
    counter: np.ndarray  # The next member to take.
    end: int  # The member after its last.


class CpuEngine:
    """A member goes to one thread, or if cores are to spare to a pair or a team. All give the same bits."""

    def __init__(self, population: Population, recipe: Recipe, examples: Examples) -> None:
        self.population, self.recipe = population, recipe
        self.examples = [_array(t) for t in (examples.x, examples.targets, examples.weight, examples.labels)]
        x, targets, weight, labels = self.examples
        self.reach = _array(population.connected(examples.x.new_ones(population.size)))
        self.resting = 0
        self.kernel = compiled(x.dtype)
        index = sparse.index(x) if isinstance(population.template, MLP) and not recipe.augmented else None
        self.examples += index or ()
        self.sparse = bool(index)
        self.settings = {
            "cross_entropy": recipe.loss == "cross_entropy",
            "cut": cut(recipe.output),
            "classifying": labels.min() >= 0,
            "weighted": recipe.augmented or weight.min() != weight.max(),
            "far": x.nbytes + targets.nbytes > NEAR_BYTES,
            "remote": x.nbytes + targets.nbytes > CACHED_BYTES
            and recipe.shuffle
            and recipe.batch_size < len(x),
            "beta2": recipe.beta2,
            "exact_beta2": recipe.beta2,
            "rest2": 1 - recipe.beta2,
            "epsilon": recipe.epsilon,
        }
        straddling = x.ctypes.data % VECTOR_BYTES and not x[0].nbytes % VECTOR_BYTES
        if straddling and x.nbytes <= MOST_ALIGNED and not recipe.augmented and self.training.reads_vectors:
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
        for name, setting in self.settings.items():
            layout.job[name] = setting
        layout.job["optimizer"] = ADAM if learning and self.recipe.optimizer == "adam" else SGD
        return layout

    def _run(
        self, layout: Layout, weights: Tensor, rows: Rows, epochs: int, learning: tuple[Tensor, ...]
    ) -> Tensor:
        scores = weights.new_empty(len(weights), epochs, 2)
        shared = [_array(t) for t in (weights, rows.table, rows.counts, rows.chosen, scores, *learning)]
        members, stop = len(weights), alone(1, np.int64)
        each = 1 if self.resting else torch.get_num_threads() // max(members, 1)
        self.resting = max(self.resting - 1, 0)
        parts = min(each, layout.most_parts)
        long = epochs * int(rows.counts.max()) * self.population.size >= FEWEST_PAIRED
        paired = (
            each > 1 and long and layout.pair_gain >= max(WORTH_A_CORE, team_gain(each, layout.most_parts))
        )
        if paired or parts > 1:
            changed = [shared[0], *shared[5:7]] if layout is self.training else []
            before = [array.copy() for array in changed]
            workers = self._pairs(members, stop) if paired else self._teams(layout, members, stop, parts)
            if self._work(workers, shared, stop, watched=True):
                return scores
            self.resting, stop[0] = REST, 0
            for array, copy in zip(changed, before, strict=True):
                array[:] = copy
        self._work(self._teams(layout, members, stop, 1), shared, stop, watched=False)
        return scores

    def _teams(self, layout: Layout, members: int, stop: np.ndarray, parts: int) -> list[Worker]:
        counter, teams = alone(1, np.int64), max(1, min(torch.get_num_threads(), members))
        memories = [layout.allocate(self.examples, stop, parts) for _ in range(teams)]
        return [Worker(memory, part, counter, members) for memory in memories for part in range(parts)]

    def _pairs(self, members: int, stop: np.ndarray) -> list[Worker]:
        workers = []
        for member in range(members):
            memories = [side.allocate(self.examples, stop) for side in self.sides]
            join(*memories)
            workers += [Worker(memory, 0, np.array([member], np.int64), member + 1) for memory in memories]
        return workers

    def _work(self, workers: list[Worker], shared: list[np.ndarray], stop: np.ndarray, watched: bool) -> bool:
        """Whether they finished. Threads that wait for each other are `watched`, as they need a core each."""

        def work(own: Memory, part: int, counter: np.ndarray, end: int) -> None:
            # Momentum decays through the denormals, which are slow. This setting is the thread's own.
            torch.set_flush_denormal(True)
            mine = own.job, apart(own.layers), own.reals, own.order
            try:
                self.kernel(*mine, part, counter, self.reach, shared[0][:end], *shared[1:])
            finally:
                if not part and own.job["parts"] > 1:
                    own.posts[0] = team.OVER

        # Even one member gets a thread, so that this one is free to hear Ctrl-C.
        with ThreadPoolExecutor(len(workers), "mlpkit") as pool:
            try:
                started, spent = time.perf_counter(), time.process_time()
                futures = [pool.submit(work, *worker) for worker in workers]
                while watched and not wait(futures, GRACE).done:
                    busy = (time.process_time() - spent) / len(workers)
                    if busy + GRACE < LEAST_BUSY * (time.perf_counter() - started):
                        return False
                for future in as_completed(futures):
                    future.result()
                return True
            finally:
                stop[0] = 1


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()
