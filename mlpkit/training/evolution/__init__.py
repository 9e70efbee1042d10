"""Weights found by evolution, with no gradient. docs/evolution.md describes the four methods."""

from mlpkit.training.evolution.evolving import METHODS, Evolved, evolve

__all__ = ["METHODS", "Evolved", "evolve"]
