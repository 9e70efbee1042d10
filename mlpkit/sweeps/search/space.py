"""The space of a search: which axes are drawn, how, and what a drawn point trains."""

import itertools
import math
from collections.abc import Iterator

from mlpkit.errors import InputError
from mlpkit.overrides import spell
from mlpkit.sweeps.config.axes import Axis
from mlpkit.sweeps.config.grid import Grid
from mlpkit.sweeps.config.trials import REPEATS, Proposal

Point = dict[str, float]  # By key: a number from an interval, or else a value's position.


class Space:
    """Every axis that varies is searched, except seeds, which repeat each setting."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        varying = [axis for axis in grid.axes if axis.varies]
        self.axes = {
            axis.key: axis for axis in sorted(varying, key=lambda a: a.key) if axis.key not in REPEATS
        }
        self.places = {axis.key: i for i, axis in enumerate(grid.axes)}
        self.repeats = math.prod(len(axis.values) for axis in varying if axis.key in REPEATS)
        self.identity = {axis.key: str(axis.interval or spell(axis.values)[1:-1]) for axis in varying}
        for axis in varying:
            if axis.interval and axis.key in REPEATS:
                raise InputError(
                    f"{axis.key} repeats each setting, and is not searched. Use {axis.key}=range(4)."
                )
        if not self.axes:
            raise InputError(
                "There is nothing to search. Vary a key, as in 'optim.lr=tag(log,interval(0.01,1))'."
            )
        self.extremes = self._extremes()
        # One fold's validation rows are another's test rows, so a search over all would be guided by those.
        if "task.fold" in self.axes or any(
            one.config["task.folds"] and one.config["task.fold"] is None for one in self.extremes
        ):
            raise InputError(
                "A search over all of task.folds would be guided by their test rows. "
                "Search one at a time, as with task.fold=0, or use a grid without halving."
            )

    @property
    def size(self) -> float:
        """How many points there are."""
        return math.prod(len(own) if (own := _whole(axis)) else math.inf for axis in self.axes.values())

    def points(self) -> Iterator[Point]:
        """All of them, where `size` is finite."""
        for values in itertools.product(*map(_whole, self.axes.values())):
            yield dict(zip(self.axes, values, strict=True))

    def name(self, point: Point) -> tuple[float, ...]:
        """Its values, less those of keys that do not apply to its model, optimiser or task."""
        grid = self.grid
        chosen = {i: int(point.get(grid.axes[i].key, 0)) for i in grid.choosing}
        acting = [grid.axes[i].key for i in (*chosen, *grid.branch(chosen).acting)]
        return tuple(point[key] for key in acting if key in point)

    def proposals(self, point: Point) -> list[Proposal]:
        """One setting's."""
        return self.grid.proposals(
            {
                self.places[key]: [axis.add(point[key]) if axis.interval else int(point[key])]
                for key, axis in self.axes.items()
            }
        )

    def _extremes(self) -> list[Proposal]:
        """Each choice at the lowest and the highest of all numbers, to find mistakes before any training."""
        seeds = {self.places[key]: [0] for key in REPEATS if key in self.places}
        ordered = [key for key, axis in self.axes.items() if axis.interval or axis.override.is_range_sweep()]
        ends = [
            {self.places[key]: [end * (len(self.axes[key].values) - 1)] for key in ordered} for end in (0, 1)
        ]
        try:
            return [one for among in ends[: 1 + bool(ordered)] for one in self.grid.proposals(seeds | among)]
        except InputError as error:
            axis = self.axes.get(str(error).split()[0])
            if axis and axis.interval and not axis.interval.whole and "whole number" in str(error):
                raise InputError(f"{axis.key} takes whole numbers. Write int(interval(...)).") from error
            raise


def _whole(axis: Axis) -> range:
    """What a point may hold for it. Empty for an interval of fractions."""
    if interval := axis.interval:
        return range(int(interval.low), int(interval.high) + 1) if interval.whole else range(0)
    return range(len(axis.values))
