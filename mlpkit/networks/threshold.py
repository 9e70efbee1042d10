"""Networks of threshold units, which are built by reasoning, since they have no gradient to learn from."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mlpkit.errors import InputError
from mlpkit.networks.mlp import MLP
from mlpkit.networks.network import classify

MAX_WEIGHTS = 10**8  # The layers are dense, so a tree's network grows with the square of its leaves.


class ThresholdNetwork(nn.Module):
    """Each unit answers 1 where weights · inputs + bias > 0, and otherwise `low`, which is 0 or -1.

    A layer is (weights: (units, inputs), biases: (units,)). `ThresholdNetwork([([[1, 1]], [-1.5])])` is AND.
    """

    def __init__(self, layers: Sequence[tuple[Any, Any]], low: int = 0) -> None:
        super().__init__()
        if low not in (0, -1):
            raise InputError(f"low must be 0 or -1, got {low!r}.")
        if not len(layers):
            raise InputError("A threshold network needs at least one layer of (weights, biases).")
        self.low = low
        self.weights = nn.ParameterList(nn.Parameter(_numbers("weights", w, 2), False) for w, _ in layers)
        self.biases = nn.ParameterList(nn.Parameter(_numbers("biases", b, 1), False) for _, b in layers)
        self.sizes = (self.weights[0].shape[1], *(len(bias) for bias in self.biases))
        for layer, weight in enumerate(self.weights):
            if weight.shape != (wanted := (self.sizes[layer + 1], self.sizes[layer])):
                raise InputError(f"Layer {layer} needs weights of shape {wanted}, got {tuple(weight.shape)}.")

    @classmethod
    def separating(cls, x: Any, y: Any) -> Self | None:
        """One unit that fires on just the rows of x: (rows, inputs) where y > 0, or None if there is none.

        Any such unit can be scaled until no net input is within 1 of 0, which makes this a linear programme.
        """
        from scipy.optimize import linprog

        points = _numbers("x", x, 2).numpy()
        sides = np.where(_wanted(y, len(points)), 1, -1)
        # The solver's tolerances are absolute, so it needs inputs of about unit size.
        origin, scale = points.mean(0), np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
        signed = sides[:, None] * np.c_[(points - origin) / scale, np.ones(len(points))]
        answer = linprog(np.zeros(signed.shape[1]), -signed, -np.ones(len(points)), bounds=(None, None))
        if answer.status == 2:  # Infeasible.
            return None
        if not answer.success:
            raise InputError(f"The solver could not tell whether a unit separates x: {answer.message}")
        weights = answer.x[:-1] / scale
        return cls([(weights[None], [answer.x[-1] - weights @ origin])])

    @classmethod
    def from_truth_table(cls, outputs: Any) -> Self:
        """Two layers of 0/1 units: an AND for each true row, then their OR. Rows count up in binary."""
        true = _numbers("outputs", outputs, 1) > 0
        inputs = len(true).bit_length() - 1
        if inputs < 1 or len(true) != 2**inputs:
            raise InputError(f"A truth table has 2, 4, 8 or another power of two rows, got {len(true)}.")
        _check_size(int(true.sum()) * inputs)
        rows = true.nonzero() >> torch.arange(inputs - 1, -1, -1) & 1
        return cls([(2 * rows - 1, 0.5 - rows.sum(1)), (torch.ones(1, len(rows)), [-0.5])])

    @classmethod
    def from_regions(cls, weights: Any, biases: Any, cells: Any, owners: Any = None) -> Self:
        """Three layers of ±1 units: linear separators, an AND for each cell, and an OR of cells for each output.

        cells: (cells, separators) is 1 where a cell needs the separator to fire, -1 where it must not, else 0.
        owners: (outputs, cells) is 1 where an output covers a cell. By default one output covers them all.
        """
        cells = _numbers("cells", cells, 2).sign()
        owners = torch.ones(1, len(cells)) if owners is None else (_numbers("owners", owners, 2) > 0).double()
        return cls([(weights, biases), (cells, 0.5 - cells.abs().sum(1)), (owners, owners.sum(1) - 0.5)], -1)

    @classmethod
    def from_tree(cls, tree: Any) -> Self:
        """A network whose `classify` gives the place in `tree.classes_` of `tree.predict`, for finite inputs."""
        from sklearn.tree import DecisionTreeClassifier

        if not isinstance(tree, DecisionTreeClassifier) or getattr(tree, "n_outputs_", 0) != 1:
            raise InputError("tree must be a fitted DecisionTreeClassifier with one target.")
        nodes = tree.tree_
        tests, leaves = np.flatnonzero(nodes.children_left >= 0), np.flatnonzero(nodes.children_left < 0)
        _check_size(len(tests) * (len(leaves) + nodes.n_features))
        weights = np.zeros((len(tests), nodes.n_features))
        weights[np.arange(len(tests)), nodes.feature[tests]] = 1
        paths = np.zeros((nodes.node_count, len(tests)), np.int8)
        for test, node in enumerate(tests):  # A parent comes before its children.
            children = [nodes.children_left[node], nodes.children_right[node]]
            paths[children] = paths[node]
            paths[children, test] = -1, 1
        owners = np.arange(tree.n_classes_)[:, None] == nodes.value[leaves, 0].argmax(1)
        if len(owners) < 3:  # One output, which fires for the second class.
            owners = ~owners[:1]
        return cls.from_regions(weights, -_before_rounding(nodes.threshold[tests]), paths[leaves], owners)

    def logits(self, x: Any) -> Tensor:
        """The output units' net inputs. x: (rows, inputs) -> (rows, outputs), in float64."""
        net = _numbers("x", x, 2).to(self.weights[0])
        if net.shape[1] != self.sizes[0]:
            raise InputError(f"x must have {self.sizes[0]} inputs a row, got {net.shape[1]}.")
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            net = functional.linear(self._step(net) if layer else net, weight, bias)
        return net

    def forward(self, x: Any) -> Tensor:
        return self._step(self.logits(x))

    def classify(self, x: Any) -> Tensor:
        """Class numbers: (rows,). Two classes take one output."""
        return classify(self.logits(x), "tanh")

    def bias_interval(self, x: Any, y: Any) -> tuple[float, float] | None:
        """(low, high): the output fires just where y > 0 if low < its bias <= high. None if no bias serves."""
        if self.sizes[-1] != 1:
            raise InputError(f"bias_interval needs a network with one output, got {self.sizes[-1]}.")
        needed = (self.biases[-1] - self.logits(x))[:, 0].numpy(force=True)
        fires = _wanted(y, len(needed))
        low, high = needed[fires].max(initial=-np.inf), needed[~fires].min(initial=np.inf)
        return (float(low), float(high)) if low < high else None

    def smoothed(self, gain: float) -> MLP:
        """An MLP with every weight times `gain`, which nears this network as `gain` grows, and can be trained."""
        kind = "tanh" if self.low else "sigmoid"
        network = MLP(self.sizes, kind, kind).double()
        network.load_state_dict({name: gain * tensor for name, tensor in self.state_dict().items()})
        return network

    def _step(self, net: Tensor) -> Tensor:
        return torch.where(net > 0, 1, self.low).to(net)


def _numbers(name: str, values: Any, axes: int) -> Tensor:
    try:
        tensor = values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.array(values, float))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers.") from error
    if tensor.ndim != axes or not tensor.isfinite().all():
        raise InputError(f"{name} must be finite numbers on {axes} axes, got shape {tuple(tensor.shape)}.")
    return tensor.to(torch.float64, copy=True)


def _wanted(y: Any, rows: int) -> np.ndarray:
    fires = _numbers("y", y, 1).numpy(force=True) > 0
    if len(fires) != rows or not rows:
        raise InputError(f"x and y need the same rows, at least one, got {rows} and {len(fires)}.")
    return fires


def _check_size(weights: int) -> None:
    if weights > MAX_WEIGHTS:
        raise InputError(f"A threshold network can have at most {MAX_WEIGHTS:,} weights, got {weights:,}.")


def _before_rounding(thresholds: np.ndarray) -> np.ndarray:
    """scikit-learn rounds an input to float32 and then compares. These give its answers on the input itself."""
    # An infinite threshold parts only the missing values from the rest.
    thresholds = thresholds.clip(max=np.finfo(np.float32).max / 2)
    below = thresholds.astype(np.float32)
    below = np.where(below > thresholds, np.nextafter(below, np.float32(-np.inf)), below)
    middle = (below.astype(float) + np.nextafter(below, np.float32(np.inf))) / 2
    return np.where(middle.astype(np.float32) > below, np.nextafter(middle, -np.inf), middle)
