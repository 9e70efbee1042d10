"""The radial basis function network."""

import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mlpkit.errors import InputError
from mlpkit.networks.network import Network, uniform

KMEANS_ROWS = 20_000  # More rows than this barely move the centres.
RIDGE_ROWS = 8192  # Rows whose hidden values are held at once.


class RBF(Network):
    """Gaussian units, then a linear layer. `RBF([2, 32, 10])` has 32 centres.

    Unit j answers exp(-|x - centres[j]|² / (2 widths[j]²)). The parameters are `centres`: (units, inputs),
    `log_widths`: (units,), `weight`: (outputs, units) and `bias`: (outputs,). Learning the logarithm keeps a
    width positive. `fit` calls `initialise` on a network that has not seen data yet.
    """

    initialised: Tensor

    def __init__(
        self,
        sizes: Sequence[int],
        output: str = "linear",
        *,
        width: float = 0.5,
        ridge: float = 0.01,
        seed: int = 0,
    ) -> None:
        super().__init__(sizes, output, seed)
        if len(self.sizes) != 3:
            raise InputError(f"An RBF network has one hidden layer, so three sizes, got {list(self.sizes)}.")
        for name, value in (("width", width), ("ridge", ridge)):
            if not isinstance(value, Real) or not 0 < float(value) < np.inf:
                raise InputError(f"{name} must be above 0, got {value!r}.")
        self.width = float(width)
        self.ridge = float(ridge)
        inputs, units, outputs = self.sizes
        generator = np.random.default_rng(self.seed)
        self.centres = uniform(generator, 1.0, units, inputs)
        self.log_widths = nn.Parameter(torch.zeros(units))
        self.weight = uniform(generator, units**-0.5, outputs, units)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("initialised", torch.tensor(False))

    @property
    def widths(self) -> Tensor:
        return self.log_widths.exp()

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"width": self.width, "ridge": self.ridge}

    def hidden(self, x: Tensor) -> Tensor:
        """x: (..., inputs) -> (..., units)."""
        # |x - c|² is expanded into products, which are fast and, unlike a root, have a gradient at a centre.
        # Moving the origin among the centres first keeps the expansion precise on uncentred data.
        origin = self.centres.detach().mean(0)
        x, centres = x - origin, self.centres - origin
        squares = x.square().sum(-1, keepdim=True) - 2 * x @ centres.T + centres.square().sum(-1)
        return torch.exp(-0.5 * squares * torch.exp(-2 * self.log_widths))

    def logits(self, x: Tensor) -> Tensor:
        return functional.linear(self.hidden(x), self.weight, self.bias)

    @torch.no_grad()
    def initialise(
        self, x: Tensor, targets: Tensor, weight: Tensor | None = None, rows: Tensor | None = None
    ) -> None:
        """Set centres by k-means, widths from the centres' distances, and the output layer by ridge.

        x: (examples, inputs), targets: (examples, outputs), weight: (examples,). `rows` picks among them.
        """
        units = self.sizes[1]
        x, targets = (torch.as_tensor(values).to(self.centres) for values in (x, targets))
        if x.shape[1:] != self.sizes[:1] or targets.shape != (len(x), self.sizes[2]):
            raise InputError(
                f"x must be (rows, {self.sizes[0]}) and targets (rows, {self.sizes[2]}), got {tuple(x.shape)} and "
                f"{tuple(targets.shape)}. For class numbers, use fit(network, x, y, epochs=0).networks[0]."
            )
        weight = x.new_ones(len(x)) if weight is None else weight
        rows = torch.arange(len(x)) if rows is None else rows
        if units > len(rows):
            raise InputError(
                f"{units} centres need as many training rows, got {len(rows)}. Use fewer centres."
            )
        drawn = np.random.default_rng(self.seed).permutation(len(rows))[: max(KMEANS_ROWS, 4 * units)]
        sample = x[rows[drawn]]
        self.centres.copy_(_cluster(sample, units))
        distances = functional.pdist(self.centres) if units > 1 else (sample - self.centres).norm(dim=1)
        self.log_widths.fill_(float((self.width * distances.mean()).log()) if distances.any() else 0.0)

        penalty = x.new_full((units + 1,), self.ridge, dtype=torch.float64)
        penalty[-1] = 0  # The bias goes free.
        gram, right = penalty.diag(), penalty.new_zeros(units + 1, self.sizes[2])
        for part in rows.split(RIDGE_ROWS):
            design = functional.pad(self.hidden(x[part]).double(), (0, 1), value=1.0)
            weighted = design.T * weight[part]
            gram += weighted @ design
            right += weighted @ _logits_for(targets[part].double(), self.output)
        solution = torch.linalg.solve(gram, right)
        self.weight.copy_(solution[:-1].T)
        self.bias.copy_(solution[-1])
        self.initialised.fill_(True)


def _cluster(sample: Tensor, count: int) -> Tensor:
    """k-means, starting from the first `count` rows of a shuffled `sample`."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    points = sample.cpu().numpy()
    kmeans = KMeans(count, init=points[:count], n_init=1, max_iter=20, random_state=0)
    # Repeated rows give repeated centres, which the ridge solve takes in its stride.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return torch.from_numpy(kmeans.fit(points).cluster_centers_)


def _logits_for(targets: Tensor, output: str) -> Tensor:
    """Net inputs that give the targets, or come near where only infinite ones would."""
    if output == "sigmoid":
        return targets.logit(eps=0.02)
    if output == "tanh":
        return targets.clamp(-0.96, 0.96).atanh()
    if output == "softmax":
        return targets.clamp(min=0.002).log()
    return targets
