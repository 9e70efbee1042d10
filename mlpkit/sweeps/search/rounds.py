"""A search: rounds of settings, each drawn in the light of those before, until the budget is spent.

search.json keeps each round's points. Running again replays them, which trains only what is unfinished.
"""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlpkit.errors import InputError
from mlpkit.files import write_whole
from mlpkit.overrides import spell
from mlpkit.sweeps.config.grid import Grid
from mlpkit.sweeps.config.keys import NULL, TRUTH, whole
from mlpkit.sweeps.config.trials import REPEATS, check_size
from mlpkit.sweeps.search.space import Point, Space
from mlpkit.sweeps.storage.folder import CONFIG, reading

if TYPE_CHECKING:
    from mlpkit.sweeps.driver import Run

SEARCH = "search.json"
OPTIONS = {"n_trials": whole(1) | NULL, "halving": TRUTH, "seed": whole(0), "round": whole(1) | NULL}
SETTINGS = 90  # Without a budget.
ROUND = 18  # Settings, which halving takes to 6 and then 2.
MOST_ROUND = 32 * ROUND


def wants_search(options: Any, grid: Grid) -> bool:
    """`options` is `hydra.sweeper`."""
    for key, kind in OPTIONS.items():
        if not kind.accepts(options[key]):
            raise InputError(f"hydra.sweeper.{key} must be {kind.wanted}, got {spell(options[key])}.")
    # A search's config.yaml, given a value for each key that it searched, is a plain run.
    varied = any(axis.varies and axis.key not in REPEATS for axis in grid.axes)
    typed = any(word.startswith("hydra.sweeper.") for word in grid.master.hydra.overrides.hydra)
    asked = bool(options.n_trials or options.halving) and (varied or typed)
    return asked or any(axis.interval for axis in grid.axes)


@dataclass
class Search:
    space: Space
    budget: int  # In settings.
    halving: bool
    seed: int
    round: int | None

    @classmethod
    def read(cls, options: Any, grid: Grid) -> "Search":
        space, size = Space(grid), options.round
        if options.n_trials:
            budget = options.n_trials // space.repeats
        elif any(axis.interval for axis in grid.axes):
            budget = SETTINGS
        else:
            budget = int(space.size)
        if not budget:
            raise InputError(
                f"hydra.sweeper.n_trials counts every seed, so it must be at least {space.repeats}, "
                f"got {options.n_trials}."
            )
        check_size(min(budget, space.size) * space.repeats)
        if space.size <= budget:  # There is no choice to make.
            size = size or budget
        return cls(space, budget, options.halving, options.seed, size)

    @property
    def identity(self) -> dict[str, str]:
        own = {"hydra.sweeper.halving": spell(self.halving), "hydra.sweeper.seed": str(self.seed)}
        return self.space.identity | own

    def conduct(self, run: "Run") -> None:
        from mlpkit.sweeps.ranking import SAME_QUESTION
        from mlpkit.sweeps.search.halving import Score, train_round
        from mlpkit.sweeps.search.sampling import draw

        for key in self.space.axes:
            if key.partition(".")[0] == "task" and key.removeprefix("task.") not in SAME_QUESTION:
                raise InputError(
                    f"A search has one ranking, so {key} cannot vary. Run a search for each value."
                )
        if run.check(self.space.extremes) > 1:
            raise InputError(
                "A search has one ranking, and trials with inner folds are judged on other rows than those without. "
                "Give all the same train.inner_folds."
            )
        rounds = self._recall(run.out / SEARCH)
        tried: list[tuple[Score, Point]] = []
        number = 0
        while number < len(rounds) or len(tried) < self.budget:
            if new := number == len(rounds):
                ranked = [point for _, point in sorted(tried, key=lambda pair: pair[0])]
                if not (points := draw(self.space, ranked, self._size(len(tried)), (self.seed, number))):
                    break
                rounds.append(points)
            keep = partial(self._keep, run, rounds) if new else None
            settings = [self.space.proposals(point) for point in rounds[number]]
            tried += zip(train_round(run, settings, self.halving, keep), rounds[number], strict=True)
            number += 1
        run.notes["search"] = {"settings": len(tried), "rounds": number, "halving": self.halving}

    def _size(self, tried: int) -> int:
        """Later rounds are larger, as each has less to add to what is known."""
        usual = min(ROUND * max(1, tried // (4 * ROUND)), MOST_ROUND)
        return min(self.round or usual, self.budget - tried)

    def _keep(self, run: "Run", rounds: list[list[Point]]) -> None:
        write_whole(run.out / SEARCH, json.dumps({"identity": self.identity, "rounds": rounds}))
        if run.describe:  # The budget may have grown.
            write_whole(run.out / CONFIG, run.describe(()))

    def _recall(self, path: Path) -> list[list[Point]]:
        if not path.exists():
            return []
        with reading(path):
            kept = json.loads(path.read_bytes())
            then, rounds = kept["identity"], kept["rounds"]
        for key in sorted(then.keys() | self.identity.keys()):
            if then.get(key) != self.identity.get(key):
                was, now = (own.get(key, "not varied") for own in (then, self.identity))
                raise InputError(
                    f"{path.parent} holds another search: {key} was {was:.200}, and is now {now:.200}. "
                    f"Only hydra.sweeper.n_trials can grow. Give another out=."
                )
        return rounds
