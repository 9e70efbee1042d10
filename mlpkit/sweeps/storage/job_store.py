"""Where each trial of a run stands, by the records of its jobs."""

import json
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from mlpkit.files import write_whole
from mlpkit.sweeps.storage import checkpoints, folder
from mlpkit.sweeps.storage.records import FINISHED, PLAN, RECORD, Kept, Plan, Record, Row, job_folder

DROPPED = "dropped.json"
OPEN_JOBS = 64  # Whose tensors stay mapped.
PENDING: Row = {"status": "pending", "reason": ""}


class JobStore:
    """A later job's row for a trial replaces an earlier one's, unless that had finished it."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.rows: dict[int, Row] = {}
        self.homes: dict[int, tuple[int, int]] = {}  # A trial's job, and its place in that job's record.
        self.pauses: dict[tuple[int, int | None], Row] = {}  # By trial and epoch.
        self.devices: dict[int, str] = {}  # By job.
        self.dropped: set[int] = set()
        self.kept = lru_cache(OPEN_JOBS)(lambda job: Kept(job_folder(out, job)))
        numbers = self._jobs()
        self.next_job = max(numbers, default=-1) + 1
        for number in numbers:
            if record := Record.load(job_folder(out, number)):
                self.take(number, record)
        if (path := out / folder.TRIALS / DROPPED).exists():
            with folder.reading(path):
                self.dropped = set(json.loads(path.read_bytes()))

    def _jobs(self) -> list[int]:
        return sorted(int(path.name) for path in self.out.glob(f"{folder.JOBS}/*") if path.name.isdecimal())

    def take(self, job: int, record: Record) -> None:
        self.devices[job] = record.device
        for place, (trial, row) in enumerate(zip(record.trials, record.rows, strict=True)):
            if not self.finished(trial):
                self.rows[trial], self.homes[trial] = row, (job, place)
                if row["status"] == "paused":
                    self.pauses[trial, record.until] = row

    def finished(self, trial: int) -> bool:
        return self.rows.get(trial, PENDING)["status"] in FINISHED

    def row(self, trial: int) -> Row:
        row = self.rows.get(trial, PENDING)
        if row["status"] == "paused" and trial in self.dropped:
            return row | {"status": "dropped", "reason": "halving"}
        return row

    def at(self, trial: int, until: int | None) -> Row | None:
        """Its row when it paused at that epoch; or its last, if it needs no training to get there."""
        row = self.rows.get(trial, PENDING)
        there = row["status"] == "paused" and until is not None and row["epochs"] >= until
        return self.pauses.get((trial, until)) or (row if there or row["status"] in FINISHED else None)

    def drop(self, trials: Iterable[int]) -> None:
        self._note_dropped(self.dropped | {n for n in trials if self.row(n)["status"] == "paused"})

    def _note_dropped(self, dropped: set[int]) -> None:
        if dropped != self.dropped:
            write_whole(self.out / folder.TRIALS / DROPPED, json.dumps(sorted(dropped)))
            self.dropped = dropped

    def begin(self, plans: Sequence[Plan], until: int | None) -> list[Plan]:
        """Save the plans, each with a number that no job has had, and with its trials' checkpoints."""
        self._note_dropped(self.dropped.difference(t.number for plan in plans for t in plan.trials))
        holders: dict[int, list[str]] = {}
        for path in self._states():
            for trial in checkpoints.trials_in(path):
                holders.setdefault(trial, []).append(path.relative_to(self.out).as_posix())
        begun = []
        for plan in plans:
            states = sorted({path for trial in plan.trials for path in holders.get(trial.number, ())})
            begun.append(replace(plan, number=self.next_job, until=until, states=states))
            begun[-1].save()
            self.next_job += 1
        return begun

    def _states(self) -> list[Path]:
        return list(self.out.glob(f"{folder.JOBS}/*/{checkpoints.FILES}"))

    def tidy(self) -> None:
        """Remove the checkpoints that no trial will go on from, and the jobs that left nothing."""
        for path in self._states():
            if all(self.finished(n) or n in self.dropped for n in checkpoints.trials_in(path)):
                path.unlink()
        for number in self._jobs()[:-1]:  # The last one marks which numbers are taken.
            job = job_folder(self.out, number)
            if not (job / RECORD).exists() and [path.name for path in job.iterdir()] in ([], [PLAN]):
                shutil.rmtree(job)

    def trained_with(self) -> list[str]:
        used = {(row.get("engine"), self.devices[self.homes[n][0]]) for n, row in self.rows.items()}
        return sorted(f"engine={engine} device={device}" for engine, device in used if engine)
