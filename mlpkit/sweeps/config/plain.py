"""A grid of built-in choices from plain Python, for where there is no Hydra. `driver.conduct` trains it."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from mlpkit.errors import InputError, check_choice
from mlpkit.sweeps.config.defaults import automatic, read
from mlpkit.sweeps.config.flat import Config, flatten
from mlpkit.sweeps.config.keys import CHOICES, checked, unknown_key
from mlpkit.sweeps.config.trials import Proposal, check_size


def propose(grid: Mapping[str, Iterable[Any]]) -> list[Proposal]:
    """Every combination of values, such as `{"task": ["faces"], "seed": range(64)}`."""
    axes = {key: _values(key, values) for key, values in grid.items()}
    check_size(math.prod(map(len, axes.values())))
    proposals, unused = [], dict.fromkeys(key for key in axes if key not in CHOICES)
    for combination in itertools.product(*axes.values()):
        given = dict(zip(axes, combination, strict=True))
        config = _composed(tuple((group, given[group]) for group in CHOICES if group in given))
        values = {key: value for key, value in given.items() if key in config}
        swept = {key: given[key] for key in axes if len(axes[key]) > 1 and (key in values or key in CHOICES)}
        proposals.append(Proposal(checked(config | values, automatic()), swept))
        unused = {key: None for key in unused if key not in values}
    for key in unused:
        raise unknown_key(key, config)
    return proposals


def _values(key: str, given: Iterable[Any]) -> Sequence[Any]:
    """As a config holds them: NumPy's numbers as Python's, tuples as lists and paths as text."""
    if isinstance(given, range) and given:
        return given
    if isinstance(given, str) or not isinstance(given, Iterable) or not (values := list(given)):
        raise InputError(f"{key} needs a list of one or more values, got {given!r}.")
    return json.loads(
        json.dumps(values, default=lambda one: one.tolist() if hasattr(one, "tolist") else str(one))
    )


@cache
def _composed(picks: tuple[tuple[str, str], ...]) -> Config:
    primary, given = read("mlpkit.yaml"), dict(picks)
    for group, name in given.items():
        check_choice(group, name, CHOICES[group])
    chosen = _choices(primary)
    chosen |= _choices(read(f"task/{(chosen | given)['task']}.yaml")) | given
    nested = primary | {
        group: primary.get(group, {}) | read(f"{group}/{chosen[group]}.yaml") for group in CHOICES
    }
    return {
        key: value
        for key, value in flatten(nested).items()
        if key.split(".")[-1] not in ("defaults", "hydra")
    }


def _choices(file: dict[str, Any]) -> dict[str, str]:
    entries = [entry for entry in file.get("defaults", ()) if isinstance(entry, dict)]
    named = [(key.removeprefix("override /"), name) for entry in entries for key, name in entry.items()]
    return {key.partition("@")[0]: name for key, name in named}
