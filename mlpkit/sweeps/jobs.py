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

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from mlpkit.data.task import Task
from mlpkit.errors import InputError
from mlpkit.files import write_whole
from mlpkit.reporting.board import MAX_SETTINGS
from mlpkit.reporting.curves import CurveWriter
from mlpkit.sweeps import folder
from mlpkit.sweeps.building import Tasks, build_model, build_network, instantiate, training_options
from mlpkit.sweeps.config import listed
from mlpkit.sweeps.ensembles import Fit, stack_curves, train_ensembles
from mlpkit.sweeps.ranking import best_of
from mlpkit.sweeps.records import Plan, Record, Row
from mlpkit.sweeps.scoring import score_members
from mlpkit.sweeps.trials import Trial, grouped
from mlpkit.training import Training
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
    tasks = [load(trial.config) for trial in plan.trials]
    if any(task.content_hash != plan.data_hash for task in tasks):
        raise InputError("The task gave this job other data than it gave the driver. Make it repeatable.")
    done = 0.0

    def fit(module: PopulationModule, trials: Sequence[Trial], share: float) -> None:
        nonlocal done
        if not module.run.done:
            _fit(module, plan, _Watch(plan, trials, module.run, report, done, share))
        done += share

    (_train_ensembles if plan.trials[0].variants else _train_networks)(plan, tasks, device, fit)


def _train_networks(plan: Plan, tasks: Sequence[Task], device: str, fit: Fit) -> None:
    started = time.perf_counter()
    configs = [trial.config for trial in plan.trials]
    module = PopulationModule(
        [build_network(config, task) for config, task in zip(configs, tasks, strict=True)],
        tasks[0].x,
        tasks[0].y,
        rows=[task.train for task in tasks],
        validation_rows=[task.validation for task in tasks],
        device=device,
        **training_options(configs),
    )
    fit(module, plan.trials, 1.0)
    result = module.result()
    rows = score_members(module.run, result, tasks)
    weights = {
        plan.trials[member].number: result.network(member).state_dict() for member in _best(plan, rows)
    }
    for member, trial in enumerate(plan.trials):
        if trial.config["save"] == "all" and rows[member]["status"] == "ok":
            model = build_model(trial.config, tasks[member], result.network(member))
            model.save(folder.trial_model(plan.out, trial.number))
    Record(rows, result.device, time.perf_counter() - started).save(plan, result.history, weights)


def _train_ensembles(plan: Plan, tasks: Sequence[Task], device: str, fit: Fit) -> None:
    started = time.perf_counter()
    blends = train_ensembles(plan.trials, tasks, device, fit)
    rows = [blend.row for blend in blends]
    best, out_of_fold = _best(plan, rows), {}
    for place, (trial, blend) in enumerate(zip(plan.trials, blends, strict=True)):
        if blend.model and trial.config["save"] == "all":
            blend.model.save(folder.trial_model(plan.out, trial.number))
        if blend.model and place in best:
            blend.model.save(plan.model(trial.number))
            out_of_fold[trial.number] = blend.out_of_fold
    curves = {name: stack_curves([blend.curves[name] for blend in blends]) for name in blends[0].curves}
    Record(rows, blends[0].device, time.perf_counter() - started).save(plan, curves, out_of_fold)


def _best(plan: Plan, rows: Sequence[Row]) -> list[int]:
    """Only the best trial of a setting can become the chosen model. These are their places in the plan."""
    place = {trial.number: place for place, trial in enumerate(plan.trials)}
    settings = grouped(plan.trials, lambda trial: trial.setting)
    best = (best_of(own, [rows[place[trial.number]] for trial in own]) for own in settings)
    return [place[trial.number] for trial in best if trial]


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
    """Reports progress, and fills TensorBoard as the members train.

    `trials` has each member's. The population is `share` of its job, of which `done` came before.
    """

    def __init__(
        self,
        plan: Plan,
        trials: Sequence[Trial],
        run: Training,
        report: Callable[[Progress], None],
        done: float,
        share: float,
    ) -> None:
        self.number, self.run, self.report, self.done, self.share = plan.number, run, report, done, share
        self.total, self.written = run.remaining.sum(), time.monotonic()
        shown = [
            (member, trial)
            for member, trial in enumerate(trials)
            if trial.setting < MAX_SETTINGS and trial.config["tensorboard"] != "none"
        ]
        self.writers = [
            (CurveWriter(plan.out / folder.TENSORBOARD, own[0][1].label), [member for member, _ in own])
            for own in grouped(shown, lambda pair: pair[1].setting)
        ]

    def on_train_start(self, *_: Any) -> None:
        self.report(Progress(self.number, self.done, self.run.choice.engine, str(self.run.choice.device)))

    def on_train_batch_end(self, *_: Any) -> None:
        self.report(
            Progress(self.number, self.done + self.share * (1 - self.run.remaining.sum() / self.total))
        )
        if time.monotonic() - self.written >= CURVE_SECONDS:
            state = self.run.state
            for writer, members in self.writers:
                curves = state.curves[members, : int(state.epoch.max())]
                named = {name: curves[..., CURVES.index(name)] for name in self.run.curves}
                writer.append(named, (state.stop[members] == DIVERGED).tolist())
            self.written = time.monotonic()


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
