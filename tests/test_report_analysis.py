"""What the report works out: noise, effects, importance and the linear model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression, Ridge

from mlpkit.data.table import table
from mlpkit.data.task import Task
from mlpkit.networks import MLP
from mlpkit.predictor import Part, Predictor
from mlpkit.predictor.encoded import blended
from mlpkit.reporting import linear
from mlpkit.reporting.charts import Axis
from mlpkit.reporting.effects import effects
from mlpkit.reporting.importance import MAX_COLUMNS, MOST_ROWS, importance
from mlpkit.reporting.linear import linear_model
from mlpkit.reporting.noise import compare


def by_seed(rows):
    return [dict(enumerate(row)) for row in rows]


def test_two_settings_get_the_paired_t_test():
    generator, verdicts = np.random.default_rng(0), set()
    for _ in range(100):
        best, other = sorted(generator.normal([[0], [1]], size=(2, 5)), key=np.mean)
        found = compare(by_seed([best, other]))
        assert found.paired
        assert found.within[1] == (stats.ttest_rel(other, best, alternative="greater").pvalue >= 0.05)
        verdicts.add(found.within[1])
    assert verdicts == {True, False}


def test_pairing_sees_through_a_seeds_luck():
    best, other = [10.0, 20.0, 30.0], [11.0, 21.1, 30.9]
    assert not compare(by_seed([best, other])).within[1]
    apart = compare([dict(enumerate(best)), dict(enumerate(other, start=3))])
    assert not apart.paired and apart.within[1]
    assert apart.margins[1] == pytest.approx(stats.t.ppf(0.95, 4) * (200 / 3) ** 0.5, rel=0.01)


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(("settings", "seeds"), [(3, 2), (6, 3), (100, 5)])
def test_the_truly_best_is_seldom_called_worse_and_a_poor_one_mostly(settings, seeds, paired):
    generator, lost, caught = np.random.default_rng(0), [], []
    for _ in range(400):
        scores = generator.normal(size=(settings, seeds)) * generator.uniform(0.7, 1.4, (settings, 1))
        scores[-1] += 20
        order = scores.mean(1).argsort()
        errors = [dict(enumerate(scores[i], start=0 if paired else i * seeds)) for i in order]
        within = compare(errors).within[order.argsort()]
        lost.append(not within[0])
        caught.append(not within[-1])
    assert np.mean(lost) < 0.06
    assert np.mean(caught) > (0.7 if seeds == 2 else 0.95)


def test_nothing_is_claimed_without_repeats():
    assert compare(by_seed([[1.0], [9.0]])) is None
    assert compare([{}, *by_seed([[1.0, 2.0], [3.0, 4.0]])]) is None
    found = compare([*by_seed([[1.0, 2.0], [1.0, 2.1]]), {}, {0: 1.0}])
    assert found.within.tolist() == [True, True, False, False]
    assert np.isnan(found.margins[2:]).all()


def test_shared_rows_widen_the_margin_and_one_row_is_always_noise():
    scores = by_seed([[0.1, 0.2, 0.4, 0.3], [0.3, 0.3, 0.4, 0.5]])
    assert compare(scores, overlap=0.75).margins[1] == pytest.approx(2 * compare(scores).margins[1])
    steady = by_seed([[0.1, 0.1], [0.11, 0.11], [0.12, 0.12]])
    assert compare(steady, resolution=0.01).within.tolist() == [True, True, False]


def test_effects_group_values_and_put_the_strongest_key_first():
    labels = [{"weak": i % 2 == 0, "rate": (i + 1) / 80, "name": f"n{i % 20}"} for i in range(80)]
    scores = np.arange(80.0)
    scores[75:] = np.nan
    rate, name, weak = effects(labels, scores, higher=False)
    assert [level.name for level in weak.levels] == ["true", "false"]
    assert (len(name.levels), name.left_out) == (12, 8)
    first, *_, last = rate.levels
    assert (first.name, first.settings, first.best, first.median) == ("0.0125 to 0.125", 10, 0, 4.5)
    assert (last.unscored, last.best, last.median) == (5, 70, 72)
    assert effects(labels, scores, higher=True)[0].levels[0].best == 9


@pytest.mark.parametrize("values", [[], [np.nan], [0, 0], [3, 3], [1e-30, 1e30], [-5, np.inf, 7]])
def test_an_axis_takes_any_values(values):
    axis = Axis.around(values, may_log=True)
    assert (axis(-np.inf), axis(np.inf)) == (0, 100)
    assert axis.ticks()


def weighing(task, weights):
    network = MLP([task.inputs, 1], output="linear")
    network.load_state_dict({"weights.0": torch.tensor([weights]).float(), "biases.0": torch.zeros(1)})
    return Predictor([Part(task.encoding, network)], task.decoding)


def test_importance_matches_theory_and_reads_only_test_rows():
    x = np.random.default_rng(0).normal(size=(20_000, 3))
    task = Task.from_arrays(x, x @ [0.0, 0.6, 0.8])
    task.x[torch.cat([task.train, task.validation])] = torch.nan
    found = importance(weighing(task, [0, 0.6, 0.8]), task)
    assert (found.split, found.rows) == ("test", MOST_ROWS)
    assert [one.name for one in found.found] == ["x2", "x1", "x0"]
    # Shuffling a column of weight w adds 2w² to the squared error.
    assert [one.rise for one in found.found] == pytest.approx([1.28, 0.72, 0], rel=0.1)
    assert found.found[0].score == pytest.approx(1.28**0.5, rel=0.1)


def test_a_category_is_shuffled_as_one_column(tmp_path):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"colour": generator.choice(list("rgb"), 300), "noise": generator.normal(size=300)})
    frame.assign(y=frame.colour.map({"r": 0.5, "g": 3.5, "b": 9.5}) + frame.noise / 99).to_csv(
        tmp_path / "t.csv", index=False
    )
    task = table(tmp_path / "t.csv", target="y")
    colour, noise = importance(Predictor([linear_model(task).part], task.decoding), task).found
    assert (colour.name, len(colour.inputs), noise.name) == ("colour", 3, "noise")
    assert colour.rise > 1.5 and abs(noise.rise) < 0.01


def test_the_columns_that_matter_are_found_among_a_thousand():
    x = np.random.default_rng(0).normal(size=(1000, 1000))
    weights = np.full(1000, 0.003)
    weights[[700, 31]] = 0.8, 0.6
    task = Task.from_arrays(x, x @ weights)
    found = importance(weighing(task, weights.tolist()), task)
    assert (found.columns, len(found.found)) == (1000, MAX_COLUMNS)
    assert [one.name for one in found.found[:2]] == ["x700", "x31"]


def made_up(classes):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(400, 5))
    y = x @ generator.normal(size=(5, classes or 2)) + generator.normal(size=(400, classes or 2))
    return Task.from_arrays(x, y.argmax(1) if classes else y)


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_the_linear_model_is_scikit_learns(classes, monkeypatch):
    monkeypatch.setattr(linear, "PENALTIES", (4.0,))
    task = made_up(classes)
    seen, x = torch.cat([task.train, task.validation]), task.x[task.test]
    # Two classes' weights are each half of their difference, which halves the penalty.
    peer = LogisticRegression(C=0.5 if classes == 2 else 0.25, tol=1e-8) if classes else Ridge(4.0)
    peer.fit(task.x[seen].double().numpy(), task.y[seen].numpy())
    wanted = (peer.predict_proba if classes else peer.predict)(x.numpy())
    assert blended([linear_model(task).part], x, bool(classes)).detach().numpy() == pytest.approx(
        wanted, abs=5e-3
    )


def test_the_linear_model_never_sees_test_rows():
    task = made_up(0)
    spoiled = replace(
        task, x=task.x.index_fill(0, task.test, torch.nan), y=task.y.index_fill(0, task.test, torch.nan)
    )
    assert torch.equal(*(linear_model(one).part.network.weights[0] for one in (task, spoiled)))
    assert linear_model(replace(task, test=task.test[:0])).of == len(task.train)
