"""config.yaml: a Hydra config that repeats a run, with the defaults that its trials shared written out."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf
from omegaconf import OmegaConf

from mlpkit.sweeps.config.flat import AUTO, nest
from mlpkit.sweeps.config.grid import Outline
from mlpkit.sweeps.config.keys import COMMON, OWNERS
from mlpkit.sweeps.config.trials import Trial
from mlpkit.sweeps.storage.folder import JOBS

PRIMARY = "mlpkit"
GROUPS = ("model", "optim", "task")
SEARCH_KEYS = ("n_trials", "halving", "seed", "round")


def describe(
    hydra: HydraConf, outlines: Sequence[Outline], params: Mapping[str, str], trials: Sequence[Trial]
) -> str:
    """`params` are the overrides by which the trials differ. The rest is written out as values."""
    chosen = [
        {f"override {group}": name}
        for group in GROUPS
        if (name := outlines[0].choices.get(group)) and all(one.choices[group] == name for one in outlines)
    ]
    own: dict[str, Any] = {}
    folders = [source.path for source in hydra.runtime.config_sources if source.schema == "file"]
    # A run that is itself a repeat does not depend on the folder of the first.
    if folders := [f"file://{path}" for path in dict.fromkeys(folders) if not (Path(path) / JOBS).exists()]:
        own["searchpath"] = folders
    if params:
        own |= {"mode": "MULTIRUN", "sweeper": {"params": dict(params)}}
        own["sweeper"] |= {key: value for key in SEARCH_KEYS if (value := hydra.sweeper.get(key))}
    values = nest(dict(_shared(outlines, params, trials))) | ({"hydra": own} if own else {})
    text = OmegaConf.to_yaml({"defaults": [PRIMARY, "_self_", *chosen]} | values)
    return f"# Repeat this run with: mlpkit train config.yaml\n{text}"


def _shared(
    outlines: Sequence[Outline], params: Mapping[str, str], trials: Sequence[Trial]
) -> Iterator[tuple[str, Any]]:
    swept = [f"{key.lstrip('+')}." for key in params if not key.startswith("+") or key.startswith("++")]
    for key, value in outlines[0].values.items():
        if key == "out" or (key in params and (key in COMMON or key in OWNERS)):
            continue
        group, _, name = key.partition(".")
        # What only restates a group's choice is left out, so that an override can choose again.
        restates = str(value).rpartition(".")[2].lower() == outlines[0].choices.get(group)
        if restates and (key == "optim.name" or (name == "_target_" and value.startswith("mlpkit."))):
            continue
        if any(key not in one.values for one in outlines):
            continue
        if any(name.startswith(f"{key}.") for name in swept):
            yield key, value  # The sweep needs something to override.
        elif all(one.values[key] == value for one in outlines):
            # An ensemble treats a value that is set otherwise than one that it chose.
            plain = value == AUTO and not any(trial.variants for trial in trials)
            settled = [trial.config[key] for trial in trials if key in trial.config] if plain else []
            yield key, settled[0] if settled and settled.count(settled[0]) == len(settled) else value
