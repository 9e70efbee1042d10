"""`mlpkit rerun`: one trial of a run, from its settled config, in a folder of its own."""

import sys
from pathlib import Path

import yaml

from mlpkit.errors import InputError
from mlpkit.sweeps import folder
from mlpkit.sweeps.building import describe_data, task_key
from mlpkit.sweeps.config import DEVICE, Config, code_named
from mlpkit.sweeps.driver import Outcome, Run
from mlpkit.sweeps.roster import Roster, data_change
from mlpkit.sweeps.trials import Proposal


def rerun(
    run: Path, number: int, out: Path | None = None, device: str | None = None, trust: bool = False
) -> Outcome:
    """Its callbacks and loggers stay behind, as they may write to the first run's folder."""
    if not folder.read_facts(run):
        raise InputError(f"{run} holds no run. Give the folder that has results.csv.")
    roster = Roster.load(run)
    if not 0 <= number < len(roster.trials):
        raise InputError(f"{run} has trials 0 to {len(roster.trials) - 1}, got {number}.")
    if device and not DEVICE.accepts(device):
        raise InputError(f"--device must be {DEVICE.wanted}, got {device}.")
    trial, out = roster.trials[number], out or Path(folder.new_name())
    if folder.read_facts(out) and Roster.load(out).trials[1:]:
        raise InputError(f"{out} holds a sweep. Give another --out.")
    if not trust and code_named([trial.config, *trial.variants]):
        raise InputError(f"Trial {number} runs code that {run} names. If you trust that folder, add --trust.")
    changes: Config = {
        "out": str(out),
        "callbacks": {},
        "logger": {},
        "device": device or trial.config["device"],
    }
    proposal = Proposal(trial.config | changes, variants=[variant | changes for variant in trial.variants])
    paths = list(sys.path)
    sys.path += [*_config_folders(run), str(Path.cwd())] if trust else []
    try:
        with Run(out) as again:
            before = roster.data[task_key(trial.config)]
            if change := data_change(before, describe_data(trial.config, again.tasks)):
                raise InputError(f"Since {run} was trained, {change}. Restore it, or use mlpkit train.")
            again.train([proposal])
            return again.finish()
    finally:
        sys.path[:] = paths


def _config_folders(run: Path) -> list[str]:
    """Where the modules of a user's own task and model may lie."""
    if not (path := run / folder.CONFIG).exists():
        return []
    with folder.reading(path):
        named = yaml.safe_load(path.read_bytes()).get("hydra", {}).get("searchpath", ())
        return [name.removeprefix("file://") for name in named]
