"""One job: load, build, fit, evaluate, write."""

import errno
import time
import traceback
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from mlpkit.data.task import Task
from mlpkit.errors import InputError
from mlpkit.files import write_whole
from mlpkit.sweeps.config.trials import Trial, grouped
from mlpkit.sweeps.planning.networks import build_model, build_warps, starting_network, training_options
from mlpkit.sweeps.planning.stacking import Stack, joint_hash
from mlpkit.sweeps.planning.tasks import Tasks
from mlpkit.sweeps.ranking import best_of, fold_of
from mlpkit.sweeps.running.ensembles import stack_curves, train_ensembles
from mlpkit.sweeps.running.fitting import Fitter
from mlpkit.sweeps.running.progress import OnProgress, Progress
from mlpkit.sweeps.running.scoring import score_members
from mlpkit.sweeps.storage import folder
from mlpkit.sweeps.storage.records import Plan, Record, Row, ensemble_file
from mlpkit.training.lightning import PopulationModule

FEW_TRIALS = 8  # So few are each tried alone before they are called failed.
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def run_job(plan: Plan, device: str, report: OnProgress, tasks: Tasks) -> None:
    """Train a plan and write its record, which says why any trial failed. Only a full disk raises."""
    _Job(plan, device, report, tasks).run()
    report(Progress(plan.number, 1.0))


class _Job:
    """Its results are kept by trial number."""

    def __init__(self, plan: Plan, device: str, report: OnProgress, load: Tasks) -> None:
        self.plan, self.device, self.load = plan, device, load
        self.fit = Fitter(plan, report)
        self.tasks: dict[int, Task] = {}
        self.rows: dict[int, Row] = {}
        self.curves: dict[int, dict[str, Tensor]] = {}
        self.weights: dict[int, dict[str, Tensor]] = {}
        self.tracebacks: dict[str, str] = {}
        self.used = ""

    def run(self) -> None:
        started, trials = time.perf_counter(), self.plan.trials
        if reason := self._attempt(self._load, trials):
            self._fail(trials, reason)
        else:
            self._isolate(trials)
        numbers = [trial.number for trial in trials]
        rows = [self.rows[number] for number in numbers]
        if self.tracebacks:
            write_whole(self.plan.folder / "error.txt", "\n".join(self.tracebacks.values()))
        if any(row["status"] == "paused" for row in rows):
            self.fit.checkpoints.save()
        curves = {
            name: stack_curves(
                [self.curves[n][name] if n in self.curves else torch.empty(0) for n in numbers]
            )
            for name in next(iter(self.curves.values()), ())
        }
        record = Record(numbers, rows, self.plan.until, self.used, time.perf_counter() - started)
        record.save(self.plan.folder, curves, self.weights)

    def _load(self, trials: Sequence[Trial]) -> None:
        self.tasks = {trial.number: self.load(trial.config) for trial in trials}
        if joint_hash(task.content_hash for task in self.tasks.values()) != self.plan.data_hash:
            raise InputError("The task gave this job other data than it gave the driver. Make it repeatable.")

    def _isolate(self, trials: Sequence[Trial]) -> None:
        """Train all that can be trained: a population that fails is halved, until the fault stands alone.

        Where its first, middle and last trial each fail alone in the same way, the fault is taken for all's.
        """
        if not trials or not (reason := self._attempt(self._train, trials)):
            return
        if len(trials) == 1:
            self._fail(trials, reason)
            return
        if len(trials) > FEW_TRIALS:
            for probe in (trials[0], trials[len(trials) // 2], trials[-1]):
                self._isolate([probe])
                if self.rows[probe.number]["reason"] != reason:
                    break
            else:
                self._fail(trials, reason)
        left = [trial for trial in trials if trial.number not in self.rows]
        self._isolate(left[: len(left) // 2])
        self._isolate(left[len(left) // 2 :])

    def _attempt(self, step: Callable[[Sequence[Trial]], None], trials: Sequence[Trial]) -> str:
        """Why `step` failed, if it did."""
        try:
            step(trials)
        except Exception as error:  # noqa: BLE001  Users' modules and callbacks may raise anything.
            for cause in (error, error.__cause__):
                if isinstance(cause, OSError) and cause.errno in NO_ROOM:
                    raise InputError(
                        f"Cannot write in {self.plan.out}: {cause.strerror}. Make room there."
                    ) from cause
            text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            reason = " ".join(text.split())[:300]
            self.tracebacks[reason] = traceback.format_exc()
            return reason
        return ""

    def _fail(self, trials: Sequence[Trial], reason: str) -> None:
        for trial in trials:
            self.rows[trial.number] = {"status": "failed", "reason": reason}
        self.fit.tell(lost=[(trial.number, "failed", reason) for trial in trials])

    def _train(self, trials: Sequence[Trial]) -> None:
        tasks = [self.tasks[trial.number] for trial in trials]
        rows = (self._train_ensembles if trials[0].variants else self._train_networks)(trials, tasks)
        self.rows |= {trial.number: row for trial, row in zip(trials, rows, strict=True)}

    def _train_networks(self, trials: Sequence[Trial], tasks: Sequence[Task]) -> list[Row]:
        configs, stack = [trial.config for trial in trials], Stack(tasks)
        saved = self.load.saved(configs[0])
        module = PopulationModule(
            [starting_network(config, task, saved) for config, task in zip(configs, tasks, strict=True)],
            stack.x,
            stack.y,
            rows=[stack.rows(task, task.train) for task in tasks],
            validation_rows=stack.validation([(task, task.validation) for task in tasks]),
            augment=stack.augment(build_warps(configs[0], tasks[0])),
            device=self.device,
            **training_options(configs),
        )
        self.fit(module, [(trial.number, 0, 0) for trial in trials], 1.0)
        result = module.result()
        rows = score_members(module.run, result, configs, tasks, stack)
        for member in _best(trials, rows):
            self.weights[trials[member].number] = result.network(member).state_dict()
        history = {name: curves.unbind() for name, curves in result.history.items()}
        for member, trial in enumerate(trials):
            self.curves[trial.number] = {name: curves[member] for name, curves in history.items()}
            if trial.config["save"] == "all" and rows[member]["status"] == "ok":
                model = build_model(trial.config, tasks[member], result.network(member))
                model.save(folder.trial_model(self.plan.out, trial.number))
        self.used = result.device
        return rows

    def _train_ensembles(self, trials: Sequence[Trial], tasks: Sequence[Task]) -> list[Row]:
        blends = train_ensembles(trials, tasks, self.load.saved(trials[0].config), self.device, self.fit)
        rows = [blend.row for blend in blends]
        best = set(_best(trials, rows))
        for place, (trial, blend) in enumerate(zip(trials, blends, strict=True)):
            self.curves[trial.number] = blend.curves
            if blend.model and trial.config["save"] == "all" and blend.row["status"] == "ok":
                blend.model.save(folder.trial_model(self.plan.out, trial.number))
            if blend.model and place in best:
                blend.model.save(ensemble_file(self.plan.folder, trial.number))
                self.weights[trial.number] = blend.out_of_fold
        self.used = blends[0].device
        return rows


def _best(trials: Sequence[Trial], rows: Sequence[Row]) -> list[int]:
    """Only the best trial of a setting, or of a setting on one test fold, can be chosen. These are their places."""
    place = {trial.number: place for place, trial in enumerate(trials)}
    rivals = grouped(trials, lambda trial: (trial.setting, fold_of(trial)))
    best = (best_of(own, [rows[place[trial.number]] for trial in own]) for own in rivals)
    return [place[trial.number] for trial in best if trial]
