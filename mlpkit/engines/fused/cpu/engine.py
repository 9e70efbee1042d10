"""Hands a population's members to threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from mlpkit.engines.fused.cpu.kernel import compiled
from mlpkit.engines.fused.cpu.layout import ADAM, SGD, SOON, WINDOW, Layout, apart
from mlpkit.engines.span import Examples, Recipe, Rows, Span
from mlpkit.networks import Population
from mlpkit.networks.network import cut

NEAR_BYTES = 2**18  # More data than this is not in a core's own cache.


class CpuEngine:
    """Each thread takes whole members, one after another, so a member's bits depend on nothing but itself."""

    def __init__(self, population: Population, recipe: Recipe, examples: Examples) -> None:
        self.examples = [_array(t) for t in (examples.x, examples.targets, examples.weight, examples.labels)]
        x, targets, _, labels = self.examples
        self.reach = _array(population.connected(examples.x.new_ones(population.size)))
        self.kernel = compiled(x.dtype)
        self.training = Layout(population, recipe, x.dtype, learning=True)
        self.scoring = Layout(population, recipe, x.dtype, learning=False)
        for job in (self.training.job, self.scoring.job):
            job["cross_entropy"], job["cut"] = recipe.loss == "cross_entropy", cut(recipe.output)
            job["classifying"] = labels.min() >= 0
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
        counter, stop = apart(np.zeros(1, np.int64)), apart(np.zeros(1, np.int64))

        def work() -> None:
            # Momentum decays through the denormals, which are slow. This setting is the thread's own.
            torch.set_flush_denormal(True)
            job, layers, _tables, memory = layout.allocate(self.examples)
            order = np.zeros(WINDOW + SOON + 16, np.int32)
            self.kernel(job, layers, memory, order, counter, stop, self.reach, *shared)

        # Even one member gets a thread, so that this one is free to hear Ctrl-C.
        threads = max(1, min(torch.get_num_threads(), len(weights)))
        with ThreadPoolExecutor(threads, "mlpkit") as pool:
            try:
                for worker in [pool.submit(work) for _ in range(threads)]:
                    worker.result()
            finally:
                stop[0] = 1
        return scores


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()
