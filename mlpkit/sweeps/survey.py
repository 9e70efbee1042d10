"""What a run knows of its tasks' data, and whether a command fits the folder that it goes on in."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

from mlpkit.sweeps.building import Tasks, describe_data, task_key
from mlpkit.sweeps.config import PATH_KEYS, Config, code_named
from mlpkit.sweeps.roster import Data, Roster, data_change
from mlpkit.sweeps.trials import Proposal, Trial
from mlpkit.sweeps.variants import Shape


class Survey:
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

    def misfits(self, roster: Roster, drafts: Sequence[Trial]) -> list[str]:
        """Why `drafts` are of another run than `roster`. Changed data comes first, as defaults follow it."""
        known = roster.data
        if found := self._changes(roster, filter(self.data.__contains__, known)) or roster.differences(
            drafts
        ):
            return found
        # A folder may come from anyone, and its trials are about to be built.
        stored, asked = (
            code_named(config for trial in trials for config in (trial.config, *trial.variants))
            for trials in (roster.trials, drafts if roster.trials else ())
        )
        if stored - asked:
            return [f"it names code that this command does not, {min(stored - asked)}"]
        if known.keys() - self.data.keys():
            for trial in roster.trials:
                self.shape(trial.config)
        return self._changes(roster, known)

    def _changes(self, roster: Roster, keys: Iterable[str]) -> list[str]:
        changes = (data_change(roster.data[key], self.data[key]) for key in keys)
        return list(islice(filter(None, changes), 1))


def respelled(proposals: Sequence[Proposal], roster: Roster) -> Sequence[Proposal]:
    """Each file under the name by which the run knows it, so that `./t.csv` goes on from `t.csv`."""
    known = {key: dict.fromkeys(trial.config.get(key) for trial in roster.trials) for key in PATH_KEYS}

    @cache
    def name(key: str, path: str) -> str:
        same = (old for old in known[key] if isinstance(old, str) and _real(old) == _real(path))
        return path if path in known[key] else next(same, path)

    def changed(proposal: Proposal) -> Proposal:
        paths = {k: name(k, path) for k in PATH_KEYS if isinstance(path := proposal.config.get(k), str)}
        return replace(proposal, config=proposal.config | paths) if paths else proposal

    return list(map(changed, proposals)) if roster.trials else proposals


def _real(path: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111  Path's own raises for ~notes.
