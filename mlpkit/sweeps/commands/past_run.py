"""What the commands that take a run's folder share: its trials, and the code that those may name."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from mlpkit.errors import InputError
from mlpkit.sweeps.config.keys import code_named
from mlpkit.sweeps.config.trials import Trial
from mlpkit.sweeps.storage import folder
from mlpkit.sweeps.storage.trial_store import TrialStore


def read_trials(run: Path, number: int | None) -> TrialStore:
    """`number`, if given, must be one of them."""
    if not folder.read_facts(run):
        raise InputError(f"{run} holds no run. Give the folder that has results.csv.")
    trial_store = TrialStore.load(run)
    if number is not None and not 0 <= number < len(trial_store.trials):
        raise InputError(f"{run} has trials 0 to {len(trial_store.trials) - 1}, got {number}.")
    return trial_store


@contextmanager
def trusting(run: Path, trial: Trial, trust: bool) -> Iterator[None]:
    """Refuse a trial with a user's own task or model or, with `trust`, let their modules be found."""
    if not trust and code_named([trial.config, *trial.variants]):
        raise InputError(
            f"Trial {trial.number} runs code that {run} names. If you trust that folder, add --trust."
        )
    paths = list(sys.path)
    sys.path += [*_config_folders(run), str(Path.cwd())] if trust else []
    try:
        yield
    finally:
        sys.path[:] = paths


def _config_folders(run: Path) -> list[str]:
    if not (path := run / folder.CONFIG).exists():
        return []
    with folder.reading(path):
        named = yaml.safe_load(path.read_bytes()).get("hydra", {}).get("searchpath", ())
        return [name.removeprefix("file://") for name in named]
