"""From raw inputs to the numbers that a network takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from mlpkit.errors import InputError

CHUNK = 1 << 20  # Values held in float64 at once.


class Encoding(Protocol):
    """A frozen dataclass of JSON values, with tuples for lists. `kind` names it in a model file."""

    kind: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def inputs(self) -> int: ...

    def encode(self, raw: Any) -> Tensor:
        """One raw input or many -> (rows, inputs), float32."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """A simple rule's answers, such as "the last value": (rows, targets), in the targets' units."""

    name: str
    values: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Baseline":
        return Baseline(self.name, self.values[rows])


@dataclass(frozen=True, eq=False)
class Reading:
    """What an encoding with a `read(paths, labelled)` method finds in files of its own kind.

    raw: what its `encode` takes. about: columns that tell the rows apart, such as their times.
    actual: if `labelled`, the right answers: values (rows, targets), with NaN where one is unknown, or
    places in a `Coded` decoding's labels (rows, labels).
    """

    raw: Any
    about: Mapping[str, Sequence[Any] | np.ndarray]
    actual: np.ndarray | None = None
    baseline: Baseline | None = None


@dataclass(frozen=True)
class Scaled:
    """Named columns, which a network sees as (value - mean) / scale."""

    names: tuple[str, ...]
    mean: tuple[float, ...]
    scale: tuple[float, ...]

    def __post_init__(self) -> None:
        check_scales(self.names, self.mean, self.scale)

    @classmethod
    def learn(cls, values: np.ndarray, rows: np.ndarray, names: tuple[str, ...]) -> Self:
        """Standardise by `rows` of values: (rows, columns)."""
        return cls(names, *moments(values, rows))

    def decode(self, x: Tensor) -> np.ndarray:
        """x: (..., columns) -> the same in the user's units."""
        return x.numpy(force=True) * np.array(self.scale) + self.mean


@dataclass(frozen=True)
class Numbers(Scaled):
    """Inputs that are rows of numbers."""

    kind: ClassVar[str] = "numbers"

    @property
    def inputs(self) -> int:
        return len(self.names)

    def encode(self, raw: Any) -> Tensor:
        """`raw` is one row, many rows, or a data frame, whose columns match by name."""
        if hasattr(raw, "columns"):
            columns = {str(column): column for column in raw.columns}
            if missing := [name for name in self.names if name not in columns]:
                raise InputError(f"The input lacks the column {missing[0]!r}. Add it, or pass a plain array.")
            raw = raw[[columns[name] for name in self.names]]
        values = finite_numbers("The input", raw)
        if values.ndim < 2 and (self.inputs == 1 or values.size in (0, self.inputs)):
            values = values.reshape(-1, self.inputs)
        if values.ndim != 2 or values.shape[1] != self.inputs:
            names = ", ".join(self.names[:6]) + ", ..." * (self.inputs > 6)
            raise InputError(f"Each input must be {self.inputs} numbers ({names}), got shape {values.shape}.")
        return standardise(values, self.mean, self.scale)


def first_guess(encoding: Encoding, x: Tensor) -> np.ndarray | float:
    """What an encoding with an `offset` method adds to a model's values: (rows, outputs), in their units."""
    return encoding.offset(x) if hasattr(encoding, "offset") else 0.0


def finite_numbers(name: str, raw: Any) -> np.ndarray:
    """`raw` as an array of real numbers, copied only where it is not one already."""
    try:
        values = raw.numpy(force=True) if isinstance(raw, Tensor) else np.asarray(raw)
        if values.dtype.kind not in "biuf":
            values = values.astype(float, casting="unsafe" if values.dtype.kind in "OUS" else "safe")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers, in rows of one length: {str(error)[:120]}") from error
    if not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0, 0]
        raise InputError(f"{name} has NaN or infinity at index {row}. Fill it in or leave it out.")
    return values


def moments(values: np.ndarray, rows: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each column's mean and standard deviation over `rows`. A constant column gets the scale 1."""
    parts = np.array_split(rows, 1 + len(rows) * values.shape[1] // CHUNK)
    # Measuring from the first row makes a constant column's deviation exactly 0.
    origin = values[rows[0]].astype(float)
    mean = origin + sum((values[part] - origin).sum(0) for part in parts) / len(rows)
    scale = np.sqrt(sum(np.square(values[part] - mean).sum(0) for part in parts) / len(rows))
    return tuple(mean.tolist()), tuple(np.where(scale > 0, scale, 1.0).tolist())


def standardise(values: np.ndarray, mean: tuple[float, ...], scale: tuple[float, ...]) -> Tensor:
    """values: (rows, columns) -> float32. Subtracting in float64 keeps the detail of large numbers."""
    x = torch.empty(values.shape, dtype=torch.float32)
    step, centre, spread = max(1, CHUNK // len(mean)), np.array(mean, float), np.array(scale, float)
    for start in range(0, len(values), step):
        x[start : start + step] = torch.from_numpy((values[start : start + step] - centre) / spread)
    return x


def check_scales(names: tuple[str, ...], mean: tuple[float, ...], scale: tuple[float, ...]) -> None:
    if not names or len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
        raise InputError("Columns need names that are text and differ from each other.")
    table = finite_numbers("A mean or scale", [mean, scale])
    if table.shape != (2, len(names)) or (table[1] <= 0).any():
        raise InputError(f"{len(names)} columns need as many means, and as many scales above 0.")
