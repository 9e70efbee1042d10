"""What passes between the driver and a job, as files in the job's folder: its plan, and then its record.

The record is written last, so a job that has one has ended.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
from safetensors import safe_open
from torch import Tensor

from mlpkit.files import write_whole
from mlpkit.sweeps.config.trials import Trial, pack, unpack
from mlpkit.sweeps.storage.folder import JOBS, reading

Row = dict[str, Any]  # One trial's results, by column.

PLAN = "plan.json"
RECORD = "record.json"
TENSORS = "tensors.safetensors"
FINISHED = ("ok", "diverged")  # The statuses that no later run changes.
LOST = ("failed", "diverged")


@dataclass(frozen=True)
class Plan:
    """One job: a population, or the few of some ensembles.

    `work` is its weights times the rows that they are shown, summed over members. It pauses at the epoch
    `until`. `states` are the checkpoints, by their paths within `out`, in which its trials may have begun.
    """

    out: Path
    number: int
    trials: Sequence[Trial]
    device: str
    data_hash: str
    work: float
    until: int | None = None
    states: Sequence[str] = ()

    @property
    def folder(self) -> Path:
        return job_folder(self.out, self.number)

    def save(self) -> Path:
        own = {key: value for key, value in vars(self).items() if key != "out"}
        write_whole(self.folder / PLAN, json.dumps(own | pack(self.trials)))
        return self.folder / PLAN

    @classmethod
    def load(cls, path: Path) -> Self:
        own = json.loads(path.read_bytes())
        own["trials"] = unpack(own)
        del own["bases"]
        return cls(path.parents[2], **own)


def job_folder(out: Path, number: int) -> Path:
    return out / JOBS / str(number)


def ensemble_file(job: Path, trial: int) -> Path:
    """Where an ensemble that may be chosen is kept."""
    return job / f"{trial}.safetensors"


@dataclass(frozen=True)
class Record:
    """A row for each of `trials`, which are numbers."""

    trials: list[int]
    rows: list[Row]
    until: int | None = None
    device: str = ""
    seconds: float = 0.0

    def save(
        self, job: Path, curves: Mapping[str, Tensor], weights: Mapping[int, Mapping[str, Tensor]]
    ) -> None:
        """curves: name -> (trials, epochs).

        weights: by trial number, a network's state dictionary or an ensemble's out-of-fold answers.
        """
        tensors = {f"curves/{name}": curve for name, curve in curves.items()}
        tensors |= {
            f"{trial}/{name}": tensor for trial, state in weights.items() for name, tensor in state.items()
        }
        if tensors:
            apart = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
            write_whole(job / TENSORS, safetensors.torch.save(apart))
        write_whole(job / RECORD, json.dumps(vars(self)))

    @classmethod
    def load(cls, job: Path) -> Self | None:
        if not (path := job / RECORD).exists():
            return None
        with reading(path):
            return cls(**json.loads(path.read_bytes()))


class Kept:
    """The curves and weights that came with a job's record."""

    def __init__(self, job: Path) -> None:
        with reading(job / TENSORS):
            self.stored = safe_open(job / TENSORS, "pt")
        self.names: dict[str, list[str]] = {}
        for key in self.stored.offset_keys():
            owner, _, name = key.partition("/")
            self.names.setdefault(owner, []).append(name)

    def curves(self, places: Sequence[int]) -> list[dict[str, Tensor]]:
        """For each of these places in the record: name -> (epochs,)."""
        curves = {name: self.stored.get_slice(f"curves/{name}") for name in self.names["curves"]}
        return [{name: curve[place] for name, curve in curves.items()} for place in places]

    def weights(self, trial: int) -> dict[str, Tensor]:
        return {name: self.stored.get_tensor(f"{trial}/{name}") for name in self.names[str(trial)]}
