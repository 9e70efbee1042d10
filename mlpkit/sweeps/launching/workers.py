"""Jobs in other processes, perhaps on other machines: what a worker does, and how the driver hears of it.

They speak through files, as `out` is all that they are sure to share. A job writes its notes into a folder
that lasts as long as its launch, so a job whose driver has stopped or been replaced finds it gone, and stops.
"""

import json
import os
import secrets
import shutil
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mlpkit.errors import InputError
from mlpkit.importing import lasting_imports
from mlpkit.sweeps.running.progress import OnProgress, Progress

NOTE_SECONDS = 1.0
NOTES = ".workers"


def _variables(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


@dataclass(frozen=True)
class Worker:
    """The task function of a launch. Its job's config has `share`, a position in `shares`.

    `shares` has each job's plan files. `cards` is how many GPUs the jobs divide among themselves, or None
    where the launcher gives each job its own. `gpu` is whether a job may use one at all.
    """

    shares: list[list[Path]]
    notes: Path
    threads: int | None
    gpu: bool
    cards: int | None
    folder: Path = field(default_factory=Path.cwd)
    import_paths: list[str] = field(default_factory=lambda: [path for path in sys.path if path])
    variables: dict[str, str] = field(
        default_factory=lambda: _variables("MLPKIT_DATA", "CUDA_VISIBLE_DEVICES")
    )

    def __call__(self, cfg: Any) -> None:
        try:
            with suppress(_Dismissed):
                self._work(cfg.share)
        except InputError as error:
            message = f"A worker on {socket.gethostname()}: {error}"
            try:
                _Notes(self.notes / str(cfg.share)).write(error=message)
            except _Dismissed:
                print(message, file=sys.stderr, flush=True)  # Ray shows this on the driver's terminal.
            raise InputError(message) from None

    def _work(self, share: int) -> None:
        if not os.access(path := self.shares[share][0], os.R_OK) or not os.access(path.parent, os.W_OK):
            raise InputError(
                f"Cannot read and write {path.parent}. Put out= where every worker sees it at the same path."
            )
        notes = _Notes(self.notes / str(share))
        notes.write()
        self._settle_in()

        with lasting_imports():
            import torch
            from threadpoolctl import threadpool_limits

            from mlpkit.sweeps.planning.tasks import Tasks
            from mlpkit.sweeps.running import gpus
            from mlpkit.sweeps.running.fitting import quiet_lightning
            from mlpkit.sweeps.running.jobs import run_job
            from mlpkit.sweeps.storage.records import Plan

        plans, tasks = [Plan.load(path) for path in self.shares[share]], Tasks()
        threads = torch.get_num_threads()
        try:
            torch.set_num_threads(self.threads or threads)
            with quiet_lightning(), threadpool_limits(self.threads):
                for plan in {plan.data_hash: plan for plan in plans}.values():
                    try:
                        tasks(plan.trials[0].config)
                    except (InputError, OSError) as error:
                        raise InputError(f"Cannot load the data. {error}") from error
                for device in dict.fromkeys(plan.device for plan in plans):
                    own = [plan for plan in plans if plan.device == device]
                    place = self.device(device, share)
                    streams = gpus.STREAMS if place.startswith("cuda") else 1
                    gpus.overlap(partial(run_job, tasks=tasks), own, place, notes.report, streams)
        except KeyboardInterrupt:
            notes.write()  # Raises if the driver caused it.
            raise
        finally:
            torch.set_num_threads(threads)  # joblib runs a lone job in the driver's process.

    def _settle_in(self) -> None:
        """Paths and names mean here what they meant to the driver."""
        with suppress(OSError):
            os.chdir(self.folder)
        sys.path.extend(path for path in self.import_paths if path not in sys.path)
        if data := self.variables.get("MLPKIT_DATA"):
            os.environ.setdefault("MLPKIT_DATA", data)
        if self.cards:  # submitit's local executor has replaced the variable.
            os.environ.pop("CUDA_VISIBLE_DEVICES", None)
            os.environ.update(self.variables)

    def device(self, planned: str, share: int) -> str:
        if not self.gpu:
            return "cpu"
        if planned == "cuda":
            return f"cuda:{share % (self.cards or 1)}"
        return planned if self.cards or not planned.startswith("cuda") else "cuda:0"


class _Dismissed(Exception):
    """The launch is over."""


class _Notes:
    def __init__(self, path: Path) -> None:
        self.path, self.written = path, 0.0
        self.progress: dict[int, Progress] = {}

    def report(self, progress: Progress) -> None:
        """A note holds all that has been said of each plan, as the driver may miss one."""
        urgent = progress.lost or progress.done == 1
        if last := self.progress.get(progress.job):
            lost = [*last.lost, *progress.lost]
            progress = (progress if progress.engine else last)._replace(done=progress.done, lost=lost)
        self.progress[progress.job] = progress
        if urgent or time.monotonic() - self.written >= NOTE_SECONDS:
            try:
                self.write()
            except _Dismissed:
                raise KeyboardInterrupt from None

    def write(self, error: str = "") -> None:
        draft = self.path.with_suffix(".draft")
        try:
            draft.write_text(json.dumps({"progress": list(self.progress.values()), "error": error}))
            draft.replace(self.path)
        except FileNotFoundError:
            raise _Dismissed from None
        except OSError:
            pass  # On a full disk, the job's own files will say so.
        self.written = time.monotonic()


@contextmanager
def listening(jobs: Path, report: OnProgress) -> Iterator[Path]:
    """A new folder for notes, whose progress goes to `report` and whose errors are shown as they come."""
    shutil.rmtree(jobs / NOTES, ignore_errors=True)
    notes = jobs / NOTES / secrets.token_hex(4)
    notes.mkdir(parents=True)
    over, said = threading.Event(), {""}
    heard: dict[int, list[Any]] = {}

    def listen() -> None:
        while not over.wait(NOTE_SECONDS):
            for path in notes.glob("*[0-9]"):
                # A network's file system may lose a note as it is replaced. The driver will meet a full disk itself.
                with suppress(OSError, InputError):
                    note = json.loads(path.read_bytes())
                    for progress in note["progress"]:
                        if heard.get(progress[0]) != progress:
                            heard[progress[0]] = progress
                            report(Progress(*progress))
                    if note["error"] not in said:
                        said.add(note["error"])
                        print(note["error"], file=sys.stderr, flush=True)

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield notes
    finally:
        over.set()
        listener.join()
        with suppress(OSError):
            notes.rename(notes.with_name("over"))  # At once, where a job could write during a removal.
        shutil.rmtree(jobs / NOTES, ignore_errors=True)
