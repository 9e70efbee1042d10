import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mlpkit.engines import chance


def orders(count, keys):
    return chance.shuffled(np.arange(count), count, np.asarray(keys)[:, None], count.bit_length() - 1)


@given(st.integers(1, 5000), st.integers(0, 2**62), st.integers(0, 10**6))
def test_an_order_shows_every_row_once_and_is_the_same_in_int32(count, seed, epoch):
    key = chance.epoch_key(seed, epoch)
    order = orders(count, [key])[0]
    assert sorted(order) == list(range(count))
    narrow = torch.arange(count, dtype=torch.int32), count, torch.tensor([key], dtype=torch.int32)
    assert chance.shuffled(*narrow, count.bit_length() - 1).tolist() == order.tolist()


@pytest.mark.parametrize("count", [4, 31, 64, 277, 1023])
def test_orders_look_like_true_shuffles(count):
    drawn = orders(count, chance.epoch_key(0, np.arange(4000)))
    first = np.bincount(drawn[:, 0], minlength=count)
    assert abs(first.var() / first.mean() - 1) < 1, "any row may come first"
    gaps = np.bincount((np.diff(drawn) % count).ravel(), minlength=count)[1:]
    assert gaps.max() < 2 * gaps.mean(), "a row says little about the next"


def test_every_order_of_four_rows_occurs():
    assert len(np.unique(orders(4, chance.epoch_key(3, np.arange(2000))), axis=0)) == 24


def test_seeds_and_epochs_give_different_keys():
    seeds = np.concatenate([np.arange(60), 2**31 + np.arange(40)])
    assert len(np.unique(chance.epoch_key(seeds[:, None], np.arange(50)))) == 5000


def test_dropout_draws_are_even_and_independent():
    dropped = chance.draw(7, 1, np.arange(20000)[:, None], np.arange(16)) < chance.drop_below(0.3)
    assert np.abs(dropped.mean(0) - 0.3).max() < 0.015
    assert np.abs(np.corrcoef(dropped.T) - np.eye(16)).max() < 0.03
