"""Carry out the checklist on a run folder, which is only read, and put what is found into words."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mlpkit.data.task import Task
from mlpkit.diagnosis import Case, Check, Curves, diagnose, guess_idle, read_curves
from mlpkit.diagnosis.probes import Prober
from mlpkit.errors import InputError
from mlpkit.predictor import load
from mlpkit.reporting.checklist import MAX_NAMED, name_rows
from mlpkit.reporting.words import count, cut
from mlpkit.sweeps.commands.past_run import read_trials, trusting
from mlpkit.sweeps.config.keys import choices
from mlpkit.sweeps.config.trials import REPEATS, Trial
from mlpkit.sweeps.planning.tasks import Tasks, describe_data, task_key
from mlpkit.sweeps.ranking import contests, criteria, rank, share_loss
from mlpkit.sweeps.results.checklist import case_of, curves_of, overrides, subject
from mlpkit.sweeps.results.outputs import load_model
from mlpkit.sweeps.storage import folder
from mlpkit.sweeps.storage.job_store import JobStore
from mlpkit.sweeps.storage.trial_store import TrialStore, data_change

WIDTH = 100
UNCUT = 100_000


def examine(run: Path, number: int | None, data: str | None, trust: bool, all_rows: bool) -> Iterator[str]:
    """The text, a part at a time."""
    trial_store, job_store = read_trials(run, number), JobStore(run)
    trial = _pick(run, trial_store, job_store, number)
    if data and "task.path" not in trial.config:
        raise InputError(
            "--data replaces task.path, and this task has none. For a built-in one, set MLPKIT_DATA."
        )
    job, place = job_store.homes[trial.number]
    curves = curves_of(trial, job_store.row(trial.number), job_store.kept(job).curves([place])[0])
    own = [word for word in trial.overrides if _key(word) in trial.swept]
    with trusting(run, trial, trust):
        yield cut(f"Trial {trial.number} of {folder.short(run)}{': ' * bool(own)}{' '.join(own)}", UNCUT)

        here, tasks = replace(trial, config=trial.config | ({"task.path": data} if data else {})), Tasks()
        before = trial_store.data[task_key(trial.config)]
        if trouble := _data_trouble(before, here, tasks):
            yield _wrapped(f"Only the learning curves can be checked. {trouble}")
            rows, idle = before["rows"], guess_idle(curves, before["outputs"])
            task, checks = None, read_curves(curves, rows, rows, "It takes the data.", idle)
        else:
            case = _case(here, curves, job_store, tasks)
            if scope := _scope(case, trial):
                yield _wrapped(scope)
            task, checks = case.task, diagnose(case)

    found = [check for check in checks if check.found]
    yield f"\n{count(len(found), 'finding') if found else 'No findings'}."
    for place, check in enumerate(found, 1):
        yield f"\n{place}. {_finding(check, trial, task, all_rows)}"
    for verdict, heading in (("passed", "Passed"), ("skipped", "Not checked")):
        if some := [f"{one.title}: {one.evidence}" for one in checks if one.verdict == verdict]:
            yield "\n".join([f"\n{heading}", *(_wrapped(line, " - ") for line in some)])
    remedies = [one.remedy for one in found if one.remedy and one.remedy.helped is not False]
    if remedies and (run / folder.CONFIG).exists():
        words = overrides(remedies[0].changes, trial.config, task) + [f"task.path={data}"] * bool(data)
        yield f"\nTo train again with the first remedy:\n{cut(_command(run, trial, words), UNCUT)}"


def _pick(run: Path, trial_store: TrialStore, job_store: JobStore, number: int | None) -> Trial:
    if number is not None:
        if "epochs" not in (row := job_store.row(number)):
            raise InputError(f"Trial {number} is {row['status']}, and has not trained. Name another.")
        return trial_store.trials[number]
    for settings in contests([trial for trial in trial_store.trials if not trial.final]):
        rows = {trial.number: job_store.row(trial.number) for own in settings for trial in own}
        classes = any("train_accuracy" in row or "val_accuracy" in row for row in rows.values())
        select = (
            settings[0][0].config["select"] if any(row["status"] == "ok" for row in rows.values()) else "auto"
        )
        by = criteria(select, classes, share_loss([own[0].config for own in settings]))
        if trial := subject(rank(settings, rows, by)):
            return trial
    raise InputError(f"No trial of {run} has trained. results.csv gives each one's reason.")


def _data_trouble(before: dict[str, object], trial: Trial, tasks: Tasks) -> str:
    moved = " If task.path has moved, give --data." * ("task.path" in trial.config)
    try:
        change = data_change(before, describe_data(trial.config, tasks))
    except InputError as error:
        return f"{error}{moved}"
    return change and f"Since the run, {change}. Train again to have the new data checked."


def _case(trial: Trial, curves: Curves, job_store: JobStore, tasks: Tasks) -> Case:
    """A sweep keeps the model of each setting's best trial. Another's is trained again, unless it was saved."""
    if str(trial.number) in job_store.kept(job_store.homes[trial.number][0]).names:
        return case_of(trial, curves, tasks, *load_model(job_store, trial, tasks))
    case, path = case_of(trial, curves, tasks), folder.trial_model(job_store.out, trial.number)
    if path.exists() and not trial.variants:
        return replace(
            case, parts=load(path, case.start if choices(trial.config)["model"] == "own" else None).parts
        )
    return case


def _scope(case: Case, trial: Trial) -> str:
    probe = Prober(case)
    if not probe.possible:
        return "The network is too large to train again here, so remedies are not tried."
    notes = ["Remedies are tried on one network of the ensemble."] * bool(trial.variants)
    if not probe.whole:
        notes.append(
            f"To save time, trials train on {len(probe.rows):,} of {len(case.task.train):,} rows, "
            f"for {probe.share:.0%} of the epochs."
        )
    return " ".join(notes)


def _finding(check: Check, trial: Trial, task: Task | None, all_rows: bool) -> str:
    lines = [check.title, _wrapped(check.evidence, "   ")]
    if task:
        names = name_rows(task, check.rows, None if all_rows else MAX_NAMED)
        lines += [f"     {cut(name, UNCUT)}" for name in names]
    lines.append(_wrapped(check.advice, "   "))
    if remedy := check.remedy:
        words = cut(shlex.join(overrides(remedy.changes, trial.config, task)), UNCUT)
        lines.append(
            f"   Try: {words}"
            if remedy.helped is not False
            else f"   No override helped. The best was: {words}"
        )
        if remedy.effect:
            lines.append(_wrapped(f"Tried: {remedy.effect}.", "   "))
    return "\n".join(lines)


def _command(run: Path, trial: Trial, words: Sequence[str]) -> str:
    """The trial's setting alone, over the run's own seeds and folds."""
    taken = {*REPEATS, *map(_key, words)}
    setting = [word for word in trial.overrides if _key(word) in trial.swept and _key(word) not in taken]
    return shlex.join(["mlpkit", "train", folder.short(run / folder.CONFIG), *setting, *words])


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def _wrapped(text: str, indent: str = "") -> str:
    """Control characters in a user's names must not reach a terminal."""
    later = " " * len(indent)
    return textwrap.fill(
        cut(text, UNCUT),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )
