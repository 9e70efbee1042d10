"""A trial's config: a flat dictionary such as `{"model.hidden": 3, "seed": 0}`."""

from collections.abc import Mapping
from typing import Any

Config = dict[str, Any]
SECTIONS = ("task", "model", "optim", "train", "augment")
AUTO = "auto"
ALL_ROWS = "all"  # As `task.fold`.


def flatten(nested: Mapping[Any, Any]) -> Config:
    flat: Config = {}
    for key, value in nested.items():
        if key in SECTIONS and isinstance(value, dict):
            flat |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            flat[str(key)] = value
    return flat


def nest(config: Config) -> dict[str, Any]:
    plain = {key: value for key, value in config.items() if key.partition(".")[0] not in SECTIONS}
    return {name: keys for name in SECTIONS if (keys := section(config, name))} | plain


def section(config: Config, name: str) -> dict[str, Any]:
    return {key[len(name) + 1 :]: value for key, value in config.items() if key.startswith(f"{name}.")}


def listed(objects: Any) -> list[Any]:
    """Callbacks or loggers, given as one, as a list or by name. One that is null is switched off."""
    if isinstance(objects, dict) and "_target_" not in objects:
        objects = list(objects.values())
    return [item for item in (objects if isinstance(objects, list) else [objects]) if item is not None]
