"""The default recipes reach their targets on test rows, through the real command."""

from statistics import mean

import pytest

from benchmarks.accuracy import SEEDS, TARGETS, accuracies


@pytest.mark.parametrize("model", ["mlp", "rbf"])
@pytest.mark.parametrize("task", TARGETS)
def test_mean_accuracy_over_seeds(task, model, data_folder):
    if task != "digits":
        data_folder(task)
    found = accuracies(task, model)
    assert len(found) == SEEDS
    assert mean(found) >= TARGETS[task][model]
