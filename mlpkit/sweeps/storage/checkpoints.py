"""A job's checkpoints: each population's state, with its members named, so they can go on in any company."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from safetensors import safe_open

from mlpkit.files import write_whole
from mlpkit.sweeps.storage.folder import reading
from mlpkit.sweeps.storage.records import Plan
from mlpkit.training import Training
from mlpkit.training.options import Optimiser
from mlpkit.training.state import State

Name = tuple[int, int, int]  # A member's trial, variant and inner fold.

FILES = "state-*.safetensors"
SECONDS = 10.0  # The least time between checkpoints.
SHARE = 0.05  # Of the time, at most, goes into writing them.


def trials_in(path: Path) -> set[int]:
    return {trial for trial, _, _ in _names_in(path)}


def _names_in(path: Path) -> list[Name]:
    with reading(path), safe_open(path, "pt") as stored:
        return [tuple(name) for name in stored.get_tensor("members").tolist()]


class Checkpoints:
    """One job's. An ensemble's populations that have ended are saved with the one that is training."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.due = time.monotonic() + SECONDS
        self.unsaved: list[tuple[Sequence[Name], State]] = []

    def restore(self, run: Training, names: Sequence[Name]) -> None:
        """Move each member to the furthest point that any checkpoint has for it."""
        places = {name: place for place, name in enumerate(names)}
        # A scheduler may start a job again, which then finds checkpoints of its own.
        for path in (*(self.plan.out / path for path in self.plan.states), *self.plan.folder.glob(FILES)):
            if pairs := [(places[name], i) for i, name in enumerate(_names_in(path)) if name in places]:
                tensors = safetensors.torch.load_file(path)
                del tensors["members"]
                saved, (ours, theirs) = State.from_tensors(tensors), torch.tensor(pairs).T
                further = saved.epoch[theirs] > run.state.epoch[ours]
                run.state = run.state.with_room(saved.curves.shape[1])
                ours, rows = ours[further], saved[theirs[further]].tensors()
                for name, tensor in run.state.tensors().items():
                    within = tensor[:, : saved.curves.shape[1]] if name == "curves" else tensor
                    within[ours] = rows[name].to(tensor)

    def ended(self, run: Training, names: Sequence[Name]) -> None:
        self.unsaved.append((names, run.state))

    def save_if_due(self, run: Training, names: Sequence[Name]) -> None:
        if (began := time.monotonic()) >= self.due:
            self.save()
            if not run.done:
                self._write(names, run.state)
            now = time.monotonic()
            self.due = now + max(SECONDS, (now - began) / SHARE)

    def save(self) -> None:
        while self.unsaved:
            self._write(*self.unsaved.pop())

    def _write(self, names: Sequence[Name], state: State) -> None:
        tensors = state.tensors() | {"members": torch.tensor(names)}
        tensors["curves"] = state.curves[:, : int(state.epoch.max())]
        path = self.plan.folder / FILES.replace("*", "-".join(map(str, (*names[0], len(names)))))
        write_whole(path, safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()}))


@dataclass(frozen=True)
class _Unhurried(Optimiser):
    """Its schedule runs over `epochs`: (members,), wherever training stops."""

    epochs: np.ndarray

    def rates(self, members: np.ndarray, epoch: np.ndarray, epochs: np.ndarray) -> np.ndarray:
        return super().rates(members, epoch, self.epochs[members, None])


def pause_at(run: Training, epoch: int) -> None:
    """Have `run` stop at `epoch`, just as it would have been there on its way to the end."""
    run.optimiser = _Unhurried(**vars(run.optimiser), epochs=run.epochs)
    run.epochs = np.minimum(run.epochs, epoch)
