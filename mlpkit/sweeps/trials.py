"""Trials: settled configs, numbered, and sorted into settings."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from mlpkit.sweeps.config import OWNERS, Config
from mlpkit.sweeps.variants import Shape, settle_trial

T = TypeVar("T")

REPEATS = ("seed", "task.split_seed")  # Trials that differ only in these are one setting.


@dataclass(frozen=True)
class Proposal:
    """A trial as asked for. `config` may hold `auto`, and `swept` has its values of the swept keys."""

    config: Config
    swept: Config = field(default_factory=dict)
    overrides: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trial:
    number: int
    setting: int
    config: Config
    swept: Config  # Only the keys that apply to it.
    overrides: tuple[str, ...]
    variants: Sequence[Config] = ()  # Of an ensemble. Each is trained on each inner fold.

    @property
    def configs(self) -> Sequence[Config]:
        """One for each kind of network that it trains."""
        return self.variants or [self.config]

    @property
    def repeat(self) -> Config:
        """What tells it from the other trials of its setting."""
        return {key: value for key, value in self.swept.items() if key in REPEATS}

    @property
    def label(self) -> Config:
        """What tells its setting from the others."""
        return {key: value for key, value in self.swept.items() if key not in REPEATS}


def make_trials(proposals: Iterable[Proposal], shape: Callable[[Config], Shape]) -> list[Trial]:
    """Settle each proposal's defaults, and leave out those that repeat an earlier one."""
    trials: dict[tuple[str, int], Trial] = {}
    settings: dict[str, int] = {}
    for proposal in proposals:
        config, variants = settle_trial(proposal.config, shape(proposal.config))
        swept = {
            key: config.get(key, value)
            for key, value in proposal.swept.items()
            if key in config or key not in OWNERS
        }
        label = repr([item for item in swept.items() if item[0] not in REPEATS])
        setting = settings.setdefault(label, len(settings))
        trial = Trial(len(trials), setting, config, swept, proposal.overrides, variants)
        trials.setdefault((repr([config[key] for key in sorted(config)]), setting), trial)
    return list(trials.values())


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items with equal keys, each group and its items in order of appearance."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
