"""Which rows lie near each other."""

import numpy as np
import torch
from torch import Tensor

from mlpkit.diagnosis.case import VALUES


def nearest(x: Tensor, among: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each row of `x`, the distances to and places of the `count` nearest rows of `among`, in order."""
    found = [torch.cdist(some, among).topk(count, largest=False) for some in x.split(VALUES // len(among))]
    return torch.cat([own.values for own in found]), torch.cat([own.indices for own in found])


def first_twins(x: Tensor, rows: Tensor) -> Tensor:
    """For each of `rows`, the first of them with the very same inputs: itself, unless it is a repeat."""
    mixers = np.random.default_rng(0).integers(2**63, size=x.shape[1], dtype=np.uint64) * 2 + 1
    # Sums of whole numbers do not depend on their order, so equal rows get equal sums.
    sums = [
        x[some].add_(0).numpy().view(np.uint32) @ mixers for some in rows.split(max(1, VALUES // x.shape[1]))
    ]
    _, first, group = np.unique(np.concatenate(sums), return_index=True, return_inverse=True)
    return rows[first[group]]
