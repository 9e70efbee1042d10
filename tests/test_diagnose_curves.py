"""What the checklist reads from learning curves alone."""

import pytest
import torch

from mlpkit.diagnosis.case import Curves
from mlpkit.diagnosis.curves import overfitting


@pytest.mark.parametrize(("last", "found"), [(0.05, True), (0.5, False), (0.9, False)])
def test_a_rising_validation_loss_is_overfitting_only_if_the_training_loss_falls(last, found):
    def curve(end):
        return torch.cat([torch.linspace(1, 0.5, 20), torch.linspace(0.5, end, 20)])

    check = overfitting(Curves({"train_loss": curve(last), "val_loss": curve(1)}, {}), idle=1, held_rows=100)
    assert check.verdict == ("found" if found else "passed")
