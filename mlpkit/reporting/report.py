"""report.html, from plain values. docs/report.md says what it shows."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlpkit.data.task import Task
from mlpkit.predictor import Predictor
from mlpkit.reporting.answers import held_out
from mlpkit.reporting.board import Setting
from mlpkit.reporting.charts import Axis, Chart, learning_curves
from mlpkit.reporting.checklist import Checklist
from mlpkit.reporting.drawing import COLOURS
from mlpkit.reporting.effects import Effect, brief, effects
from mlpkit.reporting.importance import Importance, importance
from mlpkit.reporting.noise import Comparison, compare
from mlpkit.reporting.page import TEMPLATES, render
from mlpkit.reporting.pictures import Gallery, gallery, importance_map
from mlpkit.reporting.words import count, cut, show, title_of

MAX_CONTESTS = 12
MAX_MODELS = 4
MAX_LISTED = 20
MAX_CURVES = 4
MAX_KEYS = 24


@dataclass(frozen=True)
class Listed:
    """A row of the table of settings. The figures are by column of results.csv, over its `sound` trials."""

    trials: int
    sound: int
    means: Mapping[str, float]
    spreads: Mapping[str, float]


@dataclass(frozen=True)
class Chosen:
    """A chosen model. `scores` has its figures by column of results.csv, and then each baseline's.

    If `crossed`, it trained on all rows after a cross-validation, and `judgement` is of the folds' models.
    """

    trial: int
    file: str
    config: Mapping[str, object]
    model: Predictor
    task: Task
    figures: Mapping[str, bytes]
    scores: Mapping[str, Mapping[str, float]]
    judgement: str = ""
    crossed: bool = False

    @property
    def split(self) -> str:
        return held_out(self.task)[0]

    @cached_property
    def importance(self) -> Importance | None:
        return importance(self.model, self.task)

    @property
    def importance_map(self) -> list[bytes]:
        return importance_map(self.task, self.importance) if self.importance else []

    @cached_property
    def gallery(self) -> Gallery | None:
        return gallery(self.model, self.task) if self.task.image_shape and self.task.classification else None


@dataclass(frozen=True)
class Contest:
    """The settings of one task and target, best first.

    labels: each setting's varied keys.
    scores: each setting's `metric` by seed, or by split if `over_splits`. Empty where it lost a trial.
    listed, curves: for the first `MAX_LISTED` and `MAX_CURVES` settings.
    rows: how many the best setting trained on, and was validated on.
    """

    name: str
    metric: str
    higher: bool
    labels: Sequence[Mapping[str, object]]
    scores: Sequence[Mapping[Hashable, float]]
    over_splits: bool
    listed: Sequence[Listed]
    curves: Sequence[Setting | None]
    rows: tuple[int, int]
    chosen: Chosen | None
    checklist: Checklist | None = None

    @cached_property
    def comparison(self) -> Comparison | None:
        errors = self.scores
        if self.higher:
            errors = [{repeat: -score for repeat, score in own.items()} for own in errors]
        trained, validated = self.rows
        resolution = 1 / max(validated, 1) if self.metric == "val_accuracy" else 0
        return compare(errors, self.over_splits * validated / trained, resolution)

    @cached_property
    def effects(self) -> list[Effect]:
        means = np.array([math.fsum(own.values()) / len(own) if own else np.nan for own in self.scores])
        return effects(self.labels, means, self.higher)

    @cached_property
    def effect_axis(self) -> Axis:
        levels = [level for effect in self.effects[:MAX_KEYS] for level in effect.levels]
        ends = [value for level in levels for value in (level.best, level.low, level.high)]
        return Axis.around(ends, may_log=not self.higher)

    @cached_property
    def charts(self) -> list[Chart]:
        return learning_curves(self.curves)


@dataclass(frozen=True)
class Report:
    """`contests` are the first of `all_contests`. `troubles` counts trials by status and reason."""

    title: str
    trials: int
    contests: Sequence[Contest]
    all_contests: int
    troubles: Sequence[tuple[tuple[str, str], int]]
    commands: Mapping[str, str]
    facts: Mapping[str, str]

    def html(self) -> bytes:
        words = {"show": show, "title_of": title_of, "count": count, "cut": cut, "brief": brief}
        limits = {"MAX_KEYS": MAX_KEYS, "MAX_MODELS": MAX_MODELS, "COLOURS": COLOURS}
        return render(TEMPLATES / "report.html", report=self, Axis=Axis, **words, **limits)
