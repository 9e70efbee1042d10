"""Receptive fields: the inputs that each unit of an MLP's first layer sees."""

import math
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlpkit.errors import InputError, check_count

Fields = tuple[tuple[int, ...], ...]


def tiles(shape: Sequence[int], size: Sequence[int], step: Sequence[int] | None = None) -> list[list[int]]:
    """The input numbers in each rectangle of `size` within a picture of `shape`, row by row.

    Rectangles are `step` apart, by default side by side, and the last is moved back to end at the edge. `size`
    is (height, width), and takes in every channel of a `shape` that is (channels, height, width).
    """
    step = size if step is None else step
    if not len(size) == len(step) <= len(shape):
        raise InputError(f"size and step must each be a height and a width, got {size} and {step}.")
    sides = shape[len(shape) - len(size) :]
    starts = []
    for side, length, stride in zip(sides, size, step, strict=True):
        check_count("Each side of a field", length)
        check_count("Each step between fields", stride)
        if length > side:
            raise InputError(
                f"A field of {list(size)} does not fit in a picture of {list(sides)}. Shrink it."
            )
        starts.append([slice(at, at + length) for at in (*range(0, side - length, stride), side - length)])
    numbers: Any = np.arange(math.prod(shape)).reshape(shape)
    return [numbers[..., *place].ravel().tolist() for place in product(*starts)]


def settle(fields: Iterable[Iterable[int]], units: int, inputs: int) -> tuple[Fields, Tensor]:
    """`fields` as sorted tuples, and which weights they allow: (units, inputs), bool."""
    rule = (
        f"fields must list, for each of the first layer's {units} units, input numbers from 0 to {inputs - 1}"
    )
    try:
        listed = [np.unique(np.array(list(field))) for field in fields]
    except (TypeError, ValueError):
        raise InputError(f"{rule}, got {fields!r:.60}.") from None
    if len(listed) != units:
        raise InputError(f"{rule}, got {len(listed)} lists.")
    reach = np.zeros((units, inputs), bool)
    for unit, field in enumerate(listed):
        if field.dtype.kind not in "iu" or not field.size or field[0] < 0 or field[-1] >= inputs:
            raise InputError(f"{rule}, got {field.tolist()!r:.60} for unit {unit}.")
        reach[unit, field] = True
    return tuple(tuple(field.tolist()) for field in listed), torch.from_numpy(reach)
