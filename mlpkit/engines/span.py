"""What an engine is given and what it gives back."""

from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor

LOSSES = ("sse", "cross_entropy")
MOMENTS = {"sgd": 1, "adam": 2}


@dataclass(frozen=True)
class Recipe:
    """How all members of a population learn.

    `sse` is half the squared error, summed over outputs. `cross_entropy` is -Σ t log y on softmax outputs, and
    -Σ (t log y + (1 - t) log(1 - y)) on sigmoid ones. A row's loss is multiplied by its weight, and a batch's
    loss is divided by its number of rows. The last short batch is used.
    """

    output: str
    loss: str
    optimizer: str
    batch_size: int  # No larger than the most rows that a member has.
    shuffle: bool = True
    beta2: float = 0.999
    epsilon: float = 1e-8
    augmented: bool = False  # Whether the examples are overwritten between spans.


@dataclass(frozen=True)
class Examples:
    """The data that all members share: contiguous, on the engine's device, in the weights' type."""

    x: Tensor  # (rows, inputs)
    targets: Tensor  # (rows, outputs)
    weight: Tensor  # (rows,)
    labels: Tensor  # (rows,) int32: each row's class, or -1 throughout for regression


@dataclass(frozen=True)
class Rows:
    """Which examples each member sees: member m sees `table[chosen[m], :counts[chosen[m]]]`.

    Only `table` is on the engine's device, so reading the others never waits for it.
    """

    table: Tensor  # (lists, longest) int32, padded with valid row numbers
    counts: Tensor  # (lists,) int32, each at least 1
    chosen: Tensor  # (members,) int32

    def of(self, members: Tensor) -> "Rows":
        return Rows(self.table, self.counts, self.chosen[members])


@dataclass(frozen=True)
class Span:
    """Some epochs of work for some members. The engine updates `weights`, `moments`, `steps` and `extras`.

    With g the gradient of a batch's loss, and `penalty` and `decay` zero where `Population.decayed` is:

        both:  g += penalty * w
        sgd:   m = momentum * m + g;  w -= rate * m
        adam:  m = momentum * m + (1 - momentum) * g;  v = beta2 * v + (1 - beta2) * g²
               w = w * (1 - rate * decay) - rate * m / (1 - momentum^t) / (√(v / (1 - beta2^t)) + epsilon)

    where t counts this member's updates from 1. These are `torch.optim.SGD` and `AdamW`. Order and dropout
    come from each epoch's key, through `mlpkit.engines.chance`.

    `weights`, `moments`, `history` and `extras` are on the engine's device, and the rest on the host. Rates and
    the other coefficients are float64.
    """

    weights: Tensor  # (members, size)
    moments: Tensor  # (members, MOMENTS[optimizer], size)
    steps: Tensor  # (members,) int64: updates so far
    rows: Rows
    keys: Tensor  # (members, epochs) int32
    rates: Tensor  # (members, epochs)
    momentum: Tensor  # (members,)
    penalty: Tensor  # (members,)
    decay: Tensor  # (members,)
    history: Tensor | None = None  # (members, epochs, size): receives the weights after each epoch
    extras: dict[str, Tensor] = field(default_factory=dict)  # name -> (members, ...)


class Engine(Protocol):
    """Built as `Engine(population, recipe, examples)`.

    Both methods give scores: in the last dimension, the mean over a member's rows of the weighted loss, and the
    share of its rows whose label `classify` names. NaN in one member never reaches another.
    """

    def train(self, span: Span) -> Tensor:
        """Scores (members, epochs, 2), each row scored as it is shown, before the update that it causes."""

    def score(self, weights: Tensor, rows: Rows, extras: dict[str, Tensor]) -> Tensor:
        """Scores (members, 2) for weights (members, size), without dropout."""
