"""The parameters and the course of `fit` that all four estimators share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.special import expit, softmax
from sklearn import neural_network
from sklearn.base import BaseEstimator
from sklearn.model_selection import train_test_split
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from mlpkit.engines.losses import row_losses
from mlpkit.errors import InputError
from mlpkit.estimators.sample import Sample
from mlpkit.estimators.solvers import Descent, minimise
from mlpkit.networks import Network, Population

FLOAT64_ROWS = 200  # With so few rows, float32 saves little time.
OUTPUTS = {"identity": "linear", "logistic": "sigmoid", "softmax": "softmax"}
Blueprint = tuple[Any, ...]  # A function that builds an untrained network, then its arguments.
READING: dict[str, Any] = {"accept_sparse": ["csr", "csc"], "dtype": (np.float64, np.float32)}


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkEstimator(BaseEstimator, ABC):
    """A subclass joins a kind of network with a kind of target. The fitted arrays alone hold the model."""

    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    scoring: str | None = None
    precision: str = "auto"
    device: str = "auto"

    _parameter_constraints: ClassVar[dict[str, Any]] = neural_network.MLPClassifier._parameter_constraints | {
        "scoring": [None, StrOptions({"loss"})],
        "precision": [StrOptions({"auto", "float32", "float64"})],
    }

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on X and y. `X_val` and `y_val` turn early stopping on, and take the place of its split."""
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise InputError("A validation set needs both X_val and y_val.")
        own = None if X_val is None else (X_val, y_val, sample_weight_val)
        return self._fit(X, y, sample_weight, own)

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        own: tuple[Any, Any, Any] | None = None,
        partial: bool = False,
        classes: Any = None,
    ) -> Self:
        self._validate_params()
        if partial and self.early_stopping:
            raise InputError("partial_fit does not support early_stopping=True. Use fit.")
        if own and self.solver == "lbfgs":
            raise InputError("solver='lbfgs' does not stop early, so it takes no X_val. Use solver='adam'.")
        fresh = not (self.__sklearn_is_fitted__() and (self.warm_start or partial))
        if fresh and self.__sklearn_is_fitted__():
            del self.coefs_  # A fit that fails must not leave old weights under new labels.
        X, y = self._read(X, y, reset=fresh)
        self._meet(y, fresh, partial, classes)
        small = X.shape[0] <= FLOAT64_ROWS or self.solver == "lbfgs"
        dtype = self.precision if self.precision != "auto" else X.dtype if small else np.float32
        train, validation = self._sample(X, y, sample_weight, dtype), None
        per_class = self._class_weights(train, partial)
        train = self._weighted(train, per_class)
        # Seeding takes a tenth of a later `partial_fit`, which draws nothing.
        generator = check_random_state(self.random_state if fresh or not partial else None)
        if own:
            validation = self._sample(*self._read(own[0], own[1], reset=False), own[2], dtype)
            validation = self._weighted(validation, per_class)
        # scikit-learn draws the weights before the split, and one seed must give the same of both.
        start = self._draw(train, generator) if fresh else None
        if self.early_stopping and not own and self.solver != "lbfgs":
            train, validation = self._split(train, generator)
        if fresh:
            self._dtype, self.t_, self._descent = X.dtype, 0, Descent()
            self._start(train, start)
        self.n_layers_ = len(self._sizes())
        try:
            if self.solver == "lbfgs":
                minimise(self, train)
            else:
                if fresh or not partial:
                    self._descent.seed = int(generator.randint(2**31))
                self._descent.run(self, train, validation, partial)
        except InputError:
            if fresh:
                del self.coefs_
            raise
        return self

    def _sample(self, X: Any, y: Any, sample_weight: Any, dtype: Any) -> Sample:
        weight = (
            np.ones(X.shape[0])
            if sample_weight is None
            else _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        )
        return Sample.of(X, self._targets(y), weight, dtype)

    def _weighted(self, sample: Sample, per_class: np.ndarray | None) -> Sample:
        """`sample` with its class weights, and without the rows that count for nothing."""
        if per_class is not None:
            sample = Sample(
                sample.x, sample.targets, sample.weight * per_class[class_numbers(sample.targets)]
            )
        if not sample.weight.any():
            raise InputError("Every row's weight is zero. Give at least one a weight above zero.")
        return sample if sample.weight.all() else sample[sample.weight > 0]

    def _split(self, sample: Sample, generator: np.random.RandomState) -> tuple[Sample, Sample]:
        strata = sample.targets if self.out_activation_ == "logistic" and self.n_outputs_ == 1 else None
        kept, held = train_test_split(
            np.arange(len(sample)),
            test_size=self.validation_fraction,
            random_state=generator,
            stratify=strata,
        )
        if len(held) < 2:
            raise InputError(
                "The validation set is too small. Raise validation_fraction, or bring more rows."
            )
        return sample[kept], sample[held]

    @property
    def _output(self) -> str:
        return OUTPUTS[self.out_activation_]

    @property
    def _loss(self) -> str:
        return "sse" if self.out_activation_ == "identity" else "cross_entropy"

    @property
    def _loss_scale(self) -> float:
        """scikit-learn reports squared error as a mean over outputs, though it descends their sum."""
        return 1 / self.n_outputs_ if self._loss == "sse" else 1.0

    def _validation_score(self, sample: Sample) -> float:
        logits = self._logits(sample.x)
        if self.scoring is None:
            return self._score_logits(logits, sample)
        losses = row_losses(
            torch.from_numpy(logits), torch.from_numpy(sample.targets), self._output, self._loss
        )
        return -float(np.average(losses.numpy(), weights=sample.weight)) * self._loss_scale

    def _logits_for(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._logits(validate_data(self, X, reset=False, **READING))

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits, axis=1) if self.out_activation_ == "softmax" else expit(logits)

    @property
    def network_(self) -> Network:
        """The fitted model as a new PyTorch module."""
        check_is_fitted(self)
        return self._network(self._dtype).eval()

    def _population(self, dtype: Any) -> Population:
        return _population_of(self._blueprint(), np.dtype(dtype))

    def _flat(self, population: Population, dtype: Any) -> np.ndarray:
        """The fitted arrays as a member's weights: (size,)."""
        values = self._parameters()
        return np.concatenate([np.ravel(values[name]) for name in population.shapes], dtype=dtype)

    def _network(self, dtype: Any) -> Network:
        network = _untrained(self._blueprint(), np.dtype(dtype))
        values = self._parameters()
        for name, parameter in network.named_parameters():
            parameter.detach().numpy()[...] = values[name]
        return network

    def _stochastic(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit needs solver='adam' or 'sgd'.")
        return True

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Each `partial_fit` checks the parameters, and reading their names takes a tenth of it."""
        return super()._get_param_names()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    # What a kind of target supplies.

    @abstractmethod
    def _read(self, X: Any, y: Any, reset: bool) -> tuple[Any, Any]: ...

    @abstractmethod
    def _meet(self, y: Any, fresh: bool, partial: bool, classes: Any) -> None:
        """Set `n_outputs_` and `out_activation_` from y, or check that it suits them."""

    @abstractmethod
    def _targets(self, y: Any) -> np.ndarray: ...

    @abstractmethod
    def _score_logits(self, logits: np.ndarray, sample: Sample) -> float:
        """As `score`, without its checks, which take longer than an epoch on a small table."""

    def _class_weights(self, sample: Sample, partial: bool) -> np.ndarray | None:
        return None

    # What a kind of network supplies.

    @abstractmethod
    def _draw(self, sample: Sample, generator: np.random.RandomState) -> Any:
        """All that is random in the starting weights, for `_start`."""

    @abstractmethod
    def _start(self, sample: Sample, drawn: Any) -> None: ...

    @abstractmethod
    def _sizes(self) -> list[int]: ...

    @abstractmethod
    def _blueprint(self) -> Blueprint: ...

    @abstractmethod
    def _parameters(self) -> dict[str, np.ndarray]:
        """The fitted arrays, under the network's names and in its shapes."""

    @abstractmethod
    def _adopt(self, parameters: dict[str, np.ndarray]) -> None:
        """The reverse of `_parameters`. It copies."""

    @abstractmethod
    def _logits(self, x: Any) -> np.ndarray: ...


def _untrained(blueprint: Blueprint, dtype: np.dtype) -> Network:
    return blueprint[0](*blueprint[1:]).to(getattr(torch, dtype.name))


@lru_cache(maxsize=4)
def _population_of(blueprint: Blueprint, dtype: np.dtype) -> Population:
    """Building one takes longer than `partial_fit` on a batch."""
    return Population([_untrained(blueprint, dtype)])


def class_numbers(targets: np.ndarray) -> np.ndarray:
    """(rows, outputs) -> (rows,). Two classes take one output, which is positive for the second."""
    return (targets[:, 0] > 0).astype(np.intp) if targets.shape[1] == 1 else targets.argmax(1)
