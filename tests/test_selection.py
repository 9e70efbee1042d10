"""Which settings and candidates win, and what goes on with them."""

import numpy as np
import pytest
from sweeping import make_trials, proposals

from mlpkit.sweeps.config.variants import Shape
from mlpkit.sweeps.ranking import Standing, contests, criteria, rank
from mlpkit.sweeps.search.halving import train_round
from mlpkit.training.evolution.vectors import EvolutionaryProgramming


@pytest.mark.parametrize(
    ("select", "best_first"),
    [("accuracy", [3, 1, 2]), ("r2", [3, 1, 2]), ("rmse", [2, 1, 3]), ("loss", [2, 1, 3])],
)
def test_each_metric_ranks_in_its_own_direction(select, best_first):
    classes = select == "accuracy"
    trials = make_trials(proposals(model__hidden=[1, 2, 3], select=select), lambda config: Shape(classes))
    rows = [{"status": "ok", f"val_{select}": figure} for figure in (0.5, 0.1, 0.9)]
    ranking = rank(contests(trials)[0], dict(enumerate(rows)), criteria(select, classes))
    assert [one.trials[0].config["model.hidden"] for one in ranking.standings] == best_first


class Worsening:
    """A run in which a setting's error is its width plus 100 an epoch."""

    def train(self, trials, until):
        status, epochs = ("paused", until) if until else ("ok", 9)
        return [
            Standing([trial], [{"status": status, "val_rmse": trial.config["model.hidden"] + 100 * epochs}])
            for trial in trials
        ]

    def longest(self, trials):
        return 9

    def criteria(self, trial):
        return ("val_rmse",)

    def drop(self, trials):
        pass


def test_halving_never_scores_a_dropped_setting_above_one_that_went_on():
    widths = [5, 9, 1, 3, 8, 2, 7, 4, 6]
    settings = [[one] for one in proposals(model__hidden=widths)]
    scores = train_round(Worsening(), settings, halving=True, begun=None)
    assert [width for _, width in sorted(zip(scores, widths, strict=True))] == sorted(widths)


def test_a_survivor_of_evolutionary_programming_keeps_the_steps_that_made_it():
    method, born_with = EvolutionaryProgramming(np.zeros(3), 8, 1.0, seed=0), {}
    for _ in range(5):
        children = method.ask()
        born_with |= dict(zip(map(tuple, children), method.child_steps, strict=True))
        method.tell(np.square(children).sum(1))
        assert np.array_equal(method.steps, [born_with[tuple(parent)] for parent in method.parents])
