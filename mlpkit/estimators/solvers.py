"""scikit-learn's solvers and stopping rule, over mlpkit's engines."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from mlpkit.engines.choice import find_device
from mlpkit.engines.losses import row_losses
from mlpkit.errors import InputError
from mlpkit.estimators.learner import Learner
from mlpkit.estimators.sample import Sample
from mlpkit.networks import Population

if TYPE_CHECKING:
    from mlpkit.estimators.base import NetworkEstimator

AUTO_BATCH = 200
SPARE_WORK = 3e7  # Weights × rows that may be trained past a stop: about what a few spans cost to start.
DIVERGED_MESSAGE = (
    "Solver produced non-finite parameter weights. Scale the data, with StandardScaler, or lower "
    "learning_rate_init."
)


@dataclass
class Descent:
    """Adam or SGD, and what carries over from one call of `fit` or `partial_fit` to the next."""

    seed: int = 0
    solver: str = ""
    rate: float = 0.0
    moments: np.ndarray | None = None
    steps: int = 0
    stalled: int = 0  # epochs in a row without enough progress
    best: np.ndarray | None = None  # the weights with the best validation score

    @torch.inference_mode(False)
    def run(self, model: "NetworkEstimator", train: Sample, validation: Sample | None, partial: bool) -> None:
        if not self.solver or (validation is None) != (self.best is None):
            self._reset(model, validation is not None)
        if not partial or self.solver != model.solver:
            self.solver, self.rate, self.moments, self.steps = model.solver, model.learning_rate_init, None, 0
        batches = _batches(model.batch_size, len(train))
        epochs = 1 if partial else int(model.max_iter)
        learner = Learner(model, train, batches, self.seed + model.t_, epochs)
        population, rate = learner.population, self.rate
        if self.moments is not None:
            learner.moments.copy_(torch.from_numpy(np.require(self.moments, requirements="W")))
            learner.steps.fill_(self.steps)
        # An epoch's penalty is a mean over its batches, read off a line between the epoch's two ends.
        penalty = float(0.5 * model.alpha * len(batches) / train.weight.sum()) * population.decayed().numpy()
        along = (len(batches) - 1) / (2 * len(batches))
        model.n_iter_, weights, stopped = 0, learner.weights[0].numpy(force=True).copy(), False
        try:
            while not stopped and learner.epoch < epochs:
                history, losses = learner.advance(self._span(model, len(train) * population.size), rate)
                ends = np.vstack([weights, history])
                with np.errstate(all="ignore"):  # Weights that have diverged give a loss that is not finite.
                    sizes = np.square(ends) @ penalty
                losses = losses * model._loss_scale + (1 - along) * sizes[:-1] + along * sizes[1:]
                for weights, loss in zip(ends[1:], losses.tolist(), strict=True):
                    if not math.isfinite(loss):
                        raise InputError(DIVERGED_MESSAGE)
                    model.t_ += len(train)
                    self._record(model, loss, validation, population, weights)
                    if stopped := self._stops(model):
                        break
                if rate != self.rate:
                    # scikit-learn's momentum holds past steps at their own rates, where ours holds past gradients.
                    learner.moments *= rate / self.rate
                    rate = self.rate
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=5)
        # A span may have run past the stop, so its moments are not those of the weights kept.
        self.moments, self.steps = learner.moments.numpy(force=True), int(learner.steps)
        if stopped and not partial:
            self.moments, self.steps = None, 0
        _adopt(model, population, weights if self.best is None else self.best)
        if learner.epoch == epochs and not (stopped or partial):
            warnings.warn(
                f"Stochastic Optimizer: Maximum iterations ({model.max_iter}) reached and the optimization "
                "hasn't converged yet.",
                ConvergenceWarning,
                stacklevel=5,
            )

    def _reset(self, model: "NetworkEstimator", validating: bool) -> None:
        if not self.solver:
            model.loss_curve_ = []
        self.stalled, self.best = 0, None
        model.best_loss_ = None if validating else np.inf
        model.validation_scores_ = [] if validating else None
        model.best_validation_score_ = -np.inf if validating else None

    def _span(self, model: "NetworkEstimator", work: int) -> int:
        """How many epochs to train before looking at them."""
        schedule = _schedule(model)
        if schedule == "invscaling":
            return 1
        certain = int(min(max(1, model.n_iter_no_change + 1 - self.stalled), model.max_iter))
        return certain if schedule == "adaptive" else max(certain, int(SPARE_WORK / work))

    def _record(
        self,
        model: "NetworkEstimator",
        loss: float,
        validation: Sample | None,
        population: Population,
        weights: np.ndarray,
    ) -> None:
        model.n_iter_ += 1
        model.loss_ = loss
        model.loss_curve_.append(loss)
        if model.verbose:
            print(f"Iteration {model.n_iter_}, loss = {loss:.8f}")
        if validation is None:
            gain, model.best_loss_ = model.best_loss_ - loss, min(model.best_loss_, loss)
        else:
            _adopt(model, population, weights)
            score = model._validation_score(validation)
            model.validation_scores_.append(score)
            if model.verbose:
                print(f"Validation score: {score:f}")
            if (gain := score - model.best_validation_score_) > 0:
                model.best_validation_score_, self.best = score, weights.copy()
        self.stalled = 0 if gain >= model.tol else self.stalled + 1

    def _stops(self, model: "NetworkEstimator") -> bool:
        """Whether to stop after this epoch. It also sets the next one's rate."""
        schedule = _schedule(model)
        if schedule == "invscaling":
            self.rate = model.learning_rate_init / (model.t_ + 1) ** model.power_t
        if self.stalled <= model.n_iter_no_change:
            return False
        goes_on = schedule == "adaptive" and self.rate > 1e-6
        if goes_on:
            self.rate, self.stalled = self.rate / 5, 0
        if model.verbose:
            watched = "Training loss" if self.best is None else "Validation score"
            print(
                f"{watched} did not improve more than tol={model.tol:f} for {model.n_iter_no_change} "
                "consecutive epochs.",
                f"Setting learning rate to {self.rate:f}" if goes_on else "Stopping.",
            )
        return not goes_on


def minimise(model: "NetworkEstimator", train: Sample) -> None:
    """L-BFGS on all rows at once, with gradients from PyTorch."""
    device = find_device("cpu" if model.device == "auto" else model.device)
    network = model._network(train.x.dtype).to(device)
    population, parameters = model._population(train.x.dtype), list(network.parameters())
    total = train.weight.sum()
    x, targets, share = (
        torch.from_numpy(a).to(parameters[0]) for a in (train.x, train.targets, train.weight / total)
    )
    penalty = model.alpha / total * population.decayed().double().numpy()

    @torch.enable_grad()
    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        torch.nn.utils.vector_to_parameters(torch.tensor(weights).to(x), parameters)
        loss = row_losses(network.logits(x), targets, model._output, model._loss) @ share
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters)])
        return loss.item() + 0.5 * (penalty * weights**2).sum(), gradient.cpu().numpy() + penalty * weights

    start = model._flat(population, float)
    options = {"maxfun": model.max_fun, "maxiter": model.max_iter, "gtol": model.tol}
    # SciPy's threads and PyTorch's would otherwise spin against each other between the many short calls.
    with threadpool_limits(1, "blas" if len(train) * population.size > SPARE_WORK else None):
        found = minimize(objective, start, method="L-BFGS-B", jac=True, options=options)
    if not np.isfinite(found.fun):
        raise InputError(DIVERGED_MESSAGE)
    _adopt(model, population, found.x)
    size = 0.5 * (penalty * found.x**2).sum()
    model.n_iter_, model.loss_ = min(found.nit, model.max_iter), (found.fun - size) * model._loss_scale + size
    if found.status:
        warnings.warn(f"lbfgs failed to converge: {found.message}", ConvergenceWarning, stacklevel=4)


def _adopt(model: "NetworkEstimator", population: Population, weights: np.ndarray) -> None:
    model._adopt({name: part.numpy() for name, part in population.split(torch.from_numpy(weights)).items()})


def _schedule(model: "NetworkEstimator") -> str:
    return model.learning_rate if model.solver == "sgd" else "constant"


def _batches(batch_size: int | str, rows: int) -> np.ndarray:
    """The rows in each batch of an epoch."""
    size = AUTO_BATCH if isinstance(batch_size, str) else batch_size
    if batch_size != "auto" and size > rows:
        warnings.warn("Got `batch_size` larger than sample size. It is going to be clipped", stacklevel=6)
    return np.minimum(np.arange(rows, 0, -size), size)
