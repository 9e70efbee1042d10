"""What a run knows of its tasks' data, and whether a command fits the folder that it goes on in."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

from mlpkit.sweeps.config.flat import Config
from mlpkit.sweeps.config.keys import PATH_KEYS, code_named
from mlpkit.sweeps.config.trials import Proposal, Trial
from mlpkit.sweeps.config.variants import Shape
from mlpkit.sweeps.planning.tasks import Tasks, describe_data, task_key
from mlpkit.sweeps.storage.trial_store import Data, TrialStore, data_change


class DataSurvey:
    """`data` describes each task met so far, by its `task_key`. `accounts` say how users' files were read."""

    def __init__(self, tasks: Tasks) -> None:
        self.tasks = tasks
        self.data: dict[str, Data] = {}
        self.accounts: dict[str, None] = {}
        self._shapes: dict[str, Shape] = {}

    def shape(self, config: Config) -> Shape:
        if (key := task_key(config)) not in self._shapes:
            task = self.tasks(config)
            self._shapes[key], self.data[key] = self.tasks.shape(config), describe_data(config, self.tasks)
            if task.origin:
                init = f"\nEncoded as for the model in {config['model.init']}" * bool(config["model.init"])
                self.accounts[task.origin.account + init] = None
        return self._shapes[key]

    def misfits(self, trial_store: TrialStore, drafts: Sequence[Trial]) -> list[str]:
        """Why `drafts` are of another run than `trial_store`. Changed data comes first, as defaults follow it."""
        known = trial_store.data
        if found := self._changes(
            trial_store, filter(self.data.__contains__, known)
        ) or trial_store.differences(drafts):
            return found
        # A folder may come from anyone, and its trials are about to be built.
        stored, asked = (
            code_named(config for trial in trials for config in (trial.config, *trial.variants))
            for trials in (trial_store.trials, drafts if trial_store.trials else ())
        )
        if stored - asked:
            return [f"it names code that this command does not, {min(stored - asked)}"]
        if known.keys() - self.data.keys():
            for trial in trial_store.trials:
                self.shape(trial.config)
        return self._changes(trial_store, known)

    def _changes(self, trial_store: TrialStore, keys: Iterable[str]) -> list[str]:
        changes = (data_change(trial_store.data[key], self.data[key]) for key in keys)
        return list(islice(filter(None, changes), 1))


def respelled(proposals: Sequence[Proposal], trial_store: TrialStore) -> Sequence[Proposal]:
    """Each file under the name by which the run knows it, so that `./t.csv` goes on from `t.csv`."""
    known = {key: dict.fromkeys(trial.config.get(key) for trial in trial_store.trials) for key in PATH_KEYS}

    @cache
    def name(key: str, path: str) -> str:
        same = (old for old in known[key] if isinstance(old, str) and _real(old) == _real(path))
        return path if path in known[key] else next(same, path)

    def changed(proposal: Proposal) -> Proposal:
        paths = {k: name(k, path) for k in PATH_KEYS if isinstance(path := proposal.config.get(k), str)}
        return replace(proposal, config=proposal.config | paths) if paths else proposal

    return list(map(changed, proposals)) if trial_store.trials else proposals


def _real(path: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111  Path's own raises for ~notes.
