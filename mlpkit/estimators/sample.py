"""The rows that an estimator trains or validates on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mlpkit.errors import InputError

MAX_DENSE = 2**30  # values of a sparse matrix that training may fill in


@dataclass(frozen=True)
class Sample:
    """x: (rows, inputs), dense. targets: (rows, outputs). weight: (rows,), float64."""

    x: np.ndarray
    targets: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, x: Any, targets: np.ndarray, weight: np.ndarray, dtype: Any) -> "Sample":
        if sparse.issparse(x):
            if x.shape[0] * x.shape[1] > MAX_DENSE:
                raise InputError(
                    f"Training makes sparse input dense, and {x.shape[0]:,} × {x.shape[1]:,} is over "
                    f"the limit of {MAX_DENSE:,} values. Use partial_fit on slices, or TruncatedSVD."
                )
            x = x.astype(dtype).toarray()
        try:
            with np.errstate(over="raise"):
                return cls(np.require(x, dtype, ["C", "W"]), np.require(targets, dtype, ["C", "W"]), weight)
        except FloatingPointError:
            raise InputError("X or y has a value too large for float32. Scale the data.") from None

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        return Sample(self.x[rows], self.targets[rows], self.weight[rows])

    def merged(self) -> "Sample":
        """Each distinct row once, with its copies' total weight, in an order that only the values decide."""
        rows = np.hstack([self.x, self.targets])
        keys = rows.view(np.dtype((np.void, rows[0].nbytes)))[:, 0]
        _, first, copy_of = np.unique(keys, return_index=True, return_inverse=True)
        return Sample(self.x[first], self.targets[first], np.bincount(copy_of, self.weight))
