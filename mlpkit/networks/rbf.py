"""The radial basis function network."""

import warnings
from collections.abc import Sequence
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
            if not 0 < value < np.inf:
                raise InputError(f"{name} must be above 0, got {value}.")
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
    def initialise(self, x: Tensor, targets: Tensor, weight: Tensor | None = None) -> None:
        """Set centres by k-means, widths from the centres' distances, and the output layer by ridge.

        x: (rows, inputs), targets: (rows, outputs), weight: (rows,).
        """
        centres = self._cluster(x)
        spacing = functional.pdist(centres).mean() if len(centres) > 1 else (x - centres).norm(dim=1).mean()
        self.centres.copy_(centres)
        self.log_widths.fill_(float((self.width * spacing).log()) if spacing > 0 else 0.0)
        self._solve(x, _logits_for(targets, self.output), torch.ones(len(x)) if weight is None else weight)
        self.initialised.fill_(True)

    def _cluster(self, x: Tensor) -> Tensor:
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

        units = self.sizes[1]
        if units > len(x):
            raise InputError(f"{units} centres need as many training rows, got {len(x)}. Use fewer centres.")
        generator = np.random.default_rng(self.seed)
        sample = x[generator.permutation(len(x))[: max(KMEANS_ROWS, 4 * units)]].cpu().numpy()
        kmeans = KMeans(units, init=sample[:units], n_init=1, max_iter=20)
        # Repeated rows give repeated centres, which the ridge solve takes in its stride.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return torch.from_numpy(kmeans.fit(sample).cluster_centers_).to(x)

    def _solve(self, x: Tensor, logits: Tensor, weight: Tensor) -> None:
        units = self.sizes[1]
        penalty = torch.full((units + 1,), self.ridge, dtype=torch.float64, device=x.device)
        penalty[-1] = 0  # The bias goes free.
        gram, right = penalty.diag(), penalty.new_zeros(units + 1, self.sizes[2])
        for part, wanted, share in zip(*(t.split(RIDGE_ROWS) for t in (x, logits, weight)), strict=True):
            design = functional.pad(self.hidden(part).double(), (0, 1), value=1.0)
            weighted = design.T * share.to(design)
            gram += weighted @ design
            right += weighted @ wanted.double()
        solution = torch.linalg.solve(gram, right)
        self.weight.copy_(solution[:-1].T)
        self.bias.copy_(solution[-1])


def _logits_for(targets: Tensor, output: str) -> Tensor:
    """Net inputs that give the targets, or come near where only infinite ones would."""
    if output == "sigmoid":
        return targets.logit(eps=0.02)
    if output == "tanh":
        return targets.clamp(-0.96, 0.96).atanh()
    if output == "softmax":
        return targets.clamp(min=0.002).log()
    return targets
