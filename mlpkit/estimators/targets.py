"""The two kinds of target: classes and numbers."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels
from sklearn.utils.validation import validate_data

from mlpkit.errors import InputError
from mlpkit.estimators.base import READING, NetworkEstimator, class_numbers
from mlpkit.estimators.sample import Sample


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, NetworkEstimator):
    class_weight: Any = None

    _parameter_constraints: ClassVar[dict[str, Any]] = NetworkEstimator._parameter_constraints | {
        "class_weight": [None, dict, StrOptions({"balanced"})]
    }

    @available_if(NetworkEstimator._stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these rows. The first call needs `classes`: every label that will come."""
        return self._fit(X, y, sample_weight, partial=True, classes=classes)

    def predict(self, X: Any) -> np.ndarray:
        logits = self._logits_for(X)
        if self._multilabel:
            return (logits > 0).astype(int)
        return self.classes_.take(class_numbers(logits), mode="clip")

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), in the order of `classes_`."""
        return self._probabilities(_for_each_class(self._logits_for(X)))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        logits = _for_each_class(self._logits_for(X))
        return log_softmax(logits, axis=1) if self.out_activation_ == "softmax" else log_expit(logits)

    def _read(self, X: Any, y: Any, reset: bool) -> tuple[Any, Any]:
        X, y = validate_data(self, X, y, multi_output=True, reset=reset, **READING)
        return X, _dense_or_flat(y)

    def _meet(self, y: Any, fresh: bool, partial: bool, classes: Any) -> None:
        if not fresh and partial and classes is None:
            return
        if partial and classes is None:
            raise InputError("classes must be passed on the first call to partial_fit.")
        if y.ndim == 2 and type_of_target(y, "y") != "multilabel-indicator":
            raise InputError("y with several columns must hold only 0 and 1. Use MultiOutputClassifier.")
        labels = np.arange(y.shape[1]) if y.ndim == 2 else unique_labels(classes if partial else y)
        if fresh:
            self.classes_, self._multilabel = labels, y.ndim == 2
            self.n_outputs_ = len(labels) if self._multilabel or len(labels) > 2 else 1
            self.out_activation_ = "logistic" if self._multilabel or len(labels) <= 2 else "softmax"
        elif not np.array_equal(labels, self.classes_):
            raise InputError(
                f"{'partial_fit' if partial else 'warm_start'} needs the same classes as before, "
                f"{self.classes_}, got {labels}."
            )

    def _targets(self, y: Any) -> np.ndarray:
        if y.shape[1:] != ((self.n_outputs_,) if self._multilabel else ()):
            raise InputError(f"y must have as many columns as before, got shape {y.shape}.")
        if self._multilabel:
            return y > 0
        targets = y[:, None] == self.classes_
        if not (known := targets.any(1)).all():
            raise InputError(
                f"y has the label {y[~known].tolist()[0]!r}, which is not in classes_: {self.classes_}."
            )
        return targets[:, 1:] if len(self.classes_) == 2 else targets & (len(self.classes_) > 1)

    def _class_weights(self, sample: Sample, partial: bool) -> np.ndarray | None:
        if self.class_weight is None:
            return None
        if self._multilabel:
            raise InputError("class_weight needs one label a row. For multilabel y, use sample_weight.")
        numbers = class_numbers(sample.targets)
        if isinstance(self.class_weight, dict):
            weights = compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_[numbers])
            if not (np.isfinite(weights) & (weights >= 0)).all():
                raise InputError(f"class_weight must hold numbers of at least 0, got {self.class_weight}.")
            return weights
        if partial:
            raise InputError(
                "class_weight='balanced' needs all rows at once. Give partial_fit a weight a class."
            )
        totals = np.bincount(numbers, sample.weight, len(self.classes_))
        return totals.sum() / np.where(totals > 0, totals * np.count_nonzero(totals), np.inf)

    def _score_logits(self, logits: np.ndarray, sample: Sample) -> float:
        if self._multilabel:
            right = ((logits > 0) == sample.targets).all(1)
        else:
            right = class_numbers(logits) == class_numbers(sample.targets)
        return float(right @ sample.weight / sample.weight.sum())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(RegressorMixin, NetworkEstimator):
    loss: str = "squared_error"

    @available_if(NetworkEstimator._stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows."""
        return self._fit(X, y, sample_weight, partial=True)

    def predict(self, X: Any) -> np.ndarray:
        values = self._logits_for(X)
        return values[:, 0] if self.n_outputs_ == 1 else values

    def _read(self, X: Any, y: Any, reset: bool) -> tuple[Any, Any]:
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, reset=reset, **READING)
        return X, _dense_or_flat(y).reshape(X.shape[0], -1)

    def _meet(self, y: Any, fresh: bool, partial: bool, classes: Any) -> None:
        if self.loss != "squared_error":
            raise InputError(
                f"loss must be 'squared_error', got {self.loss!r}. For counts, wrap this estimator in "
                "TransformedTargetRegressor(func=np.log1p, inverse_func=np.expm1)."
            )
        if fresh:
            self.n_outputs_, self.out_activation_ = y.shape[1], "identity"

    def _targets(self, y: Any) -> np.ndarray:
        if y.shape[1] != self.n_outputs_:
            raise InputError(f"y must have {self.n_outputs_} column(s), as before, got {y.shape[1]}.")
        return y

    def _score_logits(self, logits: np.ndarray, sample: Sample) -> float:
        share = sample.weight / sample.weight.sum()
        missed = share @ np.square(sample.targets - logits)
        spread = share @ np.square(sample.targets - share @ sample.targets)
        varies = (sample.targets != sample.targets[0]).any(0)
        return float(1 - np.where(varies, missed / np.where(varies, spread, 1), missed > 0).mean())


def _dense_or_flat(y: Any) -> np.ndarray:
    y = y.toarray() if sparse.issparse(y) else y
    return column_or_1d(y, warn=True) if y.ndim == 2 and y.shape[1] == 1 else y


def _for_each_class(logits: np.ndarray) -> np.ndarray:
    return np.hstack([-logits, logits]) if logits.shape[1] == 1 else logits
