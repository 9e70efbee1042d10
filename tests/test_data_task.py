import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mlpkit.data.splits import hold_out
from mlpkit.data.task import Task
from mlpkit.errors import InputError

X = np.random.default_rng(0).normal([5, -300, 0], [2, 40, 1], (100, 3))
LABELS = np.array(["cat"] * 60 + ["dog"] * 30 + ["émeu"] * 10)


def test_each_class_gives_its_share():
    task = Task.from_arrays(X, LABELS, validation=0.1, test=0.2)
    assert task.y[task.test].bincount().tolist() == [12, 6, 2]
    assert task.y[task.validation].bincount().tolist() == [6, 3, 1]
    assert sorted(torch.cat([task.train, task.validation, task.test]).tolist()) == list(range(100))
    assert task.decoding.decode(task.y).tolist() == LABELS.tolist()


def test_scales_are_learned_without_the_test_rows():
    task = Task.from_arrays(X, X[:, :2] * 3)
    wild = X.copy()
    wild[task.test] += 1e6
    other = Task.from_arrays(wild, wild[:, :2] * 3)
    assert (other.encoding, other.decoding) == (task.encoding, task.decoding)
    seen = torch.cat([task.train, task.validation])
    for values in (task.x[seen], task.y[seen]):
        np.testing.assert_allclose(values.mean(0), 0, atol=1e-6)
        np.testing.assert_allclose(values.std(0, correction=0), 1, atol=1e-6)
    np.testing.assert_allclose(task.raw_units(task.x), X, atol=1e-4)
    np.testing.assert_allclose(task.decoding.decode(task.y), X[:, :2] * 3, atol=1e-4)


def test_constant_and_large_columns_keep_their_meaning():
    x = np.stack([np.full(100, 0.1), 1.7e9 + np.arange(100)], 1)
    task = Task.from_arrays(x, LABELS)
    assert not task.x[:, 0].any()
    assert len(task.x[:, 1].unique()) == 100


@pytest.mark.parametrize(
    ("y", "options", "classification", "outputs"),
    [
        (np.arange(100) % 2 == 0, {}, True, 1),
        (torch.arange(100) % 3, {}, True, 3),
        (np.arange(100) % 3.0, {"regression": False}, True, 3),
        (np.arange(100), {"regression": True}, False, 1),
        (X[:, 0], {}, False, 1),
        (X, {}, False, 3),
    ],
)
def test_the_targets_decide_the_outputs(y, options, classification, outputs):
    task = Task.from_arrays(X, y, **options)
    assert (task.classification, task.outputs) == (classification, outputs)


def test_no_group_is_parted():
    groups = np.arange(100) % 20
    task = Task.from_arrays(X, LABELS, groups=groups)
    parts = [set(groups[rows]) for rows in (task.train, task.validation, task.test)]
    assert [len(part) for part in parts] == [13, 3, 4]
    assert len(set.union(*parts)) == 20


def test_a_data_frame_brings_its_names_and_matches_by_them():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    task = Task.from_arrays(frame, pd.Series(X[:, 0], name="price"))
    assert (task.input_names, task.decoding.names) == (("a", "b", "c"), ("price",))
    assert torch.equal(task.encoding.encode(frame[["c", "a", "b"]]), task.x)
    with pytest.raises(InputError, match="lacks the column 'b'"):
        task.encoding.encode(frame[["c", "a"]])


def test_the_hash_follows_the_data_and_not_the_split():
    task = Task.from_arrays(X, LABELS)
    assert dataclasses.replace(task, train=task.test, test=task.train).content_hash == task.content_hash
    assert dataclasses.replace(task, x=task.x + 1).content_hash != task.content_hash
    assert dataclasses.replace(task, y=task.y.flip(0)).content_hash != task.content_hash


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.floats(0.01, 0.95), st.integers(0, 99))
def test_every_class_keeps_a_row(counts, share, seed):
    strata = np.repeat(np.arange(len(counts) + 1), [*counts, 5])
    rows = np.arange(len(strata))
    kept, held = hold_out(rows, share, np.random.default_rng(seed), strata=strata)
    assert sorted([*kept, *held]) == rows.tolist()
    assert set(strata[kept]) == set(strata)
    assert len(held) == min(max(1, round(share * len(rows))), len(rows) - len(counts) - 1)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (np.where(np.arange(100)[:, None] == 7, np.nan, X), LABELS, {}, "x has NaN or infinity at index 7"),
        (X, np.where(np.arange(100) == 3, np.inf, 1.0), {}, "y has NaN or infinity at index 3"),
        (X, LABELS[:99], {}, r"got \(100, 3\) and \(99,\)"),
        (X[:, 0], LABELS, {}, r"x must be \(rows, inputs\)"),
        ([["a"], ["b"]], [0, 1], {}, "x must be numbers"),
        (X, ["cat"] * 100, {}, "at least two different classes"),
        (X, [*LABELS[:99], None], {}, "none missing"),
        (X[:2], [0, 1], {}, "too few rows"),
        (X, LABELS, {"groups": [1] * 100}, "too few groups"),
        (X, LABELS, {"test": 0.9}, "sum below 1"),
        (X, LABELS, {"split_seed": -1}, "split_seed must be at least 0"),
        (X, LABELS, {"input_names": ["a"]}, "1 columns need"),
    ],
)
def test_bad_arrays_are_refused(x, y, options, message):
    with pytest.raises(InputError, match=message):
        Task.from_arrays(x, y, **options)


def test_a_task_built_by_hand_is_checked():
    task = Task.from_arrays(X, LABELS)
    for change, message in [
        ({"test": task.train[:1]}, "none used twice"),
        ({"test": torch.tensor([100])}, "from 0 to 99"),
        ({"x": task.x.double()}, "float32"),
    ]:
        with pytest.raises(InputError, match=message):
            dataclasses.replace(task, **change)
