"""Gather what report.html shows from a run's records."""

import math
import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from mlpkit.data.task import Task
from mlpkit.files import write_whole
from mlpkit.predictor import Predictor
from mlpkit.reporting.answers import held_out, targets_of
from mlpkit.reporting.board import Setting
from mlpkit.reporting.linear import linear_model
from mlpkit.reporting.model import model_pictures
from mlpkit.reporting.report import (
    MAX_CONTESTS,
    MAX_CURVES,
    MAX_LISTED,
    MAX_MODELS,
    Chosen,
    Contest,
    Listed,
    Report,
)
from mlpkit.sweeps import folder
from mlpkit.sweeps.building import Tasks
from mlpkit.sweeps.config import SECTIONS, choices, section, spell
from mlpkit.sweeps.ensembles import inner_folds
from mlpkit.sweeps.ranking import HIGHER_IS_BETTER, SAME_QUESTION, Ranking, Standing
from mlpkit.sweeps.records import Row
from mlpkit.sweeps.scoring import answers_of, figures
from mlpkit.sweeps.trials import REPEATS, Trial

MAX_TROUBLES = 5
MAX_HASHES = 5
CURVE_TRIALS = 100  # Of one setting.
SPLIT_KEYS = tuple(key for key in REPEATS if key != "seed")


@dataclass(frozen=True)
class Sources:
    """How to get at what jobs left. `pictures` and `judgement` are the run's own model's, if made already."""

    tasks: Tasks
    row: Callable[[int], Row]
    model: Callable[[Trial], Predictor]
    curves: Callable[[Standing], Setting | None]
    pictures: Mapping[str, bytes]
    judgement: str


def write_report(out: Path, facts: Mapping[str, Any], rankings: Sequence[Ranking], sources: Sources) -> None:
    rows = [row for ranking in rankings for standing in ranking.standings for row in standing.rows]
    troubles = Counter((row["status"], row["reason"]) for row in rows if row["status"] != "ok")
    modelled = [ranking for ranking in rankings if ranking.saved][:MAX_MODELS]
    contests = []
    for ranking, name in zip(rankings[:MAX_CONTESTS], _names(rankings), strict=False):
        chosen = None
        if (trial := ranking.saved) and any(ranking is one for one in modelled):
            file = folder.trial_model(Path(), trial.number) if rankings[1:] else Path(folder.MODEL)
            own = sources if ranking is modelled[0] else replace(sources, pictures={}, judgement="")
            chosen = _chosen(trial, file, own)
        contests.append(_contest(name, ranking, chosen, sources))
    report = Report(
        title=out.name,
        trials=len(rows),
        contests=contests,
        all_contests=len(rankings),
        troubles=troubles.most_common(MAX_TROUBLES),
        commands=_commands(out),
        facts=_facts(facts),
    )
    write_whole(out / folder.REPORT, report.html())


def _names(rankings: Sequence[Ranking]) -> list[str]:
    """Each one's task, its file and target, and whatever else tells it from the others."""
    configs = [ranking.standings[0].trials[0].config for ranking in rankings[:MAX_CONTESTS]]
    nodes, names = [section(config, "task") for config in configs], []
    for config, node in zip(configs, nodes, strict=True):
        words = [node["_target_"] if (kind := choices(config)["task"]) == "own" else f"task={kind}"]
        for key, value in node.items():
            differs = any(other.get(key, value) != value for other in nodes)
            named = key in ("path", "target") and value is not None
            if key not in ("_target_", *SAME_QUESTION) and (differs or named):
                words.append(
                    f"{key}={Path(str(value)).name if key == 'path' and not differs else spell(value)}"
                )
        names.append(" ".join(words))
    return names


def _contest(name: str, ranking: Ranking, chosen: Chosen | None, sources: Sources) -> Contest:
    standings, metric = ranking.standings, ranking.by[0]
    first = ranking.chosen or standings[0].trials[0]
    task = sources.tasks(first.config)
    folds = inner_folds(first.config, task)
    validated = len(torch.cat([held for _, held in folds]).unique())
    over_splits = len({_split(trial) for trial in standings[0].trials}) > 1
    labels = [standing.trials[0].label for standing in standings]
    shared = {key for key, value in labels[0].items() if all(own.get(key, ...) == value for own in labels)}
    return Contest(
        name=name,
        metric=metric,
        higher=metric in HIGHER_IS_BETTER,
        labels=[{key: value for key, value in own.items() if key not in shared} for own in labels],
        scores=[_scores(standing, metric, over_splits) for standing in standings],
        over_splits=over_splits,
        listed=[Listed(len(s.rows), len(s.sound), s.means, s.spreads) for s in standings[:MAX_LISTED]],
        curves=[_curves(standing, sources) for standing in standings[:MAX_CURVES]],
        rows=(len(folds[0][0]), validated),
        chosen=chosen,
    )


def _split(trial: Trial) -> Hashable:
    return tuple(map(trial.config.get, SPLIT_KEYS))


def _scores(standing: Standing, metric: str, over_splits: bool) -> dict[Hashable, float]:
    """Seeds on one split share its luck, so where there are several splits each counts once."""
    found: dict[Hashable, list[float]] = {}
    for trial, row in zip(standing.trials, standing.rows, strict=True):
        if row["status"] != "ok" or not math.isfinite(row.get(metric, math.nan)):
            return {}
        found.setdefault(_split(trial) if over_splits else trial.config["seed"], []).append(row[metric])
    return {repeat: math.fsum(values) / len(values) for repeat, values in found.items()}


def _curves(standing: Standing, sources: Sources) -> Setting | None:
    some = Standing(standing.trials[:CURVE_TRIALS], standing.rows[:CURVE_TRIALS])
    return sources.curves(some) if any(row.get("epochs") for row in some.rows) else None


def _chosen(trial: Trial, file: Path, sources: Sources) -> Chosen:
    task, model = sources.tasks(trial.config), sources.model(trial)
    # Callbacks and loggers are left out: a page gets passed around, and they may hold a key to a service.
    shown = (*SECTIONS, "seed", "ensemble")
    return Chosen(
        trial=trial.number,
        file=file.as_posix(),
        config={key: value for key, value in trial.config.items() if key.partition(".")[0] in shown},
        model=model,
        task=task,
        figures=sources.pictures or model_pictures(model, task),
        scores={"The chosen model": sources.row(trial.number)} | _baselines(task),
        judgement=sources.judgement,
    )


def _baselines(task: Task) -> dict[str, Row]:
    split, rows = held_out(task)
    part = {"validation": "val", "training": "train"}.get(split, split)
    kind = "Logistic regression" if task.classification else "Ridge regression"
    if linear := linear_model(task):
        some = f", fitted to {linear.rows:,} of {linear.of:,} rows" * (linear.rows < linear.of)
        scores = {kind + some: figures(part, answers_of([linear.part], task, rows), task, rows)}
    else:
        scores = {f"{kind}: too large to fit here": {}}
    seen = torch.cat([task.train, task.validation])
    if task.classification:
        constant = torch.bincount(task.y[seen], minlength=len(task.decoding.names)) / len(seen)
    else:
        constant = targets_of(task, seen).mean(0)
    name = "Always the commonest class" if task.classification else "Always the mean"
    return scores | {name: figures(part, constant.expand(len(rows), -1), task, rows)}


def _commands(out: Path) -> dict[str, str]:
    commands = {
        folder.CONFIG: ("To repeat it in a new folder", "mlpkit train"),
        folder.TENSORBOARD: ("For more curves, and the weights", "tensorboard --logdir"),
    }
    return {
        purpose: f"{program} {shlex.quote(folder.short(out / name))}"
        for name, (purpose, program) in commands.items()
        if (out / name).exists()
    }


def _facts(facts: Mapping[str, Any]) -> dict[str, str]:
    """From those of run.json."""
    used = [dict(word.split("=") for word in one.split()) for one in facts["trained_with"]]
    hashes = [data["hash"][:12] for data in facts["data"]]
    versions = facts["versions"]
    return {
        "Engine": ", ".join(sorted({one["engine"] for one in used})) or "none",
        "Device": ", ".join(sorted({one["device"] for one in used})) or "none",
        "Data hash": ", ".join(hashes[:MAX_HASHES]) + ", ..." * (len(hashes) > MAX_HASHES),
        "Versions": f"mlpkit {versions.get('mlpkit', 'from a checkout')}, PyTorch {torch.__version__}",
    }
