"""A run from start to end: check, plan, train, record. Nothing here needs Hydra."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mlpkit.errors import InputError
from mlpkit.files import write_whole
from mlpkit.sweeps import devices, folder
from mlpkit.sweeps.building import Tasks, shape_of
from mlpkit.sweeps.config import section
from mlpkit.sweeps.jobs import Progress, quiet_lightning, run_job
from mlpkit.sweeps.outputs import write_outputs
from mlpkit.sweeps.populations import gather, make_plans, place
from mlpkit.sweeps.ranking import Ranking, contests, criteria, rank, share_loss
from mlpkit.sweeps.records import Plan, Record, Row
from mlpkit.sweeps.tables import write_tables
from mlpkit.sweeps.terminal import Bar, show_accounts, show_results
from mlpkit.sweeps.trials import Proposal, Trial, grouped, make_trials

RUN_KEYS = ("out", "select", "tensorboard", "report")


@dataclass(frozen=True)
class Launcher:
    """`launch(plans, run)` has each plan trained: if `local`, by calling `run(plan)` in this process."""

    launch: Callable[[Sequence[Plan], Callable[[Plan], None]], None]
    local: bool = True


def _in_turn(plans: Sequence[Plan], run: Callable[[Plan], None]) -> None:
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
        return any(row["status"] == "failed" for row in self.rows) or not all(r.chosen for r in self.rankings)


def conduct(
    proposals: Sequence[Proposal],
    out: Path,
    launcher: Launcher = IN_TURN,
    describe: Callable[[Sequence[Trial]], str] | None = None,
    started: float | None = None,
    config_seconds: float = 0.0,
) -> Outcome:
    """Train `proposals` and write the run folder. Nothing is written unless every one of them can train.

    `describe` gives the text of config.yaml. `started` is the `time.perf_counter()` when the program began,
    and `config_seconds` how much of the time since went into the proposals.
    """
    started = time.perf_counter() if started is None else started
    out, tasks = out.absolute(), Tasks()
    folder.check_free(out)
    for key in RUN_KEYS:
        if len({proposal.config[key] for proposal in proposals}) > 1:
            raise InputError(f"{key} belongs to the whole run, so it cannot differ between trials.")
    by_task = {repr(section(proposal.config, "task")): proposal.config for proposal in proposals}
    shapes, accounts = {}, []
    for key, config in by_task.items():
        shapes[key], origin = shape_of(task := tasks(config)), task.origin
        accounts += [origin.account] if origin else []
    show_accounts(list(dict.fromkeys(accounts)))
    loaded = time.perf_counter()

    trials = make_trials(proposals, lambda config: shapes[repr(section(config, "task"))])
    rivals = contests(trials)
    orders = [
        criteria(
            settings[0][0].config["select"],
            shapes[repr(section(settings[0][0].config, "task"))].classification,
            share_loss([setting[0].config for setting in settings]),
        )
        for settings in rivals
    ]
    groups = gather(trials, tasks)
    config_seconds += time.perf_counter() - loaded
    places = place(groups) if launcher.local else [group.config["device"] for group in groups]
    plans = make_plans(groups, places, out, launcher.local)
    description = describe(trials) if describe else None
    folder.claim(out)
    if description:
        write_whole(out / folder.CONFIG, description)
    for plan in plans:
        plan.save()

    planned = time.perf_counter()
    with quiet_lightning(), Bar(plans) as bar:
        _train(plans, launcher, tasks, bar)
    trained = time.perf_counter()

    records = [Record.load(plan) or Record.failed(plan, "Its worker ended before it did.") for plan in plans]
    rows = {
        trial.number: row
        for plan, record in zip(plans, records, strict=True)
        for trial, row in zip(plan.trials, record.rows, strict=True)
    }
    rankings = [rank(settings, rows, by) for settings, by in zip(rivals, orders, strict=True)]
    write_tables(out, trials, rows, rankings)
    judgement = write_outputs(out, plans, rankings, tasks)
    ended = time.perf_counter()

    seconds = {
        "startup": planned - started - config_seconds,
        "config": config_seconds,
        "training": trained - planned,
        "output": ended - trained,
    }
    used = sorted({f"engine={r.rows[0]['engine']} device={r.device}" for r in records if r.device})
    facts = {
        "trials": len(trials),
        "populations": len(plans),
        "trained_with": used,
        "chosen": [ranking.chosen.number for ranking in rankings if ranking.chosen],
        "seconds": seconds,
    }
    write_whole(out / folder.RUN, json.dumps(facts, indent=2) + "\n")
    outcome = Outcome(out, trials, [rows[trial.number] for trial in trials], rankings, seconds)
    show_results(out, rankings, outcome.rows, used, ended - started, judgement)
    return outcome


def _train(
    plans: Sequence[Plan], launcher: Launcher, tasks: Tasks, report: Callable[[Progress], None]
) -> None:
    work = partial(run_job, tasks=tasks)
    for own in grouped(plans, lambda plan: launcher.local and plan.device):
        if launcher.local and own[0].device != "cpu":
            # Hydra's jobs cannot overlap in one process, so this machine's GPUs are fed directly.
            cards = devices.named(own[0].device)
            devices.spread(work, own, [plan.work for plan in own], cards, report, context=quiet_lightning)
        else:
            launcher.launch(own, lambda plan: work(plan, plan.device, report))
