"""A run from start to end: open, train round by round, close. Nothing here needs Hydra."""

import json
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

from mlpkit.errors import InputError
from mlpkit.files import write_whole
from mlpkit.sweeps.config.flat import ALL_ROWS, Config
from mlpkit.sweeps.config.trials import Proposal, Trial, check_size, draft, grouped
from mlpkit.sweeps.planning import devices
from mlpkit.sweeps.planning.cross_validation import final_trial, with_folds
from mlpkit.sweeps.planning.data_survey import DataSurvey, respelled
from mlpkit.sweeps.planning.populations import gather, make_plans, place
from mlpkit.sweeps.planning.tasks import Tasks
from mlpkit.sweeps.ranking import Ranking, Standing, contests, criteria, question, rank, share_loss
from mlpkit.sweeps.results.monitor import Monitor
from mlpkit.sweeps.results.outputs import remove_outdated, write_outputs
from mlpkit.sweeps.results.tables import write_results, write_summary
from mlpkit.sweeps.results.terminal import Bar, show_accounts, show_results, show_resumed, show_stopped
from mlpkit.sweeps.running import gpus
from mlpkit.sweeps.running.fitting import quiet_lightning
from mlpkit.sweeps.running.jobs import run_job
from mlpkit.sweeps.running.progress import OnProgress
from mlpkit.sweeps.storage import folder, provenance
from mlpkit.sweeps.storage.job_store import JobStore
from mlpkit.sweeps.storage.records import Plan, Row
from mlpkit.sweeps.storage.trial_store import TrialStore

RUN_KEYS = ("out", "select", "tensorboard", "report")
ROUND_SECONDS = 5.0  # A round that begins this long after results.csv was written brings it up to date.
MOST_DATA = 100  # Tasks whose hashes run.json lists. trials/ has them all.


@dataclass(frozen=True)
class Launcher:
    """`launch(plans, run, report)` has each plan trained: if `local`, by calling `run(plan)` in this process.

    Other workers' progress goes to `report`. They are `here` if on this machine, and `workers(work, gpu)` says
    how many jobs can run at once for a round of that much work.
    """

    launch: Callable[[Sequence[Plan], Callable[[Plan], None], OnProgress], None]
    local: bool = True
    here: bool = True
    workers: Callable[[float, bool], int] | None = None


def _in_turn(plans: Sequence[Plan], run: Callable[[Plan], None], report: OnProgress) -> None:
    for plan in plans:
        run(plan)


IN_TURN = Launcher(_in_turn)


@dataclass(frozen=True)
class Outcome:
    """`rows` has one for each of `trials`. `seconds` has `startup`, `config`, `training` and `output`."""

    out: Path
    trials: list[Trial]
    rows: list[Row]
    rankings: list[Ranking]
    seconds: dict[str, float]

    @property
    def failed(self) -> bool:
        """Divergence is a result like another, unless it leaves a task with no model."""
        return any(row["status"] == "failed" for row in self.rows) or not all(r.saved for r in self.rankings)


def conduct(
    proposals: Sequence[Proposal],
    out: Path | str,
    launcher: Launcher = IN_TURN,
    describe: Callable[[Sequence[Trial]], str] | None = None,
    started: float | None = None,
    config_seconds: float = 0.0,
) -> Outcome:
    """Train those of `proposals` that `out` lacks, and write the run folder. `Run` explains the rest."""
    with Run(Path(out).expanduser(), launcher, describe, started, config_seconds) as run:
        run.train(proposals)
        return run.finish()


class Run:
    """A run folder, new or begun before, held against other writers for the length of a `with` block.

    Nothing is written unless every trial of the first round can train, and fits what the folder holds.
    `describe` gives the text of config.yaml from that round's trials. `started` is the `time.perf_counter()`
    when the program began, and `config_seconds` how much of the time since went into proposals.
    `notes` go into run.json.
    """

    def __init__(
        self,
        out: Path,
        launcher: Launcher = IN_TURN,
        describe: Callable[[Sequence[Trial]], str] | None = None,
        started: float | None = None,
        config_seconds: float = 0.0,
    ) -> None:
        self.out, self.launcher, self.describe = out.absolute(), launcher, describe
        self.started = time.perf_counter() if started is None else started
        self.seconds = {"startup": 0.0, "config": config_seconds, "training": 0.0, "output": 0.0}
        self.notes: dict[str, Any] = {}
        self.tasks = Tasks()
        self.survey = DataSurvey(self.tasks)
        self._tried: set[int] = set()  # By this process.
        self._options: Config = {}
        self._chosen: list[int] = []
        self._held = ExitStack()
        self._writing = False
        self._listed = -math.inf  # When results.csv was last written.

    def __enter__(self) -> Self:
        with ExitStack() as held:
            folder.check_free(self.out)
            if folder.read_facts(self.out):
                held.callback(folder.lock(self.out).release)
            self._earlier = folder.read_facts(self.out) or {}
            self.trial_store, self.job_store = TrialStore.load(self.out), JobStore(self.out)
            if max(self.job_store.rows, default=-1) >= len(self.trial_store.trials):
                raise InputError(
                    f"{folder.short(self.out)} has results for trials that its {folder.TRIALS}/ folder lacks. "
                    f"Restore that, or give another out=."
                )
            self._held = held.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._held:
            if kind and self._writing:
                with suppress(InputError):  # On a full disk, the last whole files stay.
                    self._write_facts("stopped")
                    self._write_results({})
                show_stopped(
                    self.out, [self.job_store.row(trial.number) for trial in self.trial_store.trials]
                )

    def train(self, proposals: Sequence[Proposal], until: int | None = None) -> list[Standing]:
        """One round. Each proposal's trials, one or one a fold, and their rows at the epoch `until`.

        A trial with more epochs is `paused` there, and goes on when it is next proposed. Asked again for the
        same epoch, it gives the same row, so a search can resume by replaying its rounds.
        """
        drafts, counts = self._drafts(proposals)
        began = time.perf_counter()
        if not self._writing:
            show_accounts(list(self.survey.accounts))
            if found := self.survey.misfits(self.trial_store, drafts):
                raise InputError(
                    f"{folder.short(self.out)} holds another run: {'; '.join(found)}. Give another out=, or "
                    f"repeat that run's command. It may add values to a sweep."
                )
        numbers = self._enter(drafts)
        del drafts
        if not self._writing:
            self._orders(self.trial_store)  # Raises if `select` does not fit.
        self.seconds["config"] += time.perf_counter() - began
        self._train(list(dict.fromkeys(numbers)), until)
        each = iter(numbers)
        return [self._standing(list(islice(each, count)), until) for count in counts]

    def check(self, proposals: Sequence[Proposal]) -> int:
        """Raise what would keep these from training, and enter none of them. Gives their number of rankings."""
        apart = TrialStore()
        apart.enter(self._drafts(proposals)[0])
        rankings = len(self._orders(apart))
        gather(apart.trials, self.tasks)
        return rankings

    def longest(self, proposals: Sequence[Proposal]) -> int:
        """The most epochs of any of their networks. A default may depend on the data."""
        return max(config["train.epochs"] for trial in self._drafts(proposals)[0] for config in trial.configs)

    def _drafts(self, proposals: Sequence[Proposal]) -> tuple[list[Trial], list[int]]:
        """Also how many there are for each proposal."""
        for key in RUN_KEYS:
            self._options.setdefault(key, proposals[0].config[key])
            if any(proposal.config[key] != self._options[key] for proposal in proposals):
                raise InputError(f"{key} belongs to the whole run, so it cannot differ between trials.")
        # For training on all rows, in place of any that the folder names.
        for key in ("callbacks", "logger"):
            self._options.setdefault(key, proposals[0].config[key])
        folded = with_folds(respelled(proposals, self.trial_store), self.tasks)
        shapes = [self.survey.shape(proposal.config) for own in folded for proposal in own]
        began = time.perf_counter()
        drafts = list(map(draft, (proposal for own in folded for proposal in own), shapes))
        self.seconds["config"] += time.perf_counter() - began
        return drafts, [len(own) for own in folded]

    def drop(self, trials: Iterable[Trial]) -> None:
        """Give up these paused trials. One that is proposed again may have to start anew."""
        self.job_store.drop(trial.number for trial in trials)

    def criteria(self, trial: Trial) -> tuple[str, ...]:
        """The columns that rank `trial`, in order."""
        return self._orders(self.trial_store)[question(trial.config)][1]

    def finish(self) -> Outcome:
        """Rank, train on all rows after a cross-validation, and write the tables, the model and the report."""
        began = time.perf_counter()
        rankings = [
            rank(settings, {t.number: self.job_store.row(t.number) for own in settings for t in own}, by)
            for settings, by in self._orders(self.trial_store).values()
        ]
        ranking_seconds = time.perf_counter() - began
        rankings = self._with_finals(rankings)
        began = time.perf_counter()
        trials = self.trial_store.trials
        rows = [self.job_store.row(trial.number) for trial in trials]
        self.job_store.tidy()
        if self._tried:
            remove_outdated(self.out, self._options)
        write_results(self.out, trials, rows)
        write_summary(self.out, rankings)
        self._chosen = [ranking.saved.number for ranking in rankings if ranking.saved]
        judgement = write_outputs(
            self.job_store, rankings, self.tasks, self._options, self._facts("finished")
        )
        self.seconds["output"] = ranking_seconds + time.perf_counter() - began
        self._write_facts("finished")
        fresh = [rows[number] for number in self._tried]
        show_results(
            self.out, rankings, rows, fresh, self.job_store.trained_with(), self._elapsed(), judgement
        )
        return Outcome(self.out, trials, rows, rankings, self.seconds)

    def _enter(self, drafts: Sequence[Trial]) -> list[int]:
        numbers = self.trial_store.enter(drafts)
        check_size(len(self.trial_store.trials))
        self.trial_store.data |= self.survey.data
        return numbers

    def _orders(self, trial_store: TrialStore) -> dict[str, tuple[list[list[Trial]], tuple[str, ...]]]:
        """For each task and target, the trials of each setting and the columns that rank them."""
        orders = {}
        for settings in contests([trial for trial in trial_store.trials if not trial.final]):
            config = settings[0][0].config
            rivals = [trial for setting in settings for trial in setting]
            if rivals[1:] and any(trial.config["task.fold"] == ALL_ROWS for trial in rivals):
                raise InputError(
                    "task.fold=all holds out no rows to choose by, so it takes one trial. Drop it."
                )
            one_loss = share_loss([setting[0].config for setting in settings])
            by = criteria(config["select"], self.survey.shape(config).classification, one_loss)
            orders[question(config)] = settings, by
        return orders

    def _standing(self, numbers: Sequence[int], until: int | None) -> Standing:
        rows = [self.job_store.at(number, until) or self.job_store.row(number) for number in numbers]
        return Standing([self.trial_store.trials[number] for number in numbers], rows)

    def _with_finals(self, rankings: Sequence[Ranking]) -> list[Ranking]:
        incidental = {key: self._options[key] for key in self._options if key != "select"}
        drafts = {i: final for i, one in enumerate(rankings) if (final := final_trial(one, incidental))}
        if not drafts:
            return list(rankings)
        for final in drafts.values():
            self.survey.shape(final.config)
        numbers = dict(zip(drafts, self._enter(list(drafts.values())), strict=True))
        self._train(list(numbers.values()), None)
        finals = {
            i: self.trial_store.trials[n]
            for i, n in numbers.items()
            if self.job_store.row(n)["status"] == "ok"
        }
        return [replace(ranking, final=finals.get(i)) for i, ranking in enumerate(rankings)]

    def _train(self, numbers: Sequence[int], until: int | None) -> None:
        began, job_store, launcher = time.perf_counter(), self.job_store, self.launcher
        trials = [self.trial_store.trials[number] for number in numbers]
        wanted = [
            trial
            for trial in trials
            if not job_store.at(trial.number, until)
            and not (trial.number in self._tried and job_store.row(trial.number)["status"] == "failed")
        ]
        groups = gather(wanted, self.tasks)
        self.seconds["config"] += time.perf_counter() - began
        places = place(groups) if launcher.here else [group.config["device"] for group in groups]
        plans = make_plans(groups, places, self.out, launcher.here, launcher.workers)
        if not self._writing:
            self._claim(trials)
            if self._earlier:
                show_resumed(self.out, len(trials) - len(wanted), len(trials))
        self.trial_store.save(self.out)
        if not plans:
            return
        plans = job_store.begin(plans, until)
        self._tried.update(trial.number for trial in wanted)
        began = time.perf_counter()
        with quiet_lightning(), Bar(plans) as bar:
            monitor = Monitor(plans, job_store, bar, self._write_results)
            try:
                if time.monotonic() - self._listed >= ROUND_SECONDS:
                    monitor.flush()
                self._launch(plans, monitor)
            finally:
                monitor.gather()
                self.seconds["training"] += time.perf_counter() - began
            monitor.give_up()
        job_store.tidy()

    def _launch(self, plans: Sequence[Plan], report: OnProgress) -> None:
        work, launcher = partial(run_job, tasks=self.tasks), self.launcher
        for own in grouped(plans, lambda plan: launcher.local and plan.device):
            if launcher.local and own[0].device != "cpu":
                # Hydra's jobs cannot overlap in one process, so this machine's GPUs are fed directly.
                cards = devices.named(own[0].device)
                gpus.spread(work, own, [plan.work for plan in own], cards, report, context=quiet_lightning)
            else:
                launcher.launch(own, lambda plan: work(plan, plan.device, report), report)

    def _claim(self, trials: Sequence[Trial]) -> None:
        """run.json comes first, as it is what marks the folder as a run to go on with."""
        stale = self.trial_store.grown or not (self.out / folder.CONFIG).exists()
        description = self.describe(trials) if self.describe and stale else None
        if not self._earlier:
            self._held.callback(folder.lock(self.out).release)
            if folder.read_facts(self.out):
                raise InputError(f"Another process has just begun a run in {self.out}. Give another out=.")
            folder.check_free(self.out)
        folder.remove_drafts(self.out)
        self._write_facts("running")
        if description:
            write_whole(self.out / folder.CONFIG, description)
        self.trial_store.save(self.out)
        self._writing = True

    def _write_results(self, early: Mapping[int, Row]) -> None:
        trials = self.trial_store.trials
        write_results(self.out, trials, [early.get(t.number) or self.job_store.row(t.number) for t in trials])
        self._listed = time.monotonic()

    def _elapsed(self) -> float:
        return time.perf_counter() - self.started

    def _facts(self, state: str) -> dict[str, Any]:
        own = sum(seconds for name, seconds in self.seconds.items() if name != "startup")
        self.seconds["startup"] = self._elapsed() - own
        setup = {"versions": provenance.versions(), "machine": provenance.machine()}
        earlier = [*self._earlier.get("earlier", ()), {key: self._earlier.get(key) for key in setup}]
        return self.notes | {
            "format": folder.FORMAT,
            "state": state,
            "trials": len(self.trial_store.trials),
            "populations": len({job for job, _ in self.job_store.homes.values()}),
            "trained_with": self.job_store.trained_with(),
            "chosen": self._chosen,
            "seconds": self.seconds,
            **setup,
            "earlier": [one for one in earlier if one["versions"] and one["versions"] != setup["versions"]],
            "data": list(self.trial_store.data.values())[:MOST_DATA],
        }

    def _write_facts(self, state: str) -> None:
        write_whole(self.out / folder.RUN, json.dumps(self._facts(state), indent=2) + "\n")
