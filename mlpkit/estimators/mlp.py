"""The multilayer perceptron, under scikit-learn's names."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit

from mlpkit.errors import InputError, check_count
from mlpkit.estimators.base import Blueprint, NetworkEstimator
from mlpkit.estimators.sample import Sample
from mlpkit.estimators.targets import Classifier, Regressor
from mlpkit.networks import MLP

ACTIVATIONS: dict[str, Any] = {
    "logistic": expit,
    "tanh": np.tanh,
    "relu": lambda x, out: np.maximum(x, 0, out=out),
}


@dataclass(eq=False, repr=False)
class _Perceptron(NetworkEstimator):
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"

    def _draw(self, sample: Sample, generator: np.random.RandomState) -> dict[str, np.ndarray]:
        """Glorot and Bengio's even spread, for the biases too."""
        hidden = (
            list(self.hidden_layer_sizes)
            if np.iterable(self.hidden_layer_sizes)
            else [self.hidden_layer_sizes]
        )
        for size in hidden:
            check_count("Each of hidden_layer_sizes", size)
        if self.activation == "identity" and hidden:
            raise InputError(
                "activation='identity' is not available. Layers of it make a linear model, which "
                "hidden_layer_sizes=() gives."
            )
        drawn = {}
        for layer, (inputs, outputs) in enumerate(pairwise([sample.x.shape[1], *hidden, self.n_outputs_])):
            bound = np.sqrt((2 if self.activation == "logistic" else 6) / (inputs + outputs))
            drawn[f"weights.{layer}"] = generator.uniform(-bound, bound, (inputs, outputs)).T
            drawn[f"biases.{layer}"] = generator.uniform(-bound, bound, outputs)
        return drawn

    def _start(self, sample: Sample, drawn: dict[str, np.ndarray]) -> None:
        self._adopt(drawn)

    def _sizes(self) -> list[int]:
        return [len(self.coefs_[0]), *map(len, self.intercepts_)]

    def _blueprint(self) -> Blueprint:
        activation = "sigmoid" if self.activation == "logistic" or len(self.coefs_) == 1 else self.activation
        return MLP, tuple(self._sizes()), activation, self._output

    def _parameters(self) -> dict[str, np.ndarray]:
        weights = {f"weights.{layer}": np.transpose(coef) for layer, coef in enumerate(self.coefs_)}
        return weights | {f"biases.{layer}": bias for layer, bias in enumerate(self.intercepts_)}

    def _adopt(self, parameters: dict[str, np.ndarray]) -> None:
        layers = range(len(parameters) // 2)
        self.coefs_ = [parameters[f"weights.{layer}"].T.astype(self._dtype, "C") for layer in layers]
        self.intercepts_ = [parameters[f"biases.{layer}"].astype(self._dtype) for layer in layers]

    def _logits(self, x: Any) -> np.ndarray:
        for layer, (coef, intercept) in enumerate(zip(self.coefs_, self.intercepts_, strict=True)):
            if layer:
                ACTIVATIONS[self.activation](x, out=x)
            x = x @ coef
            x += intercept
        return x


@dataclass(eq=False, repr=False)
class MLPClassifier(Classifier, _Perceptron):
    """As `sklearn.neural_network.MLPClassifier`, with `class_weight`, `scoring`, `precision` and `device`."""


@dataclass(eq=False, repr=False)
class MLPRegressor(Regressor, _Perceptron):
    """As `sklearn.neural_network.MLPRegressor`, with `scoring`, `precision` and `device`."""
