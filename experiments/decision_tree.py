"""A decision tree, and any truth table, rewritten as a threshold network."""

from itertools import product
from typing import Annotated

import numpy as np
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier

from mlpkit import ThresholdNetwork
from mlpkit.reproduce import Between, Lesson, exactly
from mlpkit.reproduce.charts import examples, panels, regions


def run(lesson: Lesson, depth: Annotated[int, Between(1, 20)] = 4) -> None:
    iris, generator = load_iris(), np.random.default_rng(0)
    x, low, high = iris.data[:, 2:], (0.5, 0), (7.5, 2.8)
    tree = DecisionTreeClassifier(max_depth=depth, random_state=0).fit(x, iris.target)
    network = ThresholdNetwork.from_tree(tree)
    leaves = network.sizes[2]
    lesson.say(
        f"A tree fitted to Fisher's irises has {leaves} leaves. Each of its tests becomes a unit. Each "
        "leaf becomes an AND of the tests on the way to it, and each species an OR of its leaves."
    )
    figure, axes = panels("A tree and the network made from it", 2, "Petal length (cm)", "Petal width (cm)")
    regions(axes[0], tree.predict, low, high, "scikit-learn's tree")
    regions(axes[1], network.classify, low, high, f"Threshold network {'-'.join(map(str, network.sizes))}")
    for panel in axes:
        examples(panel, x, iris.target, tuple(iris.target_names), size=4)
        panel.set_box_aspect(None)
    lesson.figure("iris", figure, "The same regions, and the 150 flowers.")
    points = np.r_[x, generator.uniform(low, high, (20_000, 2))]
    differ = (network.classify(points).numpy() != tree.predict(points)).sum()
    claim = "Of 20,150 points, those where a tree and its network differ"
    lesson.claim("Kwak 11", claim, "none", differ, exactly(0), always=True)

    lesson.say(
        "On bits the layer of tests is not needed. One hidden unit recognises each true row of the truth table, "
        "and the output is their OR. So two layers compute any Boolean function, though they may need "
        "exponentially many units."
    )
    tables = [*product((0, 1), repeat=8), *generator.integers(0, 2, (20, 256))]
    wrong = 0
    for table in tables:
        built = ThresholdNetwork.from_truth_table(table)
        wrong += not np.array_equal(built.classify(list(product((0, 1), repeat=built.sizes[0]))), table)
    claim = "Of all 256 functions of 3 bits and 20 of 8 bits, those that two layers get wrong"
    lesson.claim("Kwak 11", claim, "none", wrong, exactly(0), always=True)

    slanted = ThresholdNetwork([([[1, -1]], [0])])
    seen, new = generator.random((2, 20_000, 2))
    copy = DecisionTreeClassifier(random_state=0).fit(seen, slanted.classify(seen))
    lesson.claim(
        "Kwak 11",
        "Of 20,000 new points, those where a full tree differs from the one unit x₁ > x₂ that taught it",
        "the same expressive power",
        (copy.predict(new) != slanted.classify(new).numpy()).sum(),
        exactly(0),
        slip="That networks and trees have the same power is right for bits, the slide's topic, but it does not "
        "carry over to real inputs. A tree that tests one input at a time can only approach a slanted cut with "
        "ever finer stairs, where a single unit is exact.",
        always=True,
    )
