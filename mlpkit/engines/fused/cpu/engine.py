"""Hands a population's members to threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from mlpkit.engines.fused.cpu.kernel import compiled
from mlpkit.engines.fused.cpu.layout import ADAM, AHEAD, SGD, WINDOW, Layout, job_type
from mlpkit.engines.span import Examples, Recipe, Rows, Span
from mlpkit.networks import Population
from mlpkit.networks.network import cut

NEAR_BYTES = 2**18  # More data than this is not in a core's own cache.


class CpuEngine:
    """Each thread takes whole members, one after another, so a member's bits depend on nothing but itself."""

    def __init__(self, population: Population, recipe: Recipe, examples: Examples) -> None:
        self.examples = {name: _array(tensor) for name, tensor in vars(examples).items()}
        self.real = self.examples["x"].dtype
        self.recipe = recipe
        self.training = Layout(population, self.real, recipe.output, recipe.batch_size)
        self.scoring = Layout(population, self.real, recipe.output, None)
        self.kernel = compiled(self.real)

        self.job = job = np.zeros(1, job_type(self.real))
        for name, array in self.examples.items():
            job[name] = array.ctypes.data
        job["depth"], job["cut"] = len(self.training.layers) - 1, cut(recipe.output)
        job["cross_entropy"] = recipe.loss == "cross_entropy"
        job["classifying"] = self.examples["labels"].min() >= 0
        job["far"] = self.examples["x"].nbytes + self.examples["targets"].nbytes > NEAR_BYTES
        job["beta2"] = job["exact_beta2"] = recipe.beta2
        job["rest2"], job["epsilon"] = 1 - recipe.beta2, recipe.epsilon

    def train(self, span: Span) -> Tensor:
        job = self.job.copy()
        job["learning"], job["batch_size"], job["shuffle"] = True, self.recipe.batch_size, self.recipe.shuffle
        job["optimizer"] = ADAM if self.recipe.optimizer == "adam" else SGD
        history = span.weights.new_empty(0, 0, 0) if span.history is None else span.history
        written = [span.weights, span.moments, span.steps, history]
        weights, moments, steps, history = whole = [tensor.contiguous() for tensor in written]
        settings = torch.stack([span.momentum, span.penalty, span.decay], dim=1).double()
        learning = moments, steps, span.keys, span.rates.double(), settings, history
        scores = self._run(job, self.training, weights, span.rows, span.keys.shape[1], learning)
        for tensor, copy in zip(written, whole, strict=True):
            if copy is not tensor:
                tensor.copy_(copy)
        return scores

    def score(self, weights: Tensor, rows: Rows, extras: dict[str, Tensor]) -> Tensor:
        job = self.job.copy()
        job["batch_size"] = self.scoring.tile
        nothing, table = weights.new_empty(0, 0, 0), torch.empty(0, 0, dtype=torch.float64)
        learning = nothing, torch.empty(0, dtype=torch.int64), table.int(), table, table, nothing
        return self._run(job, self.scoring, weights, rows, 1, learning)[:, 0]

    def _run(
        self,
        job: np.ndarray,
        layout: Layout,
        weights: Tensor,
        rows: Rows,
        epochs: int,
        learning: tuple[Tensor, ...],
    ) -> Tensor:
        job["plane"], job["tile"] = layout.plane, layout.tile
        scores = weights.new_empty(len(weights), epochs, 2)
        shared = [_array(t) for t in (weights, rows.table, rows.counts, rows.chosen, scores, *learning)]
        counter, stop = _alone(np.zeros(1, np.int64)), _alone(np.zeros(1, np.int64))

        def work() -> None:
            torch.set_flush_denormal(
                True
            )  # For this thread only. Momentum decays through the slow denormals.
            memory, layers = layout.allocate()
            order = np.zeros(WINDOW + AHEAD + 16, np.int32)
            self.kernel(_alone(job), layers, memory, order, counter, stop, *shared)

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


def _alone(item: np.ndarray) -> np.ndarray:
    """A copy of a one-item array that shares no cache line with what another thread writes."""
    return item.repeat(33)[16:17]
