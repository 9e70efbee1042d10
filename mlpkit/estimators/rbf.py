"""The RBF network as an estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import gen_batches
from threadpoolctl import threadpool_limits

from mlpkit.errors import check_count
from mlpkit.estimators.base import Blueprint, NetworkEstimator
from mlpkit.estimators.sample import Sample
from mlpkit.estimators.targets import Classifier, Regressor
from mlpkit.networks import RBF

BLOCK = 2**22  # values that are dense at once


def _placed(sizes: tuple[int, ...], output: str, width: float, ridge: float) -> RBF:
    network = RBF(sizes, output, width=width, ridge=ridge)
    network.initialised.fill_(True)
    return network


@dataclass(eq=False, repr=False)
class _Radial(NetworkEstimator):
    n_centres: int = 100
    width: float = 0.5
    ridge: float = 0.01

    def _draw(self, sample: Sample, generator: np.random.RandomState) -> int:
        check_count("n_centres", self.n_centres)
        return int(generator.randint(2**31))

    def _start(self, sample: Sample, drawn: int) -> None:
        """Starting from distinct rows makes a weight of 2 the same as a row given twice."""
        sample = sample.merged()
        sizes = [sample.x.shape[1], min(self.n_centres, len(sample)), self.n_outputs_]
        x, targets, weight = map(torch.from_numpy, (sample.x, sample.targets, sample.weight))
        network = RBF(sizes, self._output, width=self.width, ridge=self.ridge, seed=drawn).to(x.dtype)
        # The order in which k-means' threads add up their parts varies from run to run.
        with threadpool_limits(1, "openmp"):
            network.initialise(x, targets, weight)
        self._adopt({name: value.detach().numpy() for name, value in network.named_parameters()})

    def _sizes(self) -> list[int]:
        return [self.centres_.shape[1], *self.coefs_[0].shape]

    def _blueprint(self) -> Blueprint:
        return _placed, tuple(self._sizes()), self._output, self.width, self.ridge

    def _parameters(self) -> dict[str, np.ndarray]:
        hidden = {"centres": self.centres_, "log_widths": np.log(self.widths_)}
        return hidden | {"weight": self.coefs_[0].T, "bias": self.intercepts_[0]}

    def _adopt(self, parameters: dict[str, np.ndarray]) -> None:
        own = {name: value.astype(self._dtype) for name, value in parameters.items()}
        self.centres_, self.widths_ = own["centres"], np.exp(own["log_widths"])
        self.coefs_, self.intercepts_ = [own["weight"].T], [own["bias"]]

    @torch.no_grad()
    def _logits(self, x: Any) -> np.ndarray:
        dtype = np.result_type(x.dtype, self._dtype)
        network = self._network(dtype)
        logits = np.empty((x.shape[0], self.n_outputs_), dtype)
        for rows in gen_batches(x.shape[0], max(1, BLOCK // max(network.sizes))):
            block = x[rows].toarray() if sparse.issparse(x) else x[rows]
            logits[rows] = network.logits(torch.from_numpy(block.astype(dtype, "C"))).numpy()
        return logits


@dataclass(eq=False, repr=False)
class RBFClassifier(Classifier, _Radial):
    """`n_centres` Gaussian units, placed by k-means and then trained. The rest is as in `MLPClassifier`."""


@dataclass(eq=False, repr=False)
class RBFRegressor(Regressor, _Radial):
    """`n_centres` Gaussian units, placed by k-means and then trained. The rest is as in `MLPRegressor`."""
