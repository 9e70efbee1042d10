"""A task's rows encoded anew: as some of them alone would have it, or as a saved model does."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.decoding import Classes, Coded, Decoding, Values
from mlpkit.data.encoding import Encoding, Numbers, first_guess
from mlpkit.data.pictures import resized_colours
from mlpkit.data.pixels import Photo
from mlpkit.data.task import Task
from mlpkit.errors import InputError


class Recoder:
    """Its results leave out the task's raw data."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._colours: dict[tuple[int, int], np.ndarray] = {}

    def learned_from(self, rows: np.ndarray) -> Task:
        """With scales and levels that owe nothing to any other row."""
        task = self.task
        encoding, decoding = task.encoding, task.decoding
        if isinstance(encoding, Numbers):
            encoding = encoding.learn(self._numbers, rows, encoding.names)
        elif isinstance(encoding, Photo) and task.origin:
            encoding = Photo.learn(self._pictures(encoding), rows, len(encoding.mean) == 3)
        elif task.raw is not None:
            encoding = task.raw.learn(rows)
        if isinstance(decoding, Values):
            decoding = replace(Values.learn(self._values, rows, decoding.names), limits=decoding.limits)
        return self.encoded_as(encoding, decoding)

    def encoded_as(self, encoding: Encoding, decoding: Decoding) -> Task:
        x, offset = self._inputs(encoding), self.task.offset
        if offset is not None and isinstance(decoding, Values):
            self._targets(decoding)  # Raises for another target.
            offset = np.asarray(first_guess(encoding, x))
            y = decoding.encode(self._values - offset)
        else:
            y = self._targets(decoding)
        changes: dict[str, Any] = {"encoding": encoding, "decoding": decoding, "offset": offset}
        return replace(self.task, x=x, y=y, raw=None, values=None, **changes)

    def _inputs(self, encoding: Encoding) -> Tensor:
        task, own = self.task, self.task.encoding
        if encoding == own:
            return task.x
        if isinstance(encoding, Numbers) and isinstance(own, Numbers):
            if set(encoding.names) <= set(own.names):
                return encoding.encode(self._numbers[:, [own.names.index(name) for name in encoding.names]])
            lacking = next(name for name in encoding.names if name not in own.names)
            raise InputError(f"The model takes the input {lacking!r}, which the task lacks.")
        if isinstance(encoding, Photo) and isinstance(own, Photo) and task.origin:
            return encoding.standardise(self._pictures(encoding).copy())
        if type(encoding) is type(own) and task.raw is not None:
            return task.raw.encode(encoding)
        raise InputError(
            f"The model takes {encoding.inputs} inputs of the kind {encoding.kind}, but the task has "
            f"{own.inputs} of the kind {own.kind}. Give the task that it was trained on."
        )

    def _targets(self, decoding: Decoding) -> Tensor:
        own = self.task.decoding
        if decoding == own:
            return self.task.y
        if isinstance(decoding, Values) and isinstance(own, Values) and decoding.names == own.names:
            return decoding.encode(self._values)
        if isinstance(decoding, Classes) and isinstance(own, Classes):
            # A file whose labels are all digits gives numbers where a wider one gave text.
            known: dict[Any, int] = {str(name): number for number, name in enumerate(decoding.names)}
            known |= {name: number for number, name in enumerate(decoding.names)}
            numbers = [known.get(name, known.get(str(name))) for name in own.names]
            if None in numbers:
                raise InputError(
                    f"The model has no class {own.names[numbers.index(None)]!r}. Leave out its rows, "
                    f"or train a new model."
                )
            return torch.tensor(numbers)[self.task.y]
        if isinstance(decoding, Coded) and decoding.kind == own.kind:
            raise InputError(f"The model's outputs are {decoding}, but the task's are {own}. Give the same.")
        told = [f"the {one.kind} {', '.join(map(str, one.names[:4]))}" for one in (decoding, own)]
        raise InputError(f"The model predicts {told[0]}, but the task has {told[1]}. Give the same target.")

    @cached_property
    def _numbers(self) -> np.ndarray:
        return self.task.raw_units(self.task.x) if self.task.raw is None else self.task.raw

    @cached_property
    def _values(self) -> np.ndarray:
        return self.task.decoding.decode(self.task.y) if self.task.values is None else self.task.values

    def _pictures(self, photo: Photo) -> np.ndarray:
        assert self.task.origin
        if (size := (photo.height, photo.width)) not in self._colours:
            self._colours[size] = resized_colours(list(self.task.origin.files), *size)
        return self._colours[size]
