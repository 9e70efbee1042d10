"""An estimator's network on an engine. A whole `Training` costs more to set up than a batch does to learn."""

import time
from typing import TYPE_CHECKING

import numpy as np
import torch

from mlpkit.engines import MOMENTS, Examples, Job, Recipe, Rows, Span, chance, choose
from mlpkit.errors import InputError
from mlpkit.estimators.sample import Sample
from mlpkit.training.pacing import Pacing

if TYPE_CHECKING:
    from mlpkit.estimators.base import NetworkEstimator

# NumPy finishes one update of so few weights, and weights × rows, before the fused engine has started.
FEW_WEIGHTS, LITTLE_WORK = 10_000, 2e6


class Learner:
    """`batches` has the rows in each batch of an epoch. `moments` and `steps` are the optimiser's state."""

    def __init__(
        self, model: "NetworkEstimator", train: Sample, batches: np.ndarray, seed: int, epochs: int
    ) -> None:
        momentum = model.momentum if model.solver == "sgd" else model.beta_1
        if momentum >= 1:
            raise InputError(f"momentum must be below 1, got {momentum}.")
        self.population = population = model._population(train.x.dtype)
        rows, batch = len(train), int(batches[0])
        quick = epochs == len(batches) == 1 and population.size <= min(FEW_WEIGHTS, LITTLE_WORK / rows)
        engine = "reference" if quick and model.device in ("auto", "cpu") else "auto"
        double = train.x.dtype == np.float64
        job = Job(population.sizes, 1, rows, epochs, batch, model.solver, engine, double=double)
        choice = choose(job, model.device)

        def placed(array: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(array).to(choice.device)

        mean_weight = train.weight.mean()
        weight, labels = (train.weight / mean_weight).astype(train.x.dtype), np.full(rows, -1, np.int32)
        examples = Examples(*map(placed, (train.x, train.targets, weight, labels)))
        shuffle = bool(model.shuffle) and len(batches) > 1
        recipe = Recipe(model._output, model._loss, model.solver, batch, shuffle, model.beta_2, model.epsilon)
        self.engine = choice.build(population, recipe, examples)
        lists = torch.from_numpy(np.array([[rows], [0]], np.int32))
        self.rows = Rows(placed(np.arange(rows, dtype=np.int32)[None]), *lists)
        penalty = model.alpha * np.mean(1 / batches) / mean_weight
        self.coefficients = torch.from_numpy(np.array([[momentum], [penalty], [0.0]]))
        self.weights = placed(model._flat(population, train.x.dtype)[None])
        self.moments = self.weights.new_zeros(1, MOMENTS[model.solver], population.size)
        self.steps = torch.zeros(1, dtype=torch.int64)
        self.seed, self.epoch, self.epochs = seed, 0, epochs
        self.pacing = Pacing(self.weights, job, choice.engine, keeps_history=True)

    def advance(self, most: int, rate: float) -> tuple[np.ndarray, np.ndarray]:
        """Train for at most `most` epochs: the weights after each: (epochs, size), and its loss."""
        length = min(most, self.epochs - self.epoch, self.pacing.epochs(1))
        keys = [chance.epoch_key(self.seed, self.epoch + epoch) for epoch in range(length)]
        history, started = self.pacing.history(1, length), time.perf_counter()
        assert history is not None
        plan = (
            torch.from_numpy(np.array([keys], np.int32)),
            torch.from_numpy(np.full((1, length), float(rate))),
        )
        momentum, penalty, decay = self.coefficients
        span = Span(
            self.weights, self.moments, self.steps, self.rows, *plan, momentum, penalty, decay, history
        )
        losses = self.engine.train(span).numpy(force=True)[0, :, 0]
        self.pacing.took(time.perf_counter() - started, 1, length)
        self.epoch += length
        return history.numpy(force=True)[0], losses
