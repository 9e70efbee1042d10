from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits, load_iris
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from mlpkit import InputError, ThresholdNetwork

X, XOR = np.array(list(product((0, 1), repeat=2))), [0, 1, 1, 0]
AND = ThresholdNetwork([([[1, 1]], [-1.5])])


@pytest.mark.parametrize("low", [0, -1])
def test_a_unit_fires_only_above_zero(low):
    assert ThresholdNetwork([([[1]], [-1])], low)([[0], [1], [2]]).tolist() == [[low], [low], [1]]


def test_one_unit_computes_104_of_the_functions_of_three_bits():
    x = list(product((0, 1), repeat=3))
    units = {table: ThresholdNetwork.separating(x, table) for table in product((0, 1), repeat=8)}
    found = {table: unit for table, unit in units.items() if unit is not None}
    assert len(found) == 104
    assert all(tuple(unit.classify(x).tolist()) == table for table, unit in found.items())


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_separating_does_not_depend_on_the_units(scale, shift):
    x = scale * X + shift
    assert ThresholdNetwork.separating(x, [0, 0, 0, 1]).classify(x).tolist() == [0, 0, 0, 1]
    assert ThresholdNetwork.separating(x, XOR) is None


@given(st.integers(1, 6).flatmap(lambda n: st.lists(st.booleans(), min_size=2**n, max_size=2**n)))
def test_two_layers_compute_any_truth_table(table):
    network = ThresholdNetwork.from_truth_table(table)
    assert network.sizes[1:] == (sum(table), 1)
    assert network.classify(list(product((0, 1), repeat=network.sizes[0]))).tolist() == table


@pytest.mark.parametrize("load", [load_iris, load_digits])
@pytest.mark.parametrize("classes", [1, 2, 10])
def test_a_tree_and_its_network_agree_even_on_the_thresholds(load, classes):
    x, y = load(return_X_y=True)
    x, generator = x / 3, np.random.default_rng(0)
    tree = DecisionTreeClassifier(random_state=0).fit(x, np.array(list("jihgfedcba"))[y % classes])
    network = ThresholdNetwork.from_tree(tree)
    points = [x, x + generator.normal(0, 1, x.shape)]
    for test, node in enumerate(np.flatnonzero(tree.tree_.feature >= 0)[:20]):
        reaching = x[tree.decision_path(x)[:, node].toarray()[:, 0] > 0][:1]
        for edge in (tree.tree_.threshold[node], -network.biases[0][test].item()):
            for value in (np.nextafter(edge, -np.inf), edge, np.nextafter(edge, np.inf)):
                points.append(reaching.copy())
                points[-1][:, tree.tree_.feature[node]] = value
    points = np.concatenate(points)
    assert (tree.classes_[network.classify(points)] == tree.predict(points)).all()


def test_a_tree_that_met_missing_values_agrees_on_finite_ones():
    tree = DecisionTreeClassifier().fit([[0], [1], [np.nan], [np.nan]], [0, 0, 1, 1])
    assert ThresholdNetwork.from_tree(tree).classify([[0], [1e30]]).tolist() == [0, 0]


def test_the_bias_interval_is_open_below_and_closed_above():
    def network(bias, second=-1.5):
        return ThresholdNetwork([([[1, 1], [1, 1]], [-0.5, -1.5]), ([[1, second]], [bias])])

    assert network(7).bias_interval(X, XOR) == (-1, 0)
    solves = [network(bias).classify(X).tolist() == XOR for bias in (-1, -0.99, 0, 0.01)]
    assert solves == [False, True, True, False]
    assert network(0, second=1).bias_interval(X, XOR) is None
    assert AND.bias_interval(X, [1, 1, 1, 1]) == (0, np.inf)


@pytest.mark.parametrize("network", [AND, ThresholdNetwork.from_regions(np.eye(2), [-0.5, -0.5], [[1, -1]])])
def test_large_weights_make_a_smooth_network_sharp(network):
    x = torch.tensor(X).double()
    torch.testing.assert_close(network.smoothed(100)(x), network(x))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ThresholdNetwork([]), "at least one layer"),
        (lambda: ThresholdNetwork([([[1]], [0])], low=2), "low must be 0 or -1"),
        (lambda: ThresholdNetwork([([[1]], [0]), ([[1, 1]], [0])]), "Layer 1 needs weights of shape"),
        (lambda: AND([[1, 2, 3]]), "2 inputs a row"),
        (lambda: AND([[1, np.nan]]), "finite"),
        (lambda: AND([["a", "b"]]), "array of numbers"),
        (lambda: AND.bias_interval(X, [1]), "same rows"),
        (lambda: ThresholdNetwork.from_truth_table([0, 1, 1]), "power of two"),
        (lambda: ThresholdNetwork.from_truth_table(np.ones(2**23)), "at most 100,000,000 weights"),
        (lambda: ThresholdNetwork.from_tree(DecisionTreeClassifier()), "fitted"),
        (lambda: ThresholdNetwork.from_tree(DecisionTreeRegressor().fit(X, XOR)), "DecisionTreeClassifier"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
