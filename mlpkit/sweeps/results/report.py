"""Gather what report.html shows from a run's records."""

import math
import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from mlpkit.diagnosis import glance
from mlpkit.files import write_whole
from mlpkit.overrides import spell
from mlpkit.predictor import Predictor
from mlpkit.reporting.board import Setting
from mlpkit.reporting.checklist import Checklist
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
from mlpkit.sweeps.config.flat import SECTIONS, section
from mlpkit.sweeps.config.keys import choices, code_named
from mlpkit.sweeps.config.trials import REPEATS, Trial
from mlpkit.sweeps.planning.inner_folds import inner_folds
from mlpkit.sweeps.planning.tasks import Tasks
from mlpkit.sweeps.ranking import HIGHER_IS_BETTER, SAME_QUESTION, Ranking, Standing
from mlpkit.sweeps.results.baselines import baselines
from mlpkit.sweeps.results.checklist import case_of, curves_of, overrides, subject
from mlpkit.sweeps.storage import folder
from mlpkit.sweeps.storage.records import Row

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
    out_of_fold: Callable[[Trial], tuple[torch.Tensor, torch.Tensor] | None]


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
        contest = _contest(name, ranking, chosen, sources)
        if chosen or not ranking.saved:
            contest = replace(contest, checklist=_checklist(out, ranking, chosen, sources))
        contests.append(contest)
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
        scores={"The chosen model": sources.row(trial.number)} | baselines(task),
        judgement=sources.judgement,
        crossed=trial.final,
    )


def _checklist(out: Path, ranking: Ranking, chosen: Chosen | None, sources: Sources) -> Checklist | None:
    if not (trial := subject(ranking)):
        return None
    row = sources.row(trial.number)
    setting = sources.curves(Standing([trial], [row]))
    curves = curves_of(
        trial, row, {name: torch.as_tensor(own[0]) for name, own in setting.curves.items()} if setting else {}
    )
    model = out_of_fold = None
    if trial is ranking.chosen:
        model = chosen.model if chosen and chosen.trial == trial.number else sources.model(trial)
        out_of_fold = sources.out_of_fold(trial) if trial.variants else None
    case = case_of(trial, curves, sources.tasks, model, out_of_fold)
    trust = ["--trust"] * bool(code_named(trial.configs))
    return Checklist(
        trial.number,
        glance(case),
        case.task,
        overrides=lambda changes: shlex.join(overrides(changes, trial.config, case.task)),
        command=shlex.join(["mlpkit", "diagnose", folder.short(out), "--trial", str(trial.number), *trust]),
    )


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
