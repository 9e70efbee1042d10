"""The run folder: where each file lies, and the rules that it holds one run and has one writer.

docs/resume.md describes the format.
"""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from safetensors import SafetensorError

from mlpkit.errors import InputError

FORMAT = 1
CONFIG = "config.yaml"
RESULTS = "results.csv"
SUMMARY = "summary.csv"
FOLDS = "folds.csv"
PREDICTIONS = "predictions.csv"
MODEL = "model.safetensors"
MODELS = "models"
RUN = "run.json"
REPORT = "report.html"
TRIALS = "trials"
JOBS = "jobs"
TENSORBOARD = "tensorboard"
LOCK = ".lock"
WRITTEN = (
    *(CONFIG, RESULTS, SUMMARY, FOLDS, PREDICTIONS, MODEL, MODELS, RUN, REPORT, TRIALS, JOBS, TENSORBOARD),
    "multirun.yaml",
)


def new_name() -> str:
    return f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}"


def trial_model(out: Path, trial: int) -> Path:
    return out / MODELS / f"{trial}.safetensors"


def short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def read_facts(out: Path) -> dict[str, Any] | None:
    """run.json, if `out` holds a run."""
    if not os.path.isfile(path := out / RUN):  # noqa: PTH113  Path raises on a long name.
        return None
    with reading(path):
        facts = json.loads(path.read_bytes())
        if not isinstance(facts, dict) or not {"format", "state", "trained_with"} <= facts.keys():
            return None
        newer = facts["format"] > FORMAT
    if newer:
        raise InputError(f"{out} has format {facts['format']}, newer than {FORMAT}. Upgrade mlpkit.")
    return facts


def check_free(out: Path, resuming: bool = True) -> None:
    """A run may start in `out` or, if `resuming`, go on there."""
    if read_facts(out):
        if not resuming:
            raise InputError(f"{out} holds a run that this sweeper cannot go on with. Give another out=.")
        return
    for name in WRITTEN:
        if os.path.lexists(out / name):
            raise InputError(
                f"{out} already has {name}, but no run to go on with. Give another out=, or remove it."
            )
    nearest = next(path for path in (out, *out.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"out must be a folder, but {nearest} is a file. Give another out=.")


def lock(out: Path) -> BaseFileLock:
    """The operating system holds the lock, and so frees it however the process ends."""
    held = FileLock(out / LOCK, blocking=False, thread_local=False)
    try:
        out.mkdir(parents=True, exist_ok=True)
        held.acquire()
    except Timeout:
        raise InputError(
            f"Another process is writing {out}. Wait for it to end, or give another out=."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot start a run in {out}: {error.strerror}. Give another out=.") from error
    return held


def remove_drafts(out: Path) -> None:
    """A process that is killed leaves the file that `files.writing` had open."""
    for inside in ("", f"{TRIALS}/", f"{MODELS}/", f"{JOBS}/*/"):
        for path in out.glob(f"{inside}.{'[0-9a-f]' * 32}.part"):
            path.unlink(missing_ok=True)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
        job = path.parent.parent.name == JOBS
        fix = f"Remove {path.parent} to train its trials again" if job else "Restore it, or give another out="
        raise InputError(f"Cannot read {path} ({error!s:.100}). {fix}.") from error
