"""Every trial that a run was ever asked for. Each keeps its number, and none is entered twice."""

import json
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from mlpkit.files import write_whole
from mlpkit.overrides import spell
from mlpkit.sweeps.config.flat import Config
from mlpkit.sweeps.config.keys import CHOICES, choices
from mlpkit.sweeps.config.trials import INCIDENTAL, REPEATS, Trial, comparable, grouped, pack, unpack
from mlpkit.sweeps.storage import folder

Data = dict[str, Any]  # What `tasks.describe_data` says of one task.

SHOWN_DIFFERENCES = 3


class TrialStore:
    """`trials[n]` has the number n. `data` describes each task's data, by `tasks.task_key`."""

    def __init__(self) -> None:
        self.trials: list[Trial] = []
        self.data: dict[str, Data] = {}
        self._twins: dict[bytes, list[int]] = {}
        self._keys: dict[str, None] = {}  # All that were ever swept.
        self._settings: dict[Hashable, int] = {}
        self._saved_trials = self._saved_data = 0

    @classmethod
    def load(cls, out: Path) -> Self:
        trial_store = cls()
        while (path := trial_store._next_file(out)).exists():
            with folder.reading(path):
                stored = json.loads(path.read_bytes())
                trials = unpack(stored)
                trial_store.data |= stored["data"]
                trial_store._learn_keys(trials)
                for trial in trials:
                    trial_store._append(trial, trial.identity())
            trial_store._saved_trials, trial_store._saved_data = (
                len(trial_store.trials),
                len(trial_store.data),
            )
        return trial_store

    @property
    def grown(self) -> bool:
        return len(self.trials) > self._saved_trials

    def save(self, out: Path) -> None:
        """The trials entered since the last time go into a new file, named after the first of them."""
        if self.grown:
            data = dict(list(self.data.items())[self._saved_data :])
            stored = pack(self.trials[self._saved_trials :]) | {"data": data}
            write_whole(self._next_file(out), json.dumps(stored))
            self._saved_trials, self._saved_data = len(self.trials), len(self.data)

    def _next_file(self, out: Path) -> Path:
        return out / folder.TRIALS / f"{self._saved_trials}.json"

    def enter(self, drafts: Sequence[Trial]) -> list[int]:
        """Each draft's number. A known trial takes its draft's incidental keys."""
        self._learn_keys(drafts)
        numbers, earlier, renamed = [], len(self.trials), False
        for draft in drafts:
            identity = draft.identity()
            if (known := self._find(draft, identity)) is None:
                numbers.append(self._append(draft, identity))
                continue
            numbers.append(known.number)
            if known.number < earlier:
                swept = self._swept(draft, known.swept | draft.swept, self._keys)
                renamed |= swept != known.swept
                self.trials[known.number] = replace(
                    draft, number=known.number, setting=known.setting, swept=swept
                )
        if renamed:
            self._relabel()
        return numbers

    def _find(self, draft: Trial, identity: bytes) -> Trial | None:
        """A swept incidental key, as in `device=cpu,cuda`, does tell trials apart."""
        telling = [name for key in draft.swept if (name := key.partition(".")[0]) in INCIDENTAL]
        twins = (self.trials[number] for number in self._twins.get(identity, ()))
        return next((one for one in twins if all(one.config[k] == draft.config[k] for k in telling)), None)

    def _append(self, trial: Trial, identity: bytes) -> int:
        self._twins.setdefault(identity, []).append(number := len(self.trials))
        self.trials.append(self._labelled(trial, number))
        return number

    def _learn_keys(self, trials: Iterable[Trial]) -> None:
        known = len(self._keys)
        self._keys |= {key: None for trial in trials for key in trial.swept}
        if len(self._keys) > known:
            self._relabel()

    def _relabel(self) -> None:
        self._settings = {}
        self.trials = [self._labelled(trial, trial.number) for trial in self.trials]

    def _labelled(self, trial: Trial, number: int) -> Trial:
        swept = self._swept(trial, trial.swept, self._keys)
        label = tuple((key, comparable(value)) for key, value in swept.items() if key not in REPEATS)
        setting = self._settings.setdefault((repr(label), trial.final), len(self._settings))
        return Trial(number, setting, trial.config, swept, trial.overrides, trial.variants, trial.final)

    @staticmethod
    def _swept(trial: Trial, own: Config, keys: Iterable[str]) -> Config:
        """A trial has a value too for a key that only another command swept."""
        return {
            key: own[key] if key in own else (choices(trial.config) if key in CHOICES else trial.config)[key]
            for key in keys
            if key in own or key in CHOICES or key in trial.config
        }

    def differences(self, drafts: Sequence[Trial]) -> list[str]:
        """How `drafts` change what the earlier trials had fixed. Further values of a key change nothing."""
        earlier = [trial for trial in self.trials if not trial.final]
        if not earlier:
            return []
        before, now = _values(earlier), _values(drafts)
        found = [
            _change(key, next(iter(values.values())), list(now[key].values()))
            for key, values in before.items()
            if len(values) == 1 and key in now and values.keys().isdisjoint(now[key])
        ]
        if found:
            return found[:SHOWN_DIFFERENCES]
        # A default or an interpolation can make a fixed setting differ from trial to trial.
        keys = self._keys | {key: None for draft in drafts for key in draft.swept}
        for apart in ((), REPEATS):  # The same seed is compared in full, and another by its setting.
            named = [key for key in keys if key not in apart]
            olds, news = (self._by_label(trials, named) for trials in (earlier, drafts))
            for label, own in news.items():
                if label in olds and (new := next((t for t in own if t.identity() not in self._twins), None)):
                    varied = (
                        k for side in (olds[label], own) for k, v in _values(side).items() if len(v) > 1
                    )
                    old = olds[label][0]
                    if found := _changes(old, new, {*INCIDENTAL, *apart, *varied}):
                        return [f"in trial {old.number}, {one}" for one in found]
        return []

    def _by_label(self, trials: Sequence[Trial], keys: Sequence[str]) -> dict[Hashable, list[Trial]]:
        def label(trial: Trial) -> Hashable:
            return comparable(self._swept(trial, trial.swept, keys))

        return {label(own[0]): own for own in grouped(trials, label)}


def data_change(before: Data, now: Data) -> str:
    """What has changed, if anything."""
    if before.get("init") != now.get("init"):
        return "the model in model.init has changed"
    if before["hash"] == now["hash"]:
        return ""
    sizes = [
        f"{before[name]:,} {name} then, {now[name]:,} now"
        for name in ("rows", "inputs", "outputs")
        if before[name] != now[name]
    ]
    how = ", and ".join(sizes) or f"hash {before['hash'][:12]} then, {now['hash'][:12]} now"
    return f"the data of {now['task']} has changed ({how})"


def _values(trials: Sequence[Trial]) -> dict[str, dict[Hashable, Any]]:
    values: dict[str, dict[Hashable, Any]] = {}
    first = trials[0].config
    for trial in trials:
        for key, value in trial.config.items():
            if key not in INCIDENTAL and (key not in values or value is not first.get(key, ...)):
                values.setdefault(key, {})[comparable(value)] = value
    return values


def _changes(old: Trial, new: Trial, ignored: set[str]) -> list[str]:
    for one, other in zip((old.config, *old.variants), (new.config, *new.variants), strict=False):
        found = [
            _change(key, one.get(key), [other.get(key)])
            for key in one | other
            if key not in ignored and comparable(one.get(key)) != comparable(other.get(key))
        ]
        if found:
            return found[:SHOWN_DIFFERENCES]
    if len(old.variants) == len(new.variants):
        return []
    return [f"the ensemble had {len(old.variants)} variants and now has {len(new.variants)}"]


def _change(key: str, before: Any, now: Sequence[Any]) -> str:
    return f"{key} was {spell(before)} and is now {','.join(map(spell, now[:3]))}{',...' * (len(now) > 3)}"
