"""Fill in a config's `auto` values by the rules in conf/defaults.yaml."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from mlpkit.sweeps.config.flat import AUTO, Config
from mlpkit.sweeps.config.keys import checked, choices

HIDDEN_LAYER_KEYS = ("model.activation", "model.dropout")
_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader  # The first is many times as fast.


@cache
def read(name: str) -> Any:
    """A file of the built-in config. Callers share the result, and must not change it."""
    return yaml.load(files("mlpkit.conf").joinpath(name).read_text("utf-8"), _LOADER)


def rules() -> list[dict[str, Config]]:
    return read("defaults.yaml")


@cache
def automatic() -> frozenset[str]:
    """The keys that have a default."""
    return frozenset(key for rule in rules() for key in rule["then"])


def settle(config: Config, classification: bool) -> Config:
    """`config` with no `auto` left that a rule can fill, and only the keys that bear on its training."""
    chosen = choices(config)
    own = tuple(f"{name}." for name, choice in chosen.items() if choice == "own")
    unset = {key for key in automatic() if config.get(key) == AUTO and not key.startswith(own)}
    values = config | chosen | {"kind": "classification" if classification else "regression"}
    for rule in rules():
        for key, wanted in rule["when"].items():
            if values.get(key, AUTO) not in (wanted if isinstance(wanted, list) else (wanted,)):
                break
        else:
            values |= {key: value for key, value in rule["then"].items() if key in unset}
    settled = checked({key: values[key] for key in config})
    if not classification:
        settled["train.targets"] = settled["train.class_weight"] = None
    if chosen["model"] != "own":
        hidden = settled["model.hidden"]
        if isinstance(hidden, list) and len(hidden) < 2:
            settled["model.hidden"] = sum(hidden)
        if not hidden:
            settled = {key: value for key, value in settled.items() if key not in HIDDEN_LAYER_KEYS}
    return settled
