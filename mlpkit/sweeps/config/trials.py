"""Trials: settled configs, and what makes one the same as another."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mlpkit.errors import InputError
from mlpkit.sweeps.config.flat import ALL_ROWS, Config
from mlpkit.sweeps.config.keys import OWNERS
from mlpkit.sweeps.config.variants import Shape, settle_trial

T = TypeVar("T")

MAX_TRIALS = 500_000
REPEATS = ("seed", "task.split_seed", "task.fold")  # Trials that differ only in these are one setting.
# Where a trial trains and who watches it. A resumed run may change these.
INCIDENTAL = ("out", "tensorboard", "report", "device", "callbacks", "logger")


@dataclass(frozen=True)
class Proposal:
    """A trial as asked for. `config` may hold `auto`, and `swept` has its values of the swept keys.

    One that repeats an earlier trial is settled already, and brings that trial's `variants`.
    """

    config: Config
    swept: Config = field(default_factory=dict)
    overrides: tuple[str, ...] = ()
    variants: Sequence[Config] | None = None


@dataclass(frozen=True)
class Trial:
    number: int
    setting: int
    config: Config
    swept: Config  # Only the keys that apply to it.
    overrides: Sequence[str]
    variants: Sequence[Config] = ()  # Of an ensemble. Each is trained on each inner fold.
    final: bool = False  # The best setting of a cross-validation, on all rows. It is in no ranking.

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

    def identity(self) -> bytes:
        """Equal for trials that train alike. A null counts as absent, so that a new key parts none."""
        values = [
            [
                (key, comparable(config[key]))
                for key in sorted(config)
                if key not in INCIDENTAL and config[key] is not None
            ]
            for config in (self.config, *self.variants)
        ]
        return hashlib.blake2b(repr([values, self.final]).encode(), digest_size=16).digest()


def comparable(value: Any) -> Hashable:
    """The same for 1 and 1.0, and before and after a trip through JSON."""
    if type(value) is float:
        return int(value) if value.is_integer() else value
    if isinstance(value, list | tuple):
        return tuple(map(comparable, value))
    if isinstance(value, dict):
        return tuple((str(key), comparable(value[key])) for key in sorted(value, key=str))
    return value


def draft(proposal: Proposal, shape: Shape) -> Trial:
    """The proposal with its defaults settled. A `TrialStore` gives it its number and its setting's."""
    config, variants = proposal.config, proposal.variants
    if variants is None:
        config, variants = settle_trial(config, shape)
        if config["task.fold"] == ALL_ROWS and config["train.inner_folds"] == 1:
            for own in (config, *variants):
                own["train.patience"] = None  # No rows are left to watch.
    swept = {
        key: config.get(key, value)
        for key, value in proposal.swept.items()
        if key in config or key not in OWNERS
    }
    return Trial(-1, -1, config, swept, proposal.overrides, variants)


def check_size(trials: float) -> None:
    if trials > MAX_TRIALS:
        raise InputError(
            f"A sweep can have at most {MAX_TRIALS:,} trials, got {trials:,.0f}. Sweep fewer values."
        )


def pack(trials: Iterable[Trial]) -> dict[str, Any]:
    """As JSON values. A config is the number of a base that has its keys, and the values that differ."""
    bases: dict[tuple[str, ...], tuple[int, Config]] = {}

    def packed(config: Config) -> tuple[int, Config]:
        number, base = bases.setdefault(tuple(config), (len(bases), config))
        return number, {k: v for k, v in config.items() if v != base[k] or type(v) is not type(base[k])}

    own = [
        vars(trial) | {"config": packed(trial.config), "variants": [packed(one) for one in trial.variants]}
        for trial in trials
    ]
    return {"bases": [base for _, base in bases.values()], "trials": own}


def unpack(packed: dict[str, Any]) -> list[Trial]:
    def whole(pair: tuple[int, Config]) -> Config:
        return packed["bases"][pair[0]] | pair[1]

    return [
        Trial(**own | {"config": whole(own["config"]), "variants": [whole(one) for one in own["variants"]]})
        for own in packed["trials"]
    ]


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items with equal keys, each group and its items in order of appearance."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
