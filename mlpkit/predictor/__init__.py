"""A trained model: from raw input to answer, and its file."""

from mlpkit.predictor.file import FILE_NAME, load
from mlpkit.predictor.model import Predictor, probabilities
from mlpkit.predictor.parts import Part

__all__ = ["FILE_NAME", "Part", "Predictor", "load", "probabilities"]
