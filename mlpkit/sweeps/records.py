"""What passes between the driver and a job, as files in the job's folder: its plan, and then its record.

The record is written last, so a job that has one is finished.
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
from mlpkit.sweeps.folder import JOBS
from mlpkit.sweeps.trials import Trial

Row = dict[str, Any]  # One trial's results, by column.

PLAN = "plan.json"
RECORD = "record.json"
TENSORS = "tensors.safetensors"


@dataclass(frozen=True)
class Plan:
    """One job: a population, or the few of some ensembles.

    `work` is its weights times the rows that they are shown, summed over members.
    """

    out: Path
    number: int
    trials: Sequence[Trial]
    device: str
    data_hash: str
    work: float

    @property
    def folder(self) -> Path:
        return self.out / JOBS / str(self.number)

    def model(self, trial: int) -> Path:
        """Where an ensemble that may be chosen is kept."""
        return self.folder / f"{trial}.safetensors"

    def save(self) -> Path:
        own = {key: value for key, value in vars(self).items() if key != "out"}
        write_whole(self.folder / PLAN, json.dumps(own | {"trials": [vars(trial) for trial in self.trials]}))
        return self.folder / PLAN

    @classmethod
    def load(cls, path: Path) -> Self:
        own = json.loads(path.read_bytes())
        return cls(path.parents[2], **own | {"trials": [Trial(**trial) for trial in own["trials"]]})


@dataclass(frozen=True)
class Record:
    """A row for each of the plan's trials, in its order."""

    rows: list[Row]
    device: str = ""
    seconds: float = 0.0

    @classmethod
    def failed(cls, plan: Plan, reason: str) -> Self:
        return cls([{"status": "failed", "reason": reason} for _ in plan.trials])

    def save(
        self, plan: Plan, curves: Mapping[str, Tensor], weights: Mapping[int, Mapping[str, Tensor]]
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
            write_whole(plan.folder / TENSORS, safetensors.torch.save(apart))
        write_whole(plan.folder / RECORD, json.dumps(vars(self)))

    @classmethod
    def load(cls, plan: Plan) -> Self | None:
        path = plan.folder / RECORD
        return cls(**json.loads(path.read_bytes())) if path.exists() else None


def load_curves(plan: Plan, members: Sequence[int]) -> list[dict[str, Tensor]]:
    """For each of these positions in the plan: name -> (epochs,)."""
    with safe_open(plan.folder / TENSORS, "pt") as stored:
        names = [key for key in stored.offset_keys() if key.startswith("curves/")]
        curves = {key.removeprefix("curves/"): stored.get_slice(key) for key in names}
        return [{name: curve[member] for name, curve in curves.items()} for member in members]


def load_weights(plan: Plan, trial: int) -> dict[str, Tensor]:
    with safe_open(plan.folder / TENSORS, "pt") as stored:
        keys = [key for key in stored.offset_keys() if key.startswith(f"{trial}/")]
        return {key.partition("/")[2]: stored.get_tensor(key) for key in keys}
