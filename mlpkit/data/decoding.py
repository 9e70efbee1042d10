"""From a network's outputs to answers in the user's terms."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from mlpkit.data.encoding import Scaled, standardise
from mlpkit.errors import InputError


@dataclass(frozen=True)
class Classes:
    """Class number i stands for `names[i]`: text, a number or a truth value, as the user wrote it."""

    kind: ClassVar[str] = "classes"
    names: tuple[str | int | float | bool, ...]

    def __post_init__(self) -> None:
        for name in self.names:
            if not isinstance(name, str | int | float) or name != name:
                raise InputError(f"A label must be text or a number, got {name!r}. Drop or relabel its rows.")
        if not len(self.names) == len(set(self.names)) >= 2:
            raise InputError(f"Classification needs at least two different classes, got {self.names[:5]}.")

    @classmethod
    def learn(cls, labels: Any) -> tuple[Self, np.ndarray]:
        """labels: (rows,) -> the classes in sorted order, and each row's class number."""
        try:
            names, numbers = np.unique(labels, return_inverse=True)
        except TypeError as error:
            raise InputError("Labels must be all text or all numbers, with none missing.") from error
        plain = (name.item() if isinstance(name, np.generic) else name for name in names)
        return cls(tuple(plain)), numbers.astype(np.int64)

    @property
    def outputs(self) -> int:
        return 1 if len(self.names) == 2 else len(self.names)

    def decode(self, numbers: Tensor) -> np.ndarray:
        """Class numbers: (rows,) -> labels: (rows,)."""
        mixed = len({type(name) for name in self.names}) > 1
        return np.array(self.names, dtype=object if mixed else None)[numbers.numpy(force=True)]


@dataclass(frozen=True)
class Values(Scaled):
    """Regression targets: `names[i]` is output i × `scale[i]` + `mean[i]`.

    `limits`, if any, has the lowest and highest value that each target can take, with None for no limit.
    """

    kind: ClassVar[str] = "values"
    limits: tuple[tuple[float | None, float | None], ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.limits and (len(self.limits) != self.outputs or not np.less(*self.bounds).all()):
            raise InputError(
                f"{self.outputs} targets need as many pairs of limits, each with the lower first."
            )

    @property
    def bounds(self) -> np.ndarray:
        """(2, outputs): `limits`, with infinity for None."""
        limits = np.array(self.limits, float)
        return np.where(np.isnan(limits), [-np.inf, np.inf], limits).T

    def decode(self, x: Tensor) -> np.ndarray:
        values = super().decode(x)
        return values.clip(*self.bounds) if self.limits else values

    @property
    def outputs(self) -> int:
        return len(self.names)

    def encode(self, values: np.ndarray) -> Tensor:
        """Targets in their own units: (rows, outputs) -> what the network learns."""
        return standardise(values, self.mean, self.scale)


class Coded(ABC):
    """Several labels a row, such as a phoneme and its stress, coded together as one pattern of outputs.

    A subclass is a frozen dataclass of JSON values. Its task's `y` holds the patterns, within 0 and 1.
    """

    kind: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @property
    @abstractmethod
    def labels(self) -> Mapping[str, Sequence[str]]:
        """The values that each label can take, by its name. Accuracy is that of the first label."""

    @abstractmethod
    def nearest(self, outputs: Tensor) -> Tensor:
        """outputs: (rows, outputs), float32 or float64 -> places in `labels`: (rows, labels), int64."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.labels)

    def decode(self, outputs: Tensor) -> np.ndarray:
        """outputs: (rows, outputs) -> text: (rows, labels)."""
        places = self.nearest(outputs).numpy(force=True).T
        return np.column_stack(
            [np.array(own)[at] for own, at in zip(self.labels.values(), places, strict=True)]
        )


Decoding = Classes | Values | Coded
