"""Cross-validation: a trial for each test fold, a choice inside each, and a last trial on all rows."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from mlpkit.errors import InputError
from mlpkit.sweeps.config.flat import ALL_ROWS, Config
from mlpkit.sweeps.config.trials import Proposal, Trial, check_size, grouped
from mlpkit.sweeps.config.variants import FOLDS
from mlpkit.sweeps.planning.tasks import Tasks, task_key
from mlpkit.sweeps.ranking import Ranking, fold_of, rank


def with_folds(proposals: Sequence[Proposal], tasks: Tasks) -> list[list[Proposal]]:
    """Each proposal once for each of its test folds, unless it has none or names its own."""
    counts: dict[str, int] = {}

    def count(config: Config) -> int:
        if config["task.folds"] is None and config["task.fold"] is not None:
            raise InputError("task.fold picks one of the test folds, so it needs task.folds too.")
        if config["task.folds"] is None or config["task.fold"] is not None:
            return 0
        if (key := task_key(config)) not in counts:
            counts[key] = len(tasks.folds(config))
        return counts[key]

    each = [count(proposal.config) for proposal in proposals]
    check_size(sum(folds or 1 for folds in each))
    return [
        [
            replace(one, config=one.config | {"task.fold": fold}, swept=one.swept | {"task.fold": fold})
            for fold in range(folds)
        ]
        or [one]
        for one, folds in zip(proposals, each, strict=True)
    ]


def by_fold(ranking: Ranking) -> list[Ranking]:
    """A ranking inside each test fold. Another fold's validation rows include this one's test rows."""
    trials = [trial for standing in ranking.standings for trial in standing.trials]
    rows = {t.number: row for one in ranking.standings for t, row in zip(one.trials, one.rows, strict=True)}
    folds = grouped(sorted(trials, key=lambda trial: trial.number), fold_of)
    return [rank(grouped(own, lambda trial: trial.setting), rows, ranking.by) for own in folds]


def final_trial(ranking: Ranking, options: Config) -> Trial | None:
    """A draft of the best setting on all rows, if the ranking is a cross-validation's.

    Without inner folds it then has no validation rows, so in place of patience it gets the folds' median best
    epoch. A blend of variants cannot do without them: there, every row trains most of the networks.
    """
    if not ranking.crossed or not ranking.chosen:
        return None
    best = ranking.standings[0]
    first = best.trials[0]
    changes = options | {"task.fold": ALL_ROWS}
    unfolded = first.config["train.inner_folds"] == 1
    if unfolded and first.config["ensemble"] is True:
        changes["train.inner_folds"] = FOLDS
    elif unfolded and first.config["train.patience"]:
        epochs = statistics.median_high(row["best_epoch"] for row in best.sound)
        changes |= {"train.epochs": epochs, "train.patience": None}
    swept = {key: changes.get(key, value) for key, value in first.swept.items()}
    variants = [variant | changes for variant in first.variants]
    return replace(first, config=first.config | changes, swept=swept, variants=variants, final=True)
