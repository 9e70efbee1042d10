"""From what users pass as data to what engines take, refusing what would train to nonsense."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mlpkit.engines import Examples, Rows
from mlpkit.engines.memory import dense
from mlpkit.errors import InputError
from mlpkit.training.coding import Coding


def as_numbers(name: str, values: Any, widen: bool = True) -> Tensor:
    """A tensor of finite numbers, sharing memory with `values` where it can. It is never written to.

    Whole numbers `widen` to int64, since PyTorch does little with unsigned ones.
    """
    values = _as_tensor(name, values)
    return _finite(name, values) if values.is_floating_point() else values.long() if widen else values


def _as_tensor(name: str, values: Any) -> Tensor:
    if not isinstance(values, Tensor):
        try:
            array = np.asarray(values)
            if array.dtype == object:
                array = array.astype(float)
            values = torch.from_dlpack(array) if array.flags.forc else torch.from_numpy(array.copy())
        except (TypeError, ValueError, BufferError):
            raise InputError(
                f"{name} must be a rectangular array of numbers. Encode text as numbers first."
            ) from None
    if values.ndim == 0 or values.numel() == 0:
        raise InputError(f"{name} must have at least one row, got shape {tuple(values.shape)}.")
    return values.detach().to_dense()


def _finite(name: str, values: Tensor) -> Tensor:
    # A sum is the quickest look, but it may overflow.
    if not math.isfinite(values.sum()) and not (finite := values.isfinite()).all():
        row = int((~finite).reshape(len(values), -1).any(1).nonzero()[0])
        raise InputError(f"{name} holds NaN or infinity, first in row {row}. Fill in or drop such values.")
    return values


def as_inputs(name: str, x: Any, network: nn.Module, dtype: torch.dtype) -> Tensor:
    """`x` in the weights' type. Whole numbers stay whole for a module that looks them up."""
    x = _as_tensor(name, x)
    if not x.is_floating_point() and any(isinstance(part, nn.Embedding) for part in network.modules()):
        return dense(x, torch.int64)
    return _finite(name, dense(x, dtype))


def class_weights(class_weight: Any, classes: int, labels: Tensor | None = None) -> Tensor | None:
    """A weight a class: (classes,). "balanced" gives each class among `labels` the same total."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str):
        if class_weight != "balanced" or labels is None:
            raise InputError(
                f"class_weight must be a weight for each class, or 'balanced' when all members train on the same "
                f"known rows, got {class_weight!r}."
            )
        counts = labels.cpu().clamp(min=0).bincount(minlength=classes).double()
        return torch.where(counts > 0, len(labels) / (counts * counts.count_nonzero()), 1.0)
    if isinstance(class_weight, Mapping):
        if unknown := set(class_weight) - set(range(classes)):
            raise InputError(
                f"class_weight names class {unknown.pop()!r}, but the classes are 0 to {classes - 1}."
            )
        class_weight = [class_weight.get(label, 1.0) for label in range(classes)]
    return _weights("class_weight", class_weight, classes, "classes").double()


def _weights(name: str, values: Any, count: int, things: str) -> Tensor:
    weights = as_numbers(name, values)
    if weights.shape != (count,) or (weights < 0).any() or not weights.any():
        raise InputError(
            f"{name} must hold a number of at least 0 for each of the {count} {things}, and not all 0."
        )
    return weights


def make_examples(
    x: Tensor, y: Tensor, coding: Coding, dtype: torch.dtype, sample_weight: Any = None, prefix: str = ""
) -> Examples:
    """`x` has its type already."""
    if len(x) != len(y):
        raise InputError(f"{prefix}x has {len(x)} rows but {prefix}y has {len(y)}. They must match.")
    targets, labels = coding(y, dtype, f"{prefix}y")
    weight = (
        torch.ones(()).expand(len(x))
        if sample_weight is None
        else _weights("sample_weight", sample_weight, len(x), "rows")
    )
    return Examples(x, targets, dense(weight, dtype).to(targets.device), labels)


def weighted(weight: Tensor, labels: Tensor, per_class: Tensor | None) -> Tensor:
    """Each row's `weight` times its class's."""
    if per_class is None:
        return weight
    if labels[0] < 0:
        raise InputError("class_weight needs classes, but y holds regression targets. Use sample_weight.")
    return weight * per_class.to(weight)[labels]


def make_rows(name: str, rows: Any, members: int, total: int) -> Rows:
    """`rows` is None for all, row numbers that the members share, or a list of them for each member."""
    if rows is None:
        table = torch.from_numpy(np.arange(total, dtype=np.int32)[None])
        return Rows(table, torch.tensor([total], dtype=torch.int32), torch.zeros(members, dtype=torch.int32))
    listed = isinstance(rows, list | tuple) and len(rows) > 0
    if (np.ndim(rows[0]) if listed else getattr(rows, "ndim", 1) - 1) < 1:
        rows = [rows] * members
    if len(rows) != members:
        raise InputError(f"{name} must be one list of row numbers, or one for each of {members} networks.")
    lists: list[Tensor] = []
    by_content: dict[bytes, int] = {}
    by_identity: dict[int, int] = {}
    rows = list(rows)  # Keeps every item alive, so that its id stays its own.
    for own in rows:
        if id(own) not in by_identity:
            numbers = as_numbers(name, own, widen=False).cpu()
            whole = numbers.ndim == 1 and not numbers.is_floating_point() and numbers.dtype != torch.bool
            numbers = numbers.long()
            if not whole or numbers.min() < 0 or numbers.max() >= total:
                raise InputError(f"{name} must hold row numbers from 0 to {total - 1}.")
            by_identity[id(own)] = by_content.setdefault(numbers.int().numpy().tobytes(), len(lists))
            if len(by_content) > len(lists):
                lists.append(numbers.int())
    counts = torch.tensor([len(numbers) for numbers in lists], dtype=torch.int32)
    chosen = torch.tensor([by_identity[id(own)] for own in rows], dtype=torch.int32)
    return Rows(pad_sequence(lists, batch_first=True), counts, chosen)


def other_rows(rows: Rows, total: int) -> Rows:
    """For each member, the rows that are not its `rows`."""
    held = (row[:count].long() for row, count in zip(rows.table, rows.counts, strict=True))
    others = [torch.ones(total, dtype=torch.bool).index_fill_(0, own, False).nonzero()[:, 0] for own in held]
    if not all(map(len, others)):
        raise InputError("validation_rows leaves no rows to train on. Hold out fewer, or give `rows` too.")
    return make_rows("rows", [others[chosen] for chosen in rows.chosen.tolist()], len(rows.chosen), total)
