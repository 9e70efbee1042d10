"""Expand overrides into each trial's config: what Hydra would compose, without composing every one.

Hydra composes once for each choice of config groups and of the overrides that change the config's structure.
The rest, plain values of existing keys, are then set in a copy.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from mlpkit.overrides import spell
from mlpkit.sweeps.config.axes import Axis
from mlpkit.sweeps.config.defaults import automatic
from mlpkit.sweeps.config.flat import Config, flatten
from mlpkit.sweeps.config.keys import COMMON, OWNERS, checked, unknown_key
from mlpkit.sweeps.config.trials import Proposal, check_size

Among = Mapping[int, Sequence[int]]  # For some axes, the only positions to take.


@dataclass(frozen=True)
class Outline:
    """An unresolved config that some trials came from, and its choice for each config group."""

    values: Config
    choices: dict[Any, Any]


class Composed:
    """One config that Hydra composed, from which trials' configs are made."""

    def __init__(self, cfg: DictConfig) -> None:
        self.cfg = cfg
        nested: Any = OmegaConf.to_container(cfg)
        self.raw = flatten({key: value for key, value in nested.items() if key != "hydra"})
        self.linked = [key for key, value in self.raw.items() if "${" in repr(value) or value == "???"]
        # A key of the user's own is a variable for interpolations. One that none refers to is a mistake.
        text = repr(nested)
        self.variables = {key for key in self.raw if "." not in key and f"${{{key}" in text} - COMMON.keys()

    def has(self, key: str) -> bool:
        return (
            key in self.raw
            or OmegaConf.select(self.cfg, key, default=self, throw_on_resolution_failure=False) is not self
        )

    def config(self, values: Config) -> Config:
        """The checked config with `values` set. Every call must set the same keys."""
        config = self.raw | values
        if linked := [key for key in self.linked if key not in values]:
            for key, value in values.items():
                OmegaConf.update(self.cfg, key, value)
            for key in linked:
                value = OmegaConf.select(self.cfg, key, throw_on_missing=True)
                config[key] = (
                    OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
                )
        return checked(
            {key: value for key, value in config.items() if key not in self.variables}, automatic()
        )


@dataclass(frozen=True)
class Branch:
    """One choice of config groups: the other axes that act on it, and which of those set plain values."""

    acting: list[int]
    plain: list[int]


class Grid:
    """The combinations of `arguments` and `hydra.sweeper.params`."""

    def __init__(self, loader: ConfigLoader, master: DictConfig, arguments: Sequence[str]) -> None:
        self.loader, self.master = loader, master
        self.composed: dict[tuple[str, ...], Composed] = {}
        self.outlines: dict[tuple[str, ...], Outline] = {}
        sweeper: Any = OmegaConf.to_container(master.hydra.sweeper)
        params = [f"{key}={spell(value)}" for key, value in (sweeper.get("params") or {}).items()]
        parsed = OverridesParser.create(loader).parse_overrides([*params, *arguments])
        by_key = {o.get_key_element(): Axis.read(o, i >= len(params)) for i, o in enumerate(parsed)}
        self.axes = list(by_key.values())
        self.groups = {axis.key for axis in self.axes if self._names_group(axis)}
        self.choosing = [i for i, axis in enumerate(self.axes) if self._is_group(axis)]
        self.branches = self._branches()

    def proposals(self, among: Among | None = None) -> list[Proposal]:
        """In Hydra's order."""
        return [proposal for _, proposal in sorted(self._expand(among or {}), key=lambda pair: pair[0])]

    def branch(self, chosen: dict[int, int]) -> Branch:
        """`chosen` has a position for each axis in `choosing`."""
        return self.branches[self._texts(chosen)]

    def params(self) -> dict[str, str]:
        """The overrides that `outlines` do not all hold, as `hydra.sweeper.params` would give them."""
        params = {}
        for axis in self.axes:
            holders = [composed.has(axis.key) for composed in self.composed.values()]
            partial = axis.changes and not self._is_group(axis) and any(holders) and not all(holders)
            if axis.varies or partial:
                key = axis.override.get_key_element()
                # The outlines hold an added key already.
                again = "+" if axis.override.is_add() and not self._is_group(axis) else ""
                params[again + key] = axis.override.get_value_string()
        return params

    def _is_group(self, axis: Axis) -> bool:
        return axis.key in self.groups and not any(isinstance(value, dict) for value in axis.values)

    def _names_group(self, axis: Axis) -> bool:
        known = axis.key in self.master.hydra.runtime.choices or axis.override.package is not None
        return known or ("." not in axis.key and bool(self.loader.get_group_options(axis.key)))

    def _compose(self, picks: dict[int, int]) -> Composed:
        texts = self._texts(picks)
        if texts not in self.composed:
            self.composed[texts] = Composed(self.loader.load_sweep_config(self.master, list(texts)))
        return self.composed[texts]

    def _texts(self, picks: dict[int, int]) -> tuple[str, ...]:
        return tuple(self.axes[axis].texts[picks[axis]] for axis in sorted(picks))

    def _positions(self, axes: Sequence[int], among: Among) -> list[Sequence[int]]:
        return [among.get(axis, range(len(self.axes[axis].values))) for axis in axes]

    def _picks(self, axes: Sequence[int], among: Among) -> Iterator[dict[int, int]]:
        """Each way to pick a value's position on each of `axes`."""
        for positions in itertools.product(*self._positions(axes, among)):
            yield dict(zip(axes, positions, strict=True))

    def _branches(self) -> dict[tuple[str, ...], Branch]:
        others = [i for i in range(len(self.axes)) if i not in self.choosing]
        branches = {}
        for chosen in self._picks(self.choosing, {}):
            base = self._compose(chosen)
            acting = [i for i in others if self._applies(self.axes[i], base)]
            plain = [i for i in acting if self._is_plain(self.axes[i], base)]
            branches[self._texts(chosen)] = Branch(acting, plain)
        for i in set(others).difference(*(branch.acting for branch in branches.values())):
            if self.axes[i].required or self.axes[i].key not in OWNERS:
                known = [key for base in self.composed.values() for key in base.raw]
                raise unknown_key(self.axes[i].key, [*known, "task", "model", "optim", "experiment"])
        return branches

    def _expand(self, among: Among) -> Iterator[tuple[list[int], Proposal]]:
        branches = [(picks, self.branch(picks)) for picks in self._picks(self.choosing, among)]
        check_size(sum(math.prod(map(len, self._positions(one.acting, among))) for _, one in branches))
        for chosen, branch in branches:
            for structure in self._picks([i for i in branch.acting if i not in branch.plain], among):
                composed = self._compose(chosen | structure)
                if (texts := self._texts(chosen | structure)) not in self.outlines:
                    fixed = [self.axes[i] for i in branch.plain if not self.axes[i].varies]
                    values = composed.raw | {axis.key: axis.values[0] for axis in fixed}
                    self.outlines[texts] = Outline(values, dict(composed.cfg.hydra.runtime.choices))
                for own in self._picks(branch.plain, among):
                    picks = chosen | structure | own
                    config = composed.config(
                        {self.axes[i].key: self.axes[i].values[n] for i, n in own.items()}
                    )
                    swept = {
                        axis.key: axis.values[picks[i]]
                        for i, axis in enumerate(self.axes)
                        if i in picks and axis.varies
                    }
                    order = [picks.get(i, 0) for i in range(len(self.axes))]
                    yield order, Proposal(config, swept, self._texts(picks))

    def _applies(self, axis: Axis, base: Composed) -> bool:
        return (
            not axis.changes
            or base.has(axis.key)
            or any(not other.changes and _overlap(axis, other) for other in self.axes)
        )

    def _is_plain(self, axis: Axis, base: Composed) -> bool:
        values = repr(axis.values)
        return (
            axis.changes
            and not isinstance(base.raw.get(axis.key, {}), dict)
            and "{" not in values  # Neither a dictionary nor an interpolation.
            and "???" not in values
            and not any(
                other is not axis and _overlap(axis, other) and not self._is_group(other)
                for other in self.axes
            )
        )


def _overlap(one: Axis, other: Axis) -> bool:
    return f"{one.key}.".startswith(f"{other.key}.") or f"{other.key}.".startswith(f"{one.key}.")
