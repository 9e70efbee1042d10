"""Which rows an RBF network's start may learn from."""

import pytest
import torch

from mlpkit import RBF, fit


@pytest.mark.parametrize("units", [1, 4])
def test_each_member_starts_as_if_its_own_rows_were_all(units):
    x, y = torch.rand(2, 60, 2, generator=torch.Generator().manual_seed(0))
    rows = [torch.arange(20, 60), torch.arange(0, 60, 2)]
    network, options = RBF([2, units, 2]), {"epochs": 0, "engine": "reference"}
    together = fit([network, network], x, y, rows=rows, **options).networks
    for found, own in zip(together, rows, strict=True):
        alone = fit(network, x[own], y[own], **options).networks[0]
        torch.testing.assert_close(found.state_dict(), alone.state_dict())
