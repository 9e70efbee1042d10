"""results.csv, summary.csv and folds.csv."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mlpkit.files import write_whole
from mlpkit.overrides import spell
from mlpkit.spreadsheet import write_rows
from mlpkit.sweeps.config.flat import SECTIONS, Config
from mlpkit.sweeps.config.trials import REPEATS, Trial
from mlpkit.sweeps.ranking import Ranking, metrics_in
from mlpkit.sweeps.storage.folder import RESULTS, SUMMARY
from mlpkit.sweeps.storage.records import Row

OUTCOME = ("status", "reason", "engine", "epochs", "best_epoch")


def varying(trials: Sequence[Trial]) -> list[str]:
    """The swept keys, then those that follow them by a default or an interpolation."""
    first: Config = {}
    differing = {
        key: None
        for trial in trials
        for key, value in trial.config.items()
        if first.setdefault(key, value) != value
    }
    following = [
        key
        for key in differing
        if key.partition(".")[0] in (*SECTIONS, "seed") and not key.endswith(("._target_", "optim.name"))
    ]
    return list(dict.fromkeys([*(key for trial in trials for key in trial.swept), *following]))


def write_results(out: Path, trials: Sequence[Trial], rows: Sequence[Row], name: str = RESULTS) -> None:
    keys, metrics = varying(trials), metrics_in(rows)
    results = (
        [trial.number, *_cells(trial, keys), *map(row.get, (*OUTCOME, *metrics))]
        for trial, row in zip(trials, rows, strict=True)
    )
    titles = [f"{key}_asked" if key in OUTCOME else key for key in keys]
    _write(out / name, ["trial", *titles, *OUTCOME, *metrics], results)


def write_summary(out: Path, rankings: Sequence[Ranking]) -> None:
    standings = [standing for ranking in rankings for standing in ranking.standings]
    trials = sorted((trial for one in standings for trial in one.trials), key=lambda trial: trial.number)
    keys = [key for key in varying(trials) if key not in REPEATS]
    metrics = metrics_in(row for standing in standings for row in standing.rows)
    summary = (
        [
            place,
            *_cells(standing.trials[0], keys),
            len(standing.rows),
            len(standing.sound),
            *(figures.get(name) for name in metrics for figures in (standing.means, standing.spreads)),
        ]
        for ranking in rankings
        for place, standing in enumerate(ranking.standings, start=1)
    )
    figures = [f"{name}_{figure}" for name in metrics for figure in ("mean", "std")]
    _write(out / SUMMARY, ["rank", *keys, "trials", "ok", *figures], summary)


def _cells(trial: Trial, keys: Sequence[str]) -> list[str]:
    """Empty where a key does not apply."""
    values = trial.config | trial.swept
    return [spell(values[key]) if key in values else "" for key in keys]


def _write(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    text = io.StringIO(newline="")
    write_rows(text, [header])
    write_rows(text, rows)
    write_whole(path, text.getvalue())
