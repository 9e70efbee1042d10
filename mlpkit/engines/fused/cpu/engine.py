"""Hands a population's members to threads."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from mlpkit.engines.fused.cpu import sparse, team
from mlpkit.engines.fused.cpu.kernel import compiled
from mlpkit.engines.fused.cpu.layout import ADAM, SGD, Layout, Memory, alone, apart
from mlpkit.engines.span import Examples, Recipe, Rows, Span
from mlpkit.networks import MLP, Population
from mlpkit.networks.network import cut

NEAR_BYTES = 2**18  # More data than this is not in a core's own cache.
REST = 10  # Calls without teams, after one that found too few free cores.


class CpuEngine:
    """Each team, most often of one thread, takes whole members, so a member's bits depend on itself alone."""

    def __init__(self, population: Population, recipe: Recipe, examples: Examples) -> None:
        self.examples = [_array(t) for t in (examples.x, examples.targets, examples.weight, examples.labels)]
        x, targets, weight, labels = self.examples
        self.reach = _array(population.connected(examples.x.new_ones(population.size)))
        self.resting = 0
        self.kernel = compiled(x.dtype)
        index = sparse.index(x) if isinstance(population.template, MLP) and not recipe.augmented else None
        self.examples += index or ()
        self.training, self.scoring = (
            Layout(population, recipe, x.dtype, learning, sparse=bool(index)) for learning in (True, False)
        )
        for job in (self.training.job, self.scoring.job):
            job["cross_entropy"], job["cut"] = recipe.loss == "cross_entropy", cut(recipe.output)
            job["classifying"] = labels.min() >= 0
            job["weighted"] = recipe.augmented or weight.min() != weight.max()
            job["far"] = x.nbytes + targets.nbytes > NEAR_BYTES
        job = self.training.job
        job["optimizer"] = ADAM if recipe.optimizer == "adam" else SGD
        job["beta2"] = job["exact_beta2"] = recipe.beta2
        job["rest2"], job["epsilon"] = 1 - recipe.beta2, recipe.epsilon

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

    def _run(
        self, layout: Layout, weights: Tensor, rows: Rows, epochs: int, learning: tuple[Tensor, ...]
    ) -> Tensor:
        scores = weights.new_empty(len(weights), epochs, 2)
        shared = [_array(t) for t in (weights, rows.table, rows.counts, rows.chosen, scores, *learning)]
        counter, stop = alone(1, np.int64), alone(1, np.int64)

        threads = torch.get_num_threads()
        teams = max(1, min(threads, len(weights)))
        parts = 1 if self.resting else min(threads // teams, layout.most_parts)

        def work(own: Memory, part: int) -> float:
            """The CPU's seconds."""
            # Momentum decays through the denormals, which are slow. This setting is the thread's own.
            torch.set_flush_denormal(True)
            started, mine = (
                time.thread_time(),
                (own.job, apart(own.layers), own.reals, own.order, own.signals),
            )
            try:
                self.kernel(*mine, part, counter, stop, self.reach, *shared)
            finally:
                if not part:
                    own.signals[0] = team.OVER
            return time.thread_time() - started

        # Even one member gets a thread, so that this one is free to hear Ctrl-C.
        with ThreadPoolExecutor(teams * parts, "mlpkit") as pool:
            try:
                memories, started = (
                    [layout.allocate(self.examples, parts) for _ in range(teams)],
                    time.perf_counter(),
                )
                workers = [pool.submit(work, own, part) for own in memories for part in range(parts)]
                busy = sum(worker.result() for worker in workers) / len(workers)
            finally:
                stop[0] = 1
        # A team waits for whichever thread has lost its core, so on a crowded machine it is slower than one.
        crowded = parts > 1 and busy + 0.01 < 0.7 * (time.perf_counter() - started)
        self.resting = REST if crowded else max(self.resting - 1, 0)
        return scores


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()
