"""A data set, encoded and split."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.decoding import Classes, Decoding, Values
from mlpkit.data.encoding import Baseline, Encoding, Numbers, finite_numbers
from mlpkit.data.splits import check_shares, hold_out, shuffler
from mlpkit.errors import InputError


@dataclass(frozen=True, eq=False)
class Origin:
    """Where the rows of a task made from a table came from. Each array is (rows,), in the order of `x`."""

    files: tuple[str, ...]
    file: np.ndarray  # places in `files`
    rows: np.ndarray  # each row's line in its file, from 1
    targets: tuple[str, ...]
    account: str  # how each column was read, for printing
    groups: np.ndarray | None  # No split may part the rows that share a number here.
    times: np.ndarray | None  # Held-out rows must be later than training rows.


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """Tasks that differ only in their split share `x` and `y`, so never change these in place.

    x: (rows, inputs), float32, encoded.
    y: class numbers (rows,), int64; or encoded values or patterns (rows, outputs), float32.
    train, validation, test: row numbers, int64, with no row in two of them.
    groups: (rows,). No split may part the rows that share a value here. An `origin` has its own.
    raw, values: the inputs and regression targets before encoding, so that each fold can learn its own.
    times: (rows,), where held-out rows must be later than training rows. An `origin` has its own.
    about: columns (rows,) that tell a reader which row is which, such as its word or its hour.
    baseline: the simple rule that a model has to beat.
    offset: (rows, outputs), in the targets' units: a first guess, where `y` is only what that leaves.
    ink: gives the characters behind rows of bits, so that they can be warped before they are rounded.
    """

    x: Tensor
    y: Tensor
    train: Tensor
    validation: Tensor
    test: Tensor
    encoding: Encoding
    decoding: Decoding
    origin: Origin | None = None
    groups: np.ndarray | None = None
    raw: Any = None
    values: np.ndarray | None = None
    times: np.ndarray | None = None
    about: Mapping[str, np.ndarray] = field(default_factory=dict)
    baseline: Baseline | None = None
    offset: np.ndarray | None = None
    ink: Callable[[], Tensor] | None = None

    def __post_init__(self) -> None:
        rows = len(self.x)
        _check_tensor("x", self.x, torch.float32, (rows, self.inputs))
        if self.classification:
            _check_tensor("y", self.y, torch.int64, (rows,))
        else:
            _check_tensor("y", self.y, torch.float32, (rows, self.outputs))
        parts = {"train": self.train, "validation": self.validation, "test": self.test}
        for name, part in parts.items():
            _check_tensor(name, part, torch.int64, (len(part),))
        used = np.concatenate([part.numpy() for part in parts.values()])
        if not len(self.train) or used.min() < 0 or used.max() >= rows or np.bincount(used).max() > 1:
            raise InputError(
                f"A task needs training rows, and row numbers from 0 to {rows - 1}, none used twice."
            )

    @classmethod
    def from_arrays(
        cls,
        x: Any,
        y: Any,
        *,
        regression: bool | None = None,
        groups: Any = None,
        validation: float = 0.15,
        test: float = 0.2,
        split_seed: int = 0,
        input_names: Sequence[str] | None = None,
    ) -> Self:
        """Split x: (rows, inputs) and y: (rows,) or (rows, targets), and standardise without test rows.

        Floating-point or many-column `y` means regression, unless `regression` says otherwise. `validation`
        and `test` are shares of all rows. Each class gives its share; with `groups`: (rows,), no group is
        parted instead. A data frame brings its column names.
        """
        values = finite_numbers("x", x)
        targets = y.numpy(force=True) if isinstance(y, Tensor) else np.asarray(y)
        if values.ndim != 2 or not values.size or targets.ndim not in (1, 2) or len(targets) != len(values):
            raise InputError(
                "x must be (rows, inputs) and y (rows,) or (rows, targets), "
                f"got {values.shape} and {targets.shape}."
            )
        if groups is not None and (groups := np.asarray(groups)).shape != (len(values),):
            raise InputError(f"groups must have a value for each of {len(values)} rows, got {groups.shape}.")
        check_shares(validation, test)
        targets = targets.reshape(len(values), -1)
        if regression is None:
            regression = targets.dtype.kind == "f" or targets.shape[1] > 1
        if not regression and targets.shape[1] > 1:
            raise InputError(f"Classification takes one label a row, got {targets.shape[1]}.")

        decoding: Decoding
        numbers = None
        if not regression:
            decoding, numbers = Classes.learn(targets[:, 0])
        generator = shuffler(split_seed)
        seen, tested = hold_out(np.arange(len(values)), test, generator, strata=numbers, groups=groups)
        train, validated = hold_out(seen, validation / (1 - test), generator, strata=numbers, groups=groups)
        if numbers is None:
            targets = finite_numbers("y", targets)
            named = None if getattr(y, "name", None) is None else [y.name]
            decoding = Values.learn(targets, seen, _names(getattr(y, "columns", named), "y", targets))
            encoded = decoding.encode(targets)
        else:
            encoded = torch.from_numpy(numbers)
        given = getattr(x, "columns", None) if input_names is None else input_names
        encoding = Numbers.learn(values, seen, _names(given, "x", values))
        task = cls.from_rows(encoding.encode(values), encoded, train, validated, tested, encoding, decoding)
        return replace(task, groups=groups, raw=values, values=targets if numbers is None else None)

    @classmethod
    def from_rows(
        cls,
        x: Tensor,
        y: Tensor,
        train: Any,
        validation: Any,
        test: Any,
        encoding: Encoding,
        decoding: Decoding,
    ) -> Self:
        """As the constructor, with row numbers as arrays or lists."""
        train, validation, test = (
            torch.tensor(rows, dtype=torch.int64) for rows in (train, validation, test)
        )
        return cls(x, y, train, validation, test, encoding, decoding)

    @property
    def inputs(self) -> int:
        return self.encoding.inputs

    @property
    def outputs(self) -> int:
        """Two classes take one output."""
        return self.decoding.outputs

    @property
    def classification(self) -> bool:
        return isinstance(self.decoding, Classes)

    @property
    def kind(self) -> str:
        """What the answers are: "classification", "regression" or "coded"."""
        if isinstance(self.decoding, Values):
            return "regression"
        return "classification" if self.classification else "coded"

    @property
    def width(self) -> int:
        """Of a model's answer for one row: a probability for each class, or else each output."""
        return len(self.decoding.names) if self.classification else self.outputs

    @property
    def timed(self) -> bool:
        return (self.origin.times if self.origin else self.times) is not None

    @property
    def grouping(self) -> np.ndarray | None:
        return self.origin.groups if self.origin else self.groups

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """(channels, height, width) where a row of `x` is a picture."""
        return getattr(self.encoding, "shape", None)

    @property
    def input_names(self) -> tuple[str, ...] | None:
        return getattr(self.encoding, "names", None)

    def raw_units(self, x: Tensor) -> np.ndarray:
        """x: (..., inputs) in the user's units, such as Hz, where the encoding has a way back."""
        return self.encoding.decode(x) if isinstance(self.encoding, Numbers) else x.numpy(force=True)

    @cached_property
    def content_hash(self) -> str:
        """SHA-256 of `x` and `y`. It does not depend on the split."""
        digest = hashlib.sha256(repr([tuple(self.x.shape), tuple(self.y.shape)]).encode())
        for tensor in (self.x, self.y):
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()

    def __repr__(self) -> str:
        rows = f"{len(self.train)} training, {len(self.validation)} validation and {len(self.test)} test rows"
        return f"<Task: {self.inputs} inputs, {self.outputs} outputs, {rows}>"


def _check_tensor(name: str, tensor: Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
    if not isinstance(tensor, Tensor) or tensor.dtype != dtype or tensor.shape != shape:
        raise InputError(f"A task's {name} must be a {dtype} tensor of shape {shape}. Try Task.from_arrays.")


def _names(given: Any, stem: str, values: np.ndarray) -> tuple[str, ...]:
    return tuple(f"{stem}{i}" for i in range(values.shape[1])) if given is None else tuple(map(str, given))
