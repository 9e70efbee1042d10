"""What a run shows: how its data was read, one progress bar, the best settings and how good the model is."""

import shlex
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import rich.progress
from rich.console import Console
from rich.table import Table

from mlpkit.overrides import spell
from mlpkit.reporting.words import count, show
from mlpkit.sweeps.config.flat import Config
from mlpkit.sweeps.config.keys import copies
from mlpkit.sweeps.ranking import Ranking, Standing
from mlpkit.sweeps.running.progress import Progress
from mlpkit.sweeps.storage import folder
from mlpkit.sweeps.storage.records import FINISHED, LOST, Plan, Row

SHOWN_SETTINGS = 5
SHOWN_REASONS = 3
SHOWN_LOSSES = 10  # As they happen.
LINE_SECONDS = 10.0  # Between lines of progress where there is no terminal to draw a bar on.


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def show_accounts(accounts: Sequence[str]) -> None:
    for account in accounts[:SHOWN_SETTINGS]:
        _console().print(account)


def show_resumed(out: Path, kept: int, trials: int) -> None:
    _console(stderr=True).print(f"Going on in {folder.short(out)}: {kept:,} of {count(trials, 'trial')} done")


def show_stopped(out: Path, rows: Sequence[Row]) -> None:
    done = sum(row["status"] in FINISHED for row in rows)
    _console(stderr=True).print(
        f"Stopped with {done:,} of {count(len(rows), 'trial')} done. "
        f"To go on, run the same command with {shlex.quote(f'out={folder.short(out)}')}."
    )


class Bar:
    """Call it with each job's `Progress`."""

    def __init__(self, plans: Sequence[Plan]) -> None:
        total = sum(plan.work for plan in plans)
        self.shares = {plan.number: plan.work / total for plan in plans}
        self.reached = dict.fromkeys(self.shares, 0.0)
        self.done, self.said = 0.0, time.monotonic()
        self.places: set[str] = set()
        self.losses = 0
        self.console = _console(stderr=True)
        columns = (*rich.progress.Progress.get_default_columns(), rich.progress.TimeElapsedColumn())
        self.bar = rich.progress.Progress(
            *columns, console=self.console, transient=True, redirect_stdout=False
        )
        self.task = self.bar.add_task("Training", total=1.0)
        trials = sum(len(plan.trials) for plan in plans)
        networks = sum(len(t.configs) * copies(t.config) for plan in plans for t in plan.trials)
        form = f"as {count(len(plans), 'population')}"
        if networks > trials:
            form = f"of {count(networks, 'network')}{' in all' * (trials > 1)}"
        pause = "" if plans[0].until is None else f", up to epoch {plans[0].until:,}"
        self.console.print(f"Training {count(trials, 'trial')} {form}{pause}")

    def lost(self, first: int, trials: int, status: str, reason: str) -> None:
        self.losses += 1
        if self.losses <= SHOWN_LOSSES:
            who = f"Trial {first}" + f" and {trials - 1:,} more" * (trials > 1)
            self.console.print(f"{who} {status}{f': {reason}' * (status == 'failed')}")
        elif self.losses == SHOWN_LOSSES + 1:
            self.console.print(f"More trials are lost. {folder.RESULTS} lists them.")

    def __enter__(self) -> Self:
        if self.console.is_interactive:
            self.bar.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if self.console.is_interactive:
            self.bar.stop()

    def __call__(self, progress: Progress) -> None:
        self.done += self.shares[progress.job] * (progress.done - self.reached[progress.job])
        self.reached[progress.job] = progress.done
        if progress.engine:
            self.places.add(f"{progress.engine} on {progress.device}")
        self.bar.update(
            self.task, completed=self.done, description=", ".join(sorted(self.places)) or "Training"
        )
        if not self.console.is_interactive and time.monotonic() - self.said >= LINE_SECONDS:
            self.console.print(f"{self.done:.0%} done")
            self.said = time.monotonic()


def show_results(
    out: Path,
    rankings: Sequence[Ranking],
    rows: Sequence[Row],
    fresh: Sequence[Row],
    places: Sequence[str],
    seconds: float,
    judgement: str,
) -> None:
    """`fresh` are the rows of the trials that this process trained."""
    console = _console()
    for ranking in rankings:
        if ranking.chosen:
            table = _table(ranking)
            # A log file has no edge to squeeze the table against.
            console.width = console.width if console.is_terminal else 10_000
            settings = count(len(ranking.standings), "setting")
            some = f"The best {table.row_count} of " * (table.row_count < len(ranking.standings))
            console.print(f"\n{some}{settings}, by {ranking.by[0]}:" if ranking.standings[1:] else "")
            console.print(table, soft_wrap=False)
        if trial := ranking.saved:
            path = folder.trial_model(out, trial.number) if rankings[1:] else out / folder.MODEL
            what = f"Chose trial {trial.number}{_words(trial.swept)}"
            if trial.final:
                what = f"Trained the best setting{_words(trial.label)} on all rows, as trial {trial.number}"
            console.print(f"{what}: {folder.short(path)}")
    if judgement:
        console.print(f"\n{'The first of these models. ' * bool(rankings[1:])}{judgement}")
    troubles = Counter((row["status"], row["reason"]) for row in rows if row["status"] in LOST)
    for (status, reason), trials in troubles.most_common(SHOWN_REASONS):
        advice = ". Try a lower optim.lr." if status == "diverged" else f": {reason}"
        _console(stderr=True).print(f"{count(trials, 'trial')} {status}{advice}")
    trained = sum(row["status"] == "ok" for row in fresh)
    before = sum(row["status"] == "ok" for row in rows) - trained
    kept = f" Kept {before:,} from before." if before else ""
    if dropped := sum(row["status"] == "dropped" for row in rows):
        kept += f" Halving dropped {dropped:,}."
    where = f", {' and '.join(places)}" if places else ""
    console.print(f"\nTrained {count(trained, 'trial')} in {seconds:.1f} s{where}.{kept}")
    console.print(f"Results: {folder.short(out / folder.RESULTS)}")
    if any(ranking.crossed and ranking.chosen for ranking in rankings):
        console.print(f"Each fold: {folder.short(out / folder.FOLDS)}")
    if judgement:
        console.print(f"Held-out predictions: {folder.short(out / folder.PREDICTIONS)}")
    if (out / folder.REPORT).exists():
        console.print(f"Report: {folder.short(out / folder.REPORT)}")
    if (out / folder.TENSORBOARD).exists():
        console.print(f"Curves: tensorboard --logdir {shlex.quote(folder.short(out / folder.TENSORBOARD))}")


def _table(ranking: Ranking) -> Table:
    best = [one for one in ranking.standings[:SHOWN_SETTINGS] if one.rows[0]["status"] != "dropped"]
    keys = list(dict.fromkeys(key for standing in best for key in standing.trials[0].label))
    plain = "accuracy" if "val_accuracy" in best[0].means else "r2" if ranking.by[0] == "val_r2" else "rmse"
    metrics = [
        name
        for name in dict.fromkeys([ranking.by[0], f"val_{plain}", f"test_{plain}"])
        if name in best[0].means
    ]
    table = Table(box=None, pad_edge=False)
    for name in (*keys, "trials", *metrics):
        table.add_column(name, overflow="fold")
    for standing in best:
        label, lost = standing.trials[0].label, len(standing.sound) < len(standing.rows)
        table.add_row(
            *(spell(label[key]) if key in label else "" for key in keys),
            f"{len(standing.sound)} of {len(standing.rows)}" if lost else str(len(standing.rows)),
            *(_figure(standing, name) for name in metrics),
        )
    return table


def _figure(standing: Standing, name: str) -> str:
    return " ± ".join(show(name, own[name]) for own in (standing.means, standing.spreads) if name in own)


def _words(values: Config) -> str:
    return f" ({' '.join(f'{key}={spell(value)}' for key, value in values.items())})" if values else ""
