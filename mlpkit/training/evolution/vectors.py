"""Three methods that breed vectors of weights. Each proposes `candidates`, and is then told their losses."""

from typing import Protocol

import numpy as np

TOURNAMENT = 3
ELITE = 0.04  # The share that passes on unchanged.
BLEND = 0.5
MUTATIONS = 3  # Genes of a child, on average.
OPPONENTS = 10
FULL_COVARIANCE = 64  # Weights. Beyond, drawing from it would cost more than the forward passes.
FARTHEST = 1e6  # Where the loss is flat, steps may grow without end.


class Method(Protocol):
    def ask(self) -> np.ndarray:
        """The next generation's weights: (candidates, weights)."""

    def tell(self, losses: np.ndarray) -> None:
        """losses: (candidates,), none of them NaN."""


def tournaments(losses: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """`count` places, each the best of a few drawn at random."""
    entrants = generator.integers(len(losses), size=(count, TOURNAMENT))
    return entrants[np.arange(count), losses[entrants].argmin(1)]


def elite(losses: np.ndarray) -> np.ndarray:
    """Of equals the later lead, which are the newer, so that a population drifts across a plateau."""
    return len(losses) - 1 - losses[::-1].argsort(kind="stable")[: max(1, round(ELITE * len(losses)))]


def _around(start: np.ndarray, count: int, spread: float, generator: np.random.Generator) -> np.ndarray:
    return np.vstack([start, generator.normal(start, spread, (count - 1, len(start)))])


class GeneticAlgorithm:
    """A weight a gene: tournaments, blend crossover (Eshelman and Schaffer, 1993), Gaussian mutation, an elite."""

    def __init__(self, start: np.ndarray, candidates: int, spread: float, seed: int) -> None:
        self.generator, self.spread = np.random.default_rng(seed), spread
        self.genes = _around(start, candidates, spread, self.generator)

    def ask(self) -> np.ndarray:
        return self.genes

    def tell(self, losses: np.ndarray) -> None:
        generator, kept = self.generator, self.genes[elite(losses)]
        count = len(losses) - len(kept)
        mother, father = (self.genes[tournaments(losses, count, generator)] for _ in range(2))
        children = mother + generator.uniform(-BLEND, 1 + BLEND, mother.shape) * (father - mother)
        mutated = generator.integers(children.size, size=MUTATIONS * count)
        children.flat[mutated] += generator.normal(0, self.spread, len(mutated))
        self.genes = np.vstack([kept, children.clip(-FARTHEST, FARTHEST)])


class EvolutionStrategy:
    """CMA-ES (Hansen, 2016): a Gaussian that learns its mean, its size and its shape from the better half.

    For a large network the shape is a step for each weight. Once the Gaussian has nothing to follow, it starts anew.
    """

    def __init__(self, start: np.ndarray, candidates: int, spread: float, seed: int) -> None:
        self.start, self.candidates, self.spread = start, candidates, spread
        self.generator = np.random.default_rng(seed)
        self._begin()

    def _begin(self) -> None:
        from cmaes import CMA, SepCMA

        kind = CMA if len(self.start) <= FULL_COVARIANCE else SepCMA
        seed = int(self.generator.integers(2**32))
        self.search = kind(self.start.copy(), self.spread, seed=seed, population_size=self.candidates)

    def ask(self) -> np.ndarray:
        self.asked = np.stack([self.search.ask() for _ in range(self.candidates)])
        return self.asked

    def tell(self, losses: np.ndarray) -> None:
        self.search.tell(list(zip(self.asked, losses.tolist(), strict=True)))
        if self.search.should_stop() or np.abs(self.asked).max() > FARTHEST:
            self._begin()


class EvolutionaryProgramming:
    """No crossover (Fogel, 1995). Each parent has one child, by steps whose sizes it also passes on, mutated.

    Parents and children then each meet some opponents, and the half with the most wins survive.
    """

    def __init__(self, start: np.ndarray, candidates: int, spread: float, seed: int) -> None:
        self.generator, self.spread = np.random.default_rng(seed), spread
        self.children = _around(start, candidates, spread, self.generator)
        self.child_steps = np.full_like(self.children, spread / 2)
        self.parents, self.steps, self.losses = self.children[:0], self.child_steps[:0], np.empty(0)

    def ask(self) -> np.ndarray:
        return self.children

    def tell(self, losses: np.ndarray) -> None:
        generator, (count, size) = self.generator, self.children.shape
        losses = np.concatenate([losses, self.losses])  # Children come first, and so win ties.
        wins = (
            losses[:, None] <= losses[generator.integers(len(losses), size=(len(losses), OPPONENTS))]
        ).sum(1)
        alive = np.lexsort((losses, -wins))[:count]
        self.parents = np.vstack([self.children, self.parents])[alive]
        self.steps, self.losses = np.vstack([self.child_steps, self.steps])[alive], losses[alive]
        shared, own = generator.normal(size=(count, 1)), generator.normal(size=(count, size))
        change = np.exp(shared / np.sqrt(2 * size) + own / np.sqrt(2 * np.sqrt(size)))
        # Steps tend to shrink before the search is done, so they have a floor.
        self.child_steps = (self.steps * change).clip(self.spread / 50, 10 * self.spread)
        self.children = generator.normal(self.parents, self.child_steps)
