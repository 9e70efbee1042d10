"""From a trial to the case that the checklist examines, and from a remedy back to overrides."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from mlpkit.data.task import Task
from mlpkit.diagnosis import Case, Curves
from mlpkit.diagnosis.case import has_dropout
from mlpkit.overrides import spell
from mlpkit.predictor import Predictor, load
from mlpkit.sweeps.config.flat import Config
from mlpkit.sweeps.config.trials import Trial
from mlpkit.sweeps.config.variants import PART
from mlpkit.sweeps.planning.inner_folds import inner_folds
from mlpkit.sweeps.planning.networks import MEMBER_OPTIONS, build_warps, starting_network, training_options
from mlpkit.sweeps.planning.tasks import Tasks
from mlpkit.sweeps.ranking import Ranking
from mlpkit.sweeps.storage.records import Row


def subject(ranking: Ranking) -> Trial | None:
    """The chosen trial or, where none finished, the best setting's first that trained at all.

    After a cross-validation that is one of the folds, since the final model has no rows held out.
    """
    ran = (
        t for one in ranking.standings for t, row in zip(one.trials, one.rows, strict=True) if "epochs" in row
    )
    return ranking.chosen or next(ran, None)


def curves_of(trial: Trial, row: Row, history: Mapping[str, Tensor]) -> Curves:
    """An ensemble's curves are its weightiest variant's, and its options its first's."""
    config = trial.configs[0]
    options = training_options([config])
    options |= {name: options[name][0] for name in MEMBER_OPTIONS.values() if name in options}
    dropout = any(one.get("model.dropout") or one.get("model.input_dropout") for one in trial.configs)
    return Curves(history, options | {"engine": "auto"}, row["status"] == "diverged", dropout)


def case_of(
    trial: Trial,
    curves: Curves,
    tasks: Tasks,
    model: Predictor | None = None,
    out_of_fold: tuple[Tensor, Tensor] | None = None,
) -> Case:
    """An ensemble is tried out as its first variant, on its first inner fold."""
    config, task, saved = trial.configs[0], tasks(trial.config), tasks.saved(trial.config)
    if saved:  # A network that has absorbed its bins trains quite unlike the one that had them.
        config = next((one for one in trial.configs if not saved.bins[one.get(PART, 0)]), config)
    train, validation = inner_folds(trial.config, task)[0]
    if saved and saved.bins[part := config.get(PART, 0)]:  # Only as it was saved does it take plain inputs.
        start = load(config["model.init"]).parts[part].network
    else:
        start = starting_network(config, task, saved)
    options = {**curves.options, "augment": build_warps(config, task)}
    return Case(
        replace(task, train=train, validation=validation, test=task.test[:0]),
        start,
        replace(curves, options=options, dropout=curves.dropout or has_dropout(start)),
        model.parts if model else (),
        out_of_fold,
        continued=bool(config["model.init"]),
        may_omit="task.omit" in config,
    )


def overrides(changes: Mapping[str, Any], config: Config, task: Task | None) -> list[str]:
    """As `mlpkit train` takes them, before any quoting for a shell."""
    words = dict(changes)
    if "task.drop" in words:
        words["task.drop"] = [_quoted(name) for name in _listed(config["task.drop"]) + words["task.drop"]]
    if "task.omit" in words and task and task.origin:
        words["task.omit"] = sorted(
            _listed(config["task.omit"]) + task.origin.rows[words["task.omit"]].tolist()
        )
    return [f"{key}={spell(value)}" for key, value in words.items()]


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _quoted(name: str | int) -> str | int:
    if isinstance(name, int):
        return name
    if name.isascii() and name.isidentifier() and name.lower() not in ("null", "true", "false", "inf", "nan"):
        return name
    from mlpkit.sweeps.config.overrides import quote  # It needs Hydra, which few names do.

    return quote(name)
