"""One job: load, build, fit, evaluate, write."""

import logging
import signal
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from torch import nn

from mlpkit.data.decoding import Values
from mlpkit.data.task import Task
from mlpkit.errors import InputError
from mlpkit.files import write_whole
from mlpkit.networks.population import logits_of
from mlpkit.predictor import ROWS
from mlpkit.reporting.board import MAX_SETTINGS
from mlpkit.reporting.curves import CurveWriter
from mlpkit.sweeps import folder
from mlpkit.sweeps.building import Tasks, build_model, build_network, instantiate, training_options
from mlpkit.sweeps.config import listed
from mlpkit.sweeps.ranking import PARTS, best_of
from mlpkit.sweeps.records import Plan, Record, Row
from mlpkit.sweeps.trials import grouped
from mlpkit.training import Result, Training
from mlpkit.training.lightning import PopulationModule
from mlpkit.training.state import CURVES, DIVERGED

CURVE_SECONDS = 3.0  # Between writes to TensorBoard while a job trains.


class Progress(NamedTuple):
    job: int
    done: float  # From 0 to 1.
    engine: str = ""
    device: str = ""


def run_job(plan: Plan, device: str, report: Callable[[Progress], None], tasks: Tasks) -> None:
    """Train a plan and write its record. If it fails, the record says why, and other jobs go on."""
    try:
        _train(plan, device, report, tasks)
    except Exception as error:  # noqa: BLE001  Users' modules and callbacks may raise anything.
        write_whole(plan.folder / "error.txt", traceback.format_exc())
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        Record.failed(plan, " ".join(cause.split())[:300]).save(plan, {}, {})
    report(Progress(plan.number, 1.0))


def _train(plan: Plan, device: str, report: Callable[[Progress], None], load: Tasks) -> None:
    started = time.perf_counter()
    configs = [trial.config for trial in plan.trials]
    tasks = [load(config) for config in configs]
    if any(task.content_hash != plan.data_hash for task in tasks):
        raise InputError("The task gave this job other data than it gave the driver. Make it repeatable.")
    module = PopulationModule(
        [build_network(config, task) for config, task in zip(configs, tasks, strict=True)],
        tasks[0].x,
        tasks[0].y,
        rows=[task.train for task in tasks],
        validation_rows=[task.validation for task in tasks],
        device=device,
        **training_options(configs),
    )
    if not module.run.done:
        _fit(module, plan, _Watch(plan, module.run, report))
    result = module.result()
    rows = _evaluate(module.run, result, tasks)

    # Only the best trial of a setting can become the chosen model, so only its weights are kept.
    member_of = {trial.number: member for member, trial in enumerate(plan.trials)}
    weights = {}
    for own in grouped(plan.trials, lambda trial: trial.setting):
        if best := best_of(own, [rows[member_of[trial.number]] for trial in own]):
            weights[best.number] = result.network(member_of[best.number]).state_dict()
    for member, trial in enumerate(plan.trials):
        if trial.config["save"] == "all" and rows[member]["status"] == "ok":
            model = build_model(trial.config, tasks[member], result.network(member))
            model.save(folder.trial_model(plan.out, trial.number))
    Record(rows, result.device, time.perf_counter() - started).save(plan, result.history, weights)


def _fit(module: PopulationModule, plan: Plan, watch: Callback) -> None:
    config = plan.trials[0].config
    callbacks = [instantiate("callbacks", node) for node in listed(config["callbacks"])]
    loggers = [instantiate("logger", node) for node in listed(config["logger"])]
    for logger in loggers:
        logger.log_hyperparams(
            {
                key: value
                for key, value in config.items()
                if all(t.config.get(key) == value for t in plan.trials)
            }
        )
    trainer = Trainer(
        accelerator="cpu",
        devices=1,
        max_epochs=1,
        callbacks=[watch, *callbacks],
        logger=loggers or False,
        default_root_dir=plan.folder,
        enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        enable_model_summary=False,
        plugins=[LightningEnvironment()],  # Under SLURM, Lightning would take the job for one of its own.
    )
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit(module)
    except SystemExit:
        # Lightning answers Ctrl-C and SIGTERM by exiting, the latter as if all were well.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from None


class _Watch(Callback):
    """Reports progress, and fills TensorBoard as the members train."""

    def __init__(self, plan: Plan, run: Training, report: Callable[[Progress], None]) -> None:
        self.number, self.run, self.report = plan.number, run, report
        self.total, self.written = run.remaining.sum(), time.monotonic()
        shown = [
            (member, trial)
            for member, trial in enumerate(plan.trials)
            if trial.setting < MAX_SETTINGS and trial.config["tensorboard"] != "none"
        ]
        self.writers = [
            (CurveWriter(plan.out / folder.TENSORBOARD, own[0][1].label), [member for member, _ in own])
            for own in grouped(shown, lambda pair: pair[1].setting)
        ]

    def on_train_start(self, *_: Any) -> None:
        self.report(Progress(self.number, 0.0, self.run.choice.engine, str(self.run.choice.device)))

    def on_train_batch_end(self, *_: Any) -> None:
        self.report(Progress(self.number, float(1 - self.run.remaining.sum() / self.total)))
        if time.monotonic() - self.written >= CURVE_SECONDS:
            state = self.run.state
            for writer, members in self.writers:
                curves = state.curves[members, : int(state.epoch.max())]
                named = {name: curves[..., CURVES.index(name)] for name in self.run.curves}
                writer.append(named, (state.stop[members] == DIVERGED).tolist())
            self.written = time.monotonic()


def _evaluate(run: Training, result: Result, tasks: Sequence[Task]) -> list[Row]:
    outcomes = zip(result.status, result.reason, result.epochs, result.best_epoch, run.remaining, strict=True)
    rows: list[Row] = [
        {
            "status": status,
            "reason": "callback" if left else reason,
            "engine": result.engine,
            "epochs": epochs,
            "best_epoch": best_epoch,
        }
        for status, reason, epochs, best_epoch, left in outcomes
    ]
    sound = [member for member, row in enumerate(rows) if row["status"] == "ok"]
    parts = [dict(zip(PARTS, (task.train, task.validation, task.test), strict=True)) for task in tasks]
    for part in PARTS:
        # A task may have no test rows. Its training rows then stand in, and their score is dropped.
        scores = run.score([own[part] if len(own[part]) else own["train"] for own in parts])
        for name in ("loss", "accuracy") if tasks[0].classification else ("loss",):
            values = scores[name].tolist()
            for member in sound:
                if len(parts[member][part]):
                    rows[member][f"{part}_{name}"] = values[member]
    for member in sound:
        if isinstance(decoding := tasks[member].decoding, Values):
            rows[member] |= _errors(result.network(member), tasks[member], decoding, parts[member])
    return rows


@torch.no_grad()
def _errors(network: nn.Module, task: Task, decoding: Values, parts: dict[str, torch.Tensor]) -> Row:
    """RMSE in the targets' units, and R² as the mean over targets."""
    figures = {}
    dtype = next(network.parameters()).dtype
    for part, rows in parts.items():
        if len(rows):
            answers = torch.cat([logits_of(network, task.x[some].to(dtype)) for some in rows.split(ROWS)])
            actual = task.y[rows].double()
            squares = (answers - actual).square().mean(0)
            figures[f"{part}_rmse"] = float((squares * torch.tensor(decoding.scale).square()).mean().sqrt())
            variances = actual.var(0, correction=0)
            figures[f"{part}_r2"] = float((1 - squares / variances)[variances > 0].mean())
    return figures


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hold back Lightning's tips and notes on hardware. Enter it once, outside any threads."""
    logs = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [log.level for log in logs]
    try:
        for log in logs:
            log.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=PossibleUserWarning)
            warnings.filterwarnings("ignore", r".isinstance.treespec, LeafSpec")
            warnings.filterwarnings("ignore", r"[GT]PU available but not used")
            yield
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)
