"""The run folder: where each file lies, and the rule that one folder holds one run."""

import os
import secrets
from datetime import datetime
from pathlib import Path

from mlpkit.errors import InputError

CONFIG = "config.yaml"
RESULTS = "results.csv"
SUMMARY = "summary.csv"
PREDICTIONS = "predictions.csv"
MODEL = "model.safetensors"
MODELS = "models"
RUN = "run.json"
REPORT = "report.html"
JOBS = "jobs"
TENSORBOARD = "tensorboard"
WRITTEN = (
    CONFIG,
    RESULTS,
    SUMMARY,
    PREDICTIONS,
    MODEL,
    MODELS,
    RUN,
    REPORT,
    JOBS,
    TENSORBOARD,
    "multirun.yaml",
)


def new_name() -> str:
    return f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}"


def trial_model(out: Path, trial: int) -> Path:
    return out / MODELS / f"{trial}.safetensors"


def short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def check_free(out: Path) -> None:
    for name in WRITTEN:
        if os.path.lexists(out / name):
            raise InputError(f"{out} already holds a run (it has {name}). Give another out=, or remove it.")
    nearest = next(path for path in (out, *out.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"out must be a folder, but {nearest} is a file. Give another out=.")


def claim(out: Path) -> None:
    """Of two runs that start at once, only one can make the jobs' folder."""
    check_free(out)
    try:
        (out / JOBS).mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot start a run in {out}: {error.strerror}. Give another out=.") from error
