"""scikit-learn estimators. docs/estimators.md compares them with scikit-learn's MLP."""

from mlpkit.estimators.mlp import MLPClassifier, MLPRegressor
from mlpkit.estimators.rbf import RBFClassifier, RBFRegressor

__all__ = ["MLPClassifier", "MLPRegressor", "RBFClassifier", "RBFRegressor"]
