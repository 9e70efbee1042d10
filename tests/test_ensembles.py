"""The pieces of an ensemble: folds, bins, the blend and its judgement."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from mlpkit import MLP
from mlpkit.data.folds import deal
from mlpkit.data.table import table
from mlpkit.reporting.judgement import Confusion, Errors
from mlpkit.sweeps.config.plain import propose
from mlpkit.sweeps.config.variants import BINNED_VALUES, BINS, Shape, settle_trial
from mlpkit.sweeps.planning.inner_folds import inner_folds
from mlpkit.training.bins import Bins
from mlpkit.training.blending import blend


@given(st.lists(st.integers(0, 6), min_size=2).filter(lambda v: len(set(v)) > 1), st.integers(2, 7))
def test_folds_hold_each_row_once_share_out_classes_and_part_no_group(values, count):
    values, rows = np.array(values), np.arange(len(values))
    for kind in ("strata", "groups"):
        folds = deal(rows, count, np.random.default_rng(0), **{kind: values})
        assert sorted(np.concatenate([held for _, held in folds])) == list(rows)
        assert all(len(kept) and sorted([*kept, *held]) == list(rows) for kept, held in folds)
        counts = np.array([np.bincount(values[held], minlength=7) for _, held in folds])
        assert (np.ptp(counts, axis=0) if kind == "strata" else (counts > 0).sum(0)).max() <= 1


def test_inner_folds_respect_groups_time_and_the_users_validation_rows():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": random.random(100), "y": random.random(100), "who": random.integers(0, 20, 100)}
    )
    config = {"train.inner_folds": 4, "task.validation": "auto", "task.split_seed": 0}
    task = table(frame, "y", group="who")
    folds = inner_folds(config, task)
    assert len(folds) == 4 and sum(len(held) for _, held in folds) == 100 - len(task.test)
    for kept, held in folds:
        assert set(task.origin.groups[kept]).isdisjoint(task.origin.groups[torch.cat([held, task.test])])
    task = table(frame, "y", time="who")
    assert all(task.origin.times[a].max() < task.origin.times[b].min() for a, b in inner_folds(config, task))
    task = table(frame[:80], "y", validation=frame[80:])
    for _, held in inner_folds(config | {"task.validation": "mine.csv"}, task):
        assert held.tolist() == list(range(80, 100))


def test_a_network_on_bins_is_a_plain_one_with_another_layer():
    x = torch.randn(500, 4, generator=torch.Generator().manual_seed(0))
    x[:, 1], x[:, 2] = x[:, 1].sign(), (3 * x[:, 2]).exp().clamp(max=30)
    bins = Bins.learn(x, torch.arange(300), [0, 1, 2], 4)
    wide = bins.expand(x)
    assert wide.shape == (500, 4 + 8) and wide[:300, 4].eq(0.5).float().mean() == pytest.approx(
        0.75, abs=0.01
    )
    network = MLP([12, 9, 5, 2], "relu", "linear", input_dropout=0.2).eval()
    torch.testing.assert_close(bins.absorb(network)(x), network(wide), atol=1e-4, rtol=0)


def test_a_blend_cancels_opposite_errors_and_drops_a_useless_model():
    targets, error, noise = np.random.default_rng(0).normal(size=(3, 200, 1))
    weights, blended = blend(targets + np.stack([error, -3 * error, 50 * noise]), targets, np.ones(200))
    assert weights.tolist() == [0.75, 0.25, 0] and blended == pytest.approx(targets, abs=1e-5)


def test_a_blend_of_guesses_does_not_seem_to_know_anything():
    noise = np.random.default_rng(0).normal(size=(201, 100, 1))
    weights, blended = blend(noise[1:], noise[0], np.ones(100))
    fitted = np.tensordot(weights, noise[1:], 1)
    assert metrics.r2_score(noise[0], blended) < 0 < metrics.r2_score(noise[0], fitted)


def test_work_and_memory_grow_slower_than_the_table():
    (proposal,) = propose({"task": ["table"], "task.path": ["any.csv"]})
    shown = []
    for rows in (1000, 10_000, 100_000, 1_000_000):
        config, variants = settle_trial(proposal.config, Shape(True, rows, 50, 50))
        shown.append(sum(own["train.epochs"] for own in variants) * config["train.inner_folds"])
        assert all(rows * 50 * (1 + own[BINS]) <= BINNED_VALUES for own in variants if BINS in own)
    assert shown == sorted(set(shown), reverse=True)


def test_a_judgement_in_batches_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    actual, shares, values = random.integers(0, 3, 90), random.random((90, 3)), 1e9 + random.random((90, 1))
    guesses = values + random.normal(0, 0.1, (90, 1))
    confusion, errors = Confusion(["a", "b", "c\x1b"]), Errors(["y"], [1e9])
    for part in (slice(40), slice(40, None)):
        confusion.add(actual[part], shares[part])
        errors.add(values[part], guesses[part])
    precision, recall, _, rows = metrics.precision_recall_fscore_support(actual, shares.argmax(1))
    counts = metrics.confusion_matrix(actual, shares.argmax(1))[2]
    wanted = [r"c\x1b", *map(str, counts), str(rows[2]), f"{precision[2]:.1%}", f"{recall[2]:.1%}"]
    assert str(confusion).splitlines()[-1].split() == wanted
    for line, given_ in zip(str(errors).splitlines()[1:], (guesses, np.full(90, 1e9)), strict=True):
        scores = metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score
        found = list(map(float, line.split()[-3:]))
        assert found == pytest.approx([score(values, given_) for score in scores], abs=1e-3)
