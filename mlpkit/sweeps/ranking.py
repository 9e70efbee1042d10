"""Rank settings and choose models, by validation data alone."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from mlpkit.errors import InputError
from mlpkit.sweeps.config.flat import AUTO, Config, section
from mlpkit.sweeps.config.keys import choices, deals_folds
from mlpkit.sweeps.config.trials import Trial, grouped
from mlpkit.sweeps.storage.records import Row

PARTS = ("train", "val", "test")
METRICS = tuple(f"{part}_{name}" for name in ("loss", "accuracy", "rmse", "r2") for part in PARTS)
HIGHER_IS_BETTER = ("val_accuracy", "val_r2")
LOSS_KEYS = (
    "train.loss",
    "train.targets",
    "train.class_weight",
    "model.output",
    "ensemble",
    "train.inner_folds",
    "task.code",
)
# Any other difference between tasks gets its own ranking.
SAME_QUESTION = (
    "split_seed",
    "fold",
    "formants",
    "columns",
    "drop",
    "types",
    "size",
    "colour",
    "window",
    "code",
)


@dataclass(frozen=True)
class Standing:
    """One setting's trials and their rows."""

    trials: list[Trial]
    rows: list[Row]

    @cached_property
    def sound(self) -> list[Row]:
        return [row for row in self.rows if row["status"] == "ok"]

    @cached_property
    def _values(self) -> dict[str, list[float]]:
        names = [name for name in metrics_in(self.sound[:1]) if all(name in row for row in self.sound)]
        return {name: [row[name] for row in self.sound] for name in names}

    @cached_property
    def means(self) -> dict[str, float]:
        return {name: math.fsum(values) / len(values) for name, values in self._values.items()}

    @cached_property
    def spreads(self) -> dict[str, float]:
        """Sample standard deviations, which one trial does not have."""
        if len(self.sound) < 2:
            return {}
        with np.errstate(all="ignore"):
            return dict(
                zip(self._values, np.std(list(self._values.values()), 1, ddof=1).tolist(), strict=True)
            )


@dataclass(frozen=True)
class Ranking:
    """The settings of one task and target, best first, and the best trial of the best, if any trained.

    After a cross-validation, `final` is the best setting trained on all rows.
    """

    standings: list[Standing]
    by: tuple[str, ...]
    chosen: Trial | None
    final: Trial | None = None

    @cached_property
    def crossed(self) -> bool:
        return len({trial.config["task.fold"] for trial in self.standings[0].trials}) > 1

    @property
    def saved(self) -> Trial | None:
        """The trial whose model the run saves."""
        return self.final if self.crossed else self.chosen


def metrics_in(rows: Iterable[Row]) -> list[str]:
    """Those of `METRICS` that occur, then those of single targets or labels, such as `test_rmse_wind`."""
    names = dict.fromkeys(chain.from_iterable(rows))
    detailed = [name for name in names if name.startswith(METRICS) and name not in METRICS]
    detailed.sort(key=lambda name: PARTS.index(name.partition("_")[0]))
    return [name for name in METRICS if name in names] + detailed


def fold_of(trial: Trial) -> Hashable:
    """Which rows a trial of a cross-validation is tested on."""
    fold = trial.config["task.fold"]
    return None if fold is None else (trial.config.get("task.split_seed"), fold)


def criteria(select: str, classification: bool, one_loss: bool = True) -> tuple[str, ...]:
    """The columns that rank, in order."""
    plain = ("accuracy",) if classification else ("rmse", "r2")
    if select not in (AUTO, "loss", *plain):
        kind = "classification" if classification else "regression"
        raise InputError(f"select={select} does not fit a {kind} task. Use {', '.join(plain)} or loss.")
    if select == "loss":
        if not one_loss:
            raise InputError(
                f"select=loss cannot compare trials that differ in loss, targets, class weights, output "
                f"units or ensemble, or in a series' inputs. Use select={plain[0]}."
            )
        return ("val_loss",)
    first = f"val_{plain[0] if select == AUTO else select}"
    return (first, "val_loss") if one_loss and classification else (first,)


def share_loss(configs: Sequence[Config]) -> bool:
    """A series' targets are what a first guess leaves, in units that depend on all that the guess sees."""
    series = section(configs[0], "task") if choices(configs[0])["task"] == "series" else ()
    keys = [*LOSS_KEYS, *(f"task.{key}" for key in series)]
    return len({repr([config.get(key) for key in keys]) for config in configs}) == 1


def badness(figures: Row, by: Sequence[str]) -> tuple[float, ...]:
    """Sorts the best first. Rounding keeps the last bits of two equal means from deciding between them."""
    values = (figures.get(name, math.nan) * (-1 if name in HIGHER_IS_BETTER else 1) for name in by)
    return tuple(
        math.inf if math.isnan(value) else round(value, 7) if name == "val_accuracy" else value
        for name, value in zip(by, values, strict=True)
    )


def best_of(trials: Sequence[Trial], rows: Sequence[Row]) -> Trial | None:
    """Of one setting's trials."""
    sound = [(trial, row) for trial, row in zip(trials, rows, strict=True) if row["status"] == "ok"]
    if not sound:
        return None
    by = criteria(
        trials[0].config["select"], "train_accuracy" in sound[0][1] or "val_accuracy" in sound[0][1]
    )
    return min(sound, key=lambda pair: (badness(pair[1], by), pair[0].number))[0]


def contests(trials: Sequence[Trial]) -> list[list[list[Trial]]]:
    """For each task and target, the trials of each of its settings."""
    return grouped(grouped(trials, lambda trial: trial.setting), lambda setting: question(setting[0].config))


def question(config: Config) -> str:
    """Equal for trials that are ranked together. Inner folds score other rows than one validation set does."""
    task = section(config, "task")
    folded = config["train.inner_folds"] != 1 and deals_folds(config)
    return repr([folded, *((key, task[key]) for key in sorted(task) if key not in SAME_QUESTION)])


def rank(settings: list[list[Trial]], rows: dict[int, Row], by: tuple[str, ...]) -> Ranking:
    """A setting comes after those that lost a smaller share of trials: its survivors would flatter it."""
    standings = [Standing(trials, [rows[trial.number] for trial in trials]) for trials in settings]

    def order(one: Standing) -> tuple[object, ...]:
        if one.sound:
            ended = sum(row["status"] not in ("pending", "paused") for row in one.rows)
            return -len(one.sound) / ended, badness(one.means, by)
        dropped = one.rows[0] if one.rows[0]["status"] == "dropped" else {"epochs": -1}
        return 0, -dropped["epochs"], badness(dropped, by)

    standings.sort(key=order)
    return Ranking(standings, by, best_of(standings[0].trials, standings[0].rows))
