"""`evolve`: a generation at a time, propose candidates, score them all in one pass, and keep the best so far."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mlpkit.errors import InputError, check_choice, check_count
from mlpkit.networks.threshold import ThresholdNetwork
from mlpkit.training.evolution.expressions import GeneticProgramming, written
from mlpkit.training.evolution.vectors import (
    EvolutionaryProgramming,
    EvolutionStrategy,
    GeneticAlgorithm,
    Method,
)
from mlpkit.training.options import NEVER, as_networks, each
from mlpkit.training.result import Result
from mlpkit.training.state import DIVERGED
from mlpkit.training.stopping import judge
from mlpkit.training.training import Training

ON_VECTORS: dict[str, Callable[[np.ndarray, int, float, int], Method]] = {
    "genetic_algorithm": GeneticAlgorithm,
    "evolution_strategy": EvolutionStrategy,
    "evolutionary_programming": EvolutionaryProgramming,
}
METHODS = (*ON_VECTORS, "genetic_programming")
SHARED = (
    *("validation", "validation_rows", "rows", "sample_weight", "class_weight", "targets", "loss"),
    *("patience", "threshold", "seed", "engine"),
)
MOST_VALUES = 10**8  # Networks × candidates × weights.


@dataclass(frozen=True)
class Evolved(Result):
    """An epoch is a generation, and the curves follow the best candidate so far.

    After genetic programming, `expressions` has the one that gives each network's weights.
    """

    expressions: Sequence[str] = field(default=(), repr=False)


@torch.inference_mode(False)
def evolve(
    networks: nn.Module | Sequence[nn.Module],
    x: Any,
    y: Any,
    *,
    method: str = "evolution_strategy",
    generations: int = 200,
    candidates: int = 50,
    spread: float | Sequence[float] = 1.0,
    **options: Any,
) -> Evolved:
    """Find weights for copies of `networks` without gradients. Each network gets a search of its own.

    method: one of METHODS. candidates: how many sets of weights each search scores in a generation.
    spread: the deviation of the first candidates from the network's own weights, and the scale of mutations.
    options: those of `fit` that are in SHARED, with the same meanings.

    A `ThresholdNetwork` takes class numbers as `y`, and its loss is half the number of wrong output units.
    """
    check_choice("method", method, METHODS)
    check_count("generations", generations)
    check_count("candidates", candidates, least=4)
    for name in options:
        check_choice("An option of evolve", name, ("method", "generations", "candidates", "spread", *SHARED))
    given = as_networks(networks)
    spreads = each("spread", spread, len(given), 1e-9, 1e4).tolist()
    options.setdefault("seed", [getattr(network, "seed", place) for place, network in enumerate(given)])
    stand_ins = [ThresholdUnits(one) if isinstance(one, ThresholdNetwork) else one for one in given]
    # `Training` checks the data, starts the state and has an engine that scores many weights at once.
    run = Training(
        stand_ins, x, y, epochs=generations, batch_size="full", optimizer="sgd", device="cpu", **options
    )
    if isinstance(given[0], ThresholdNetwork) and (lowest := np.asarray(y).min()) < 0:
        raise InputError(f"A threshold network takes class numbers from 0 as y, got {lowest}. Write -1 as 0.")
    if (values := len(given) * candidates * run.population.size) > MOST_VALUES:
        raise InputError(
            f"A generation can have at most {MOST_VALUES:,} weights in all, got {values:,}. "
            "Use fewer candidates or networks, or train with fit."
        )
    if run.population.size < 2 and method == "evolution_strategy":
        raise InputError("An evolution strategy needs at least two weights. Use method='genetic_algorithm'.")
    searches = _Searches(run, method, candidates, spreads)
    while not run.done:
        searches.advance()
    result = run.result()

    def network(member: int) -> nn.Module:
        found = result.network(member)
        return found.network.requires_grad_(False) if isinstance(found, ThresholdUnits) else found

    return Evolved(result.engine, result.device, result.state, result.curves, network, searches.expressions())


class _Searches:
    """One for each member of `run`, whose state holds the best candidate so far."""

    def __init__(self, run: Training, method: str, candidates: int, spreads: list[float]) -> None:
        self.run, self.candidates, seeds = run, candidates, run.seeds.tolist()
        self.methods: Sequence[Method]
        if method in ON_VECTORS:
            starts = zip(run.state.weights.double().numpy().copy(), spreads, seeds, strict=True)
            self.methods = [
                ON_VECTORS[method](start, candidates, spread, seed) for start, spread, seed in starts
            ]
            self.best = self._score(run.state.weights, np.arange(len(seeds)))
        else:
            shapes = list(run.population.shapes.values())
            self.methods = [
                GeneticProgramming(shapes, candidates, *own) for own in zip(spreads, seeds, strict=True)
            ]
            # The network's own weights come from no expression, so they do not compete.
            self.best = np.full((len(seeds), 2), np.inf)
            run.state.best_loss.fill_(torch.inf)
        self.latest: dict[int, str] = {}
        self.validated: dict[int, str] = {}

    def _score(self, weights: Tensor, members: np.ndarray, validating: bool = False) -> np.ndarray:
        """Loss and accuracy: (len(members), 2), for a row of `weights` each. A loss that is NaN becomes infinite."""
        run, index = self.run, torch.from_numpy(members)
        engine, rows = run.validator if validating and run.validator else (run.engine, run.rows)
        extras = {name: tensor[index] for name, tensor in run.state.extras.items()}
        scores = engine.score(weights, rows.of(index), extras).double().numpy()
        return np.where(np.isnan(scores), np.inf, scores)

    def advance(self) -> None:
        run, members = self.run, self.run.remaining.nonzero()[0]
        asked = np.stack([self.methods[member].ask() for member in members.tolist()])
        proposed = run.population.connected(torch.from_numpy(asked).to(run.dtype))
        scores = self._score(proposed.flatten(0, 1), members.repeat(self.candidates))
        scores = scores.reshape(len(members), self.candidates, 2)
        for member, own, weights in zip(members.tolist(), scores, proposed, strict=True):
            method, winner = self.methods[member], int(own[:, 0].argmin())
            if own[winner, 0] < self.best[member, 0]:
                self.best[member], run.state.weights[member] = own[winner], weights[winner]
                if isinstance(method, GeneticProgramming):
                    self.latest[member] = written(method.expressions[winner])
            method.tell(own[:, 0].clip(max=1e30))
        self._record(members)

    def _record(self, members: np.ndarray) -> None:
        """Stop and keep the best generation by the same rules as `fit`."""
        run, found = self.run, self.best[members]
        state = run.state = run.state.with_room(int(run.state.epoch.max()) + 1)
        if run.validator:
            found = np.hstack([found, self._score(state.weights[members], members, validating=True)])
        epoch, before = state.epoch.numpy()[members], state.best_loss.numpy()[members]
        verdict = judge(
            epoch[:, None] + 1,
            found[:, :1],
            found[:, 2:3] if run.validator else None,
            before,
            state.best_epoch.numpy()[members],
            run.patience[members],
            run.threshold[members],
        )
        improved = members[verdict.best_loss < before]
        state.best_weights[improved] = state.weights[improved]
        self.validated |= {
            member: self.latest[member] for member in improved.tolist() if member in self.latest
        }
        state.weights[members[verdict.stop == DIVERGED]] = torch.nan
        state.curves.numpy()[members, epoch, : found.shape[1]] = found
        state.epoch.numpy()[members] += 1
        for name in ("stop", "best_loss", "best_epoch"):
            getattr(state, name).numpy()[members] = getattr(verdict, name)

    def expressions(self) -> list[str]:
        if not isinstance(self.methods[0], GeneticProgramming):
            return []
        kept = [self.validated if patience < NEVER else self.latest for patience in self.run.patience]
        return [own.get(member, "") for member, own in enumerate(kept)]


class ThresholdUnits(nn.Module):
    """A threshold network as `Training` takes it: with weights that may change, and outputs of 0 and 1."""

    def __init__(self, network: ThresholdNetwork) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(True)

    def forward(self, x: Tensor) -> Tensor:
        # `ThresholdNetwork.logits` checks its inputs' values, which would keep the candidates from going as one.
        net = x
        for layer, (weight, bias) in enumerate(zip(self.network.weights, self.network.biases, strict=True)):
            net = functional.linear(self.network._step(net) if layer else net, weight, bias)
        fired = (net > 0).to(net)
        # Where several units fire or none, `classify` goes by their net inputs. So must the accuracy.
        return fired if net.shape[1] == 1 else fired + 1e-9 * (net / (1 + net.abs()))
