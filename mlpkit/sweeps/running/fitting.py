"""Run a job's populations under Lightning, with their checkpoints, progress and live curves."""

import logging
import signal
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from mlpkit.reporting.board import MAX_SETTINGS
from mlpkit.reporting.curves import CurveWriter
from mlpkit.sweeps.config.flat import listed
from mlpkit.sweeps.config.trials import Trial, grouped
from mlpkit.sweeps.planning.instantiating import instantiate
from mlpkit.sweeps.running.progress import OnProgress, Progress
from mlpkit.sweeps.storage import folder
from mlpkit.sweeps.storage.checkpoints import Checkpoints, Name, pause_at
from mlpkit.sweeps.storage.records import Plan
from mlpkit.training import Training
from mlpkit.training.lightning import PopulationModule
from mlpkit.training.state import CURVES, DIVERGED

CURVE_SECONDS = 3.0  # Between writes to TensorBoard while a job trains.


class Fitter:
    """Trains a job's populations, each to its end or to the plan's pause."""

    def __init__(self, plan: Plan, report: OnProgress) -> None:
        self.plan, self.report = plan, report
        self.checkpoints = Checkpoints(plan)
        self.trials = {trial.number: trial for trial in plan.trials}
        self.done = 0.0

    def __call__(self, module: PopulationModule, names: Sequence[Name], share: float) -> None:
        """`share` is how much of its trials' work the population is."""
        run, trials = module.run, [self.trials[name[0]] for name in names]
        share *= len({name[0] for name in names}) / len(self.trials)
        self.checkpoints.restore(run, names)
        module.logged = int(run.state.epoch.min())
        if self.plan.until is not None:
            pause_at(run, self.plan.until)
        if not run.done:
            _fit(module, self.plan, _Watch(self, run, names, trials, share))
        self.checkpoints.ended(run, names)
        self.done += share

    def tell(self, further: float = 0.0, **news: Any) -> None:
        self.report(Progress(self.plan.number, min(self.done + further, 0.999), **news))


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
    """Saves checkpoints, reports progress and fills TensorBoard. `trials` has each member's."""

    def __init__(
        self, fitter: Fitter, run: Training, names: Sequence[Name], trials: Sequence[Trial], share: float
    ) -> None:
        self.fitter, self.run, self.names, self.trials, self.share = fitter, run, names, trials, share
        self.total, self.written = run.remaining.sum(), time.monotonic()
        self.diverged: set[int] = set()
        shown = [
            (member, trial)
            for member, trial in enumerate(trials)
            if trial.setting < MAX_SETTINGS and trial.config["tensorboard"] != "none" and not trial.final
        ]
        board = fitter.plan.out / folder.TENSORBOARD
        self.writers = [
            (CurveWriter(board, own[0][1].label), [member for member, _ in own])
            for own in grouped(shown, lambda pair: pair[1].setting)
        ]

    def on_train_start(self, *_: Any) -> None:
        self.fitter.tell(engine=self.run.choice.engine, device=str(self.run.choice.device))

    def on_train_batch_end(self, *_: Any) -> None:
        state = self.run.state
        self.fitter.checkpoints.save_if_due(self.run, self.names)
        newly = set((state.stop == DIVERGED).nonzero()[:, 0].tolist()) - self.diverged
        self.diverged |= newly
        # An ensemble outlives a variant that diverges.
        lost = [(self.trials[i].number, "diverged", "diverged") for i in newly if not self.trials[i].variants]
        self.fitter.tell(self.share * float(1 - self.run.remaining.sum() / self.total), lost=sorted(lost))
        if time.monotonic() - self.written >= CURVE_SECONDS:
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
