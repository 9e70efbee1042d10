"""From a table's columns to the numbers that a network takes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mlpkit.data.tables.column import Column, Field, Schema
from mlpkit.data.tables.limits import MAX_CELLS, MAX_LEVELS, check_limit
from mlpkit.data.tables.options import FileOptions
from mlpkit.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from mlpkit.data.tables.matching import Batch
    from mlpkit.data.tables.names import Names
    from mlpkit.data.tables.table import Table
    from mlpkit.data.tables.targets import Targets

PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}  # in days
LINEAR = 3.0  # deviations. Beyond, a number grows as its logarithm, so that no outlier swamps a layer.
_MEASURED = 100_000  # rows from which a centre and scale are taken
LEVEL_VALUES = 40_000_000  # rows × inputs that levels may take. Past it, columns get scores instead.
_PRIOR = 20  # rows of the mean target that are added to each level, to steady the scores of rare ones
_BLOCK = 2**20  # values encoded at a time


@dataclass(frozen=True)
class Code:
    """How one column becomes inputs, in this order: its number, its cycles, its levels, its missing flag."""

    column: Column
    centre: float = 0.0
    scale: float = 0.0  # 0 where the column gives no number
    cycles: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()  # Two take one input, of -1 or 1.
    flag: bool = False
    scores: tuple[float, ...] = ()  # If given, one for each level, and all levels take one input.

    def __post_init__(self) -> None:
        if len(self.scores) not in (0, len(self.levels)) or not all(map(math.isfinite, self.scores)):
            raise InputError(f"The column {self.column.name!r} needs a finite score for each level, or none.")
        if not (
            math.isfinite(self.centre) and 0 <= self.scale < math.inf and set(self.cycles) <= PERIODS.keys()
        ):
            raise InputError(
                f"The column {self.column.name!r} needs a finite centre and scale, and known cycles."
            )

    @classmethod
    def learn(cls, field: Field, rows: np.ndarray) -> Self:
        seen = replace(field, values=field.values[rows])
        missing = seen.missing
        values, flag = seen.values[~missing], bool(missing.any() and not missing.all())
        if field.column.labelled:
            counts = np.bincount(values)
            common = np.flatnonzero(counts >= max(2, len(rows) // 500))
            ranked = sorted(common, key=lambda code: (-counts[code], field.keys[code]))[:MAX_LEVELS]
            levels = sorted({field.column.level(field.keys[code]) for code in ranked})
            return cls(
                field.column, levels=tuple(levels) if counts.max(initial=0) < len(rows) else (), flag=flag
            )
        if not len(values) or values.min() == values.max():
            return cls(field.column, flag=flag)
        some = values[:: 1 + len(values) // _MEASURED].astype(np.float64)
        low, centre, high = np.percentile(some, [1, 50, 99], method="nearest")
        scale = np.clip(some, low, high).std() if low < high else np.ptp(values) / LINEAR
        cycles = _cycles(some) if field.column.kind == "date" else ()
        return cls(field.column, float(centre), float(scale), cycles, flag=flag)

    def scored(self, field: Field, rows: np.ndarray, targets: "Targets") -> Self:
        """Place the levels on the line along which their mean targets in `rows` differ most."""
        size = len(self.levels) + 1
        level, y = self.slots(field)[field.values[rows]] % size, targets.values[rows]
        counts = np.bincount(level, minlength=size)
        if targets.classes:
            sums = np.bincount(level * len(targets.classes) + y, minlength=size * len(targets.classes))
            sums = sums.reshape(size, -1)
        else:
            sums = np.column_stack([np.bincount(level, own, size) / (own.std() or 1) for own in y.T])
        means = (sums - np.outer(counts, sums.sum(0) / len(rows))) / (counts[:, None] + _PRIOR)
        scores = means @ np.linalg.svd(means * np.sqrt(counts)[:, None], full_matrices=False)[2][0]
        scores /= np.sqrt(counts @ scores**2 / len(rows)) or 1
        return replace(self, scores=tuple(scores[:-1].tolist()))

    @property
    def level_values(self) -> tuple[float, ...]:
        """What each level is worth where all share one input, and else nothing."""
        return self.scores or ((-1.0, 1.0) if len(self.levels) == 2 else ())

    @cached_property
    def names(self) -> list[str]:
        name = self.column.name
        levels = () if self.scores else self.levels[1:] if len(self.levels) == 2 else self.levels
        return [
            *[name] * (self.scale > 0 or bool(self.scores)),
            *(f"{name} ({cycle} {wave})" for cycle in self.cycles for wave in ("sine", "cosine")),
            *(f"{name}={level}" for level in levels),
            *[f"{name} (missing)"] * self.flag,
        ]

    def slots(self, field: Field) -> np.ndarray:
        """Each of the field's labels' place in `levels`, then that of a missing cell; -1 for none."""
        places = {level: place for place, level in enumerate(self.levels)}
        return np.array([*(places.get(self.column.level(key), -1) for key in field.keys), -1])

    def encode(self, values: np.ndarray, slots: np.ndarray) -> Iterator[np.ndarray]:
        """values: (rows,) -> each input: (rows,). NaN stands for 0."""
        if self.scale:
            z = (values.astype(np.float64) - self.centre) / self.scale
            if len(far := (np.abs(z) > LINEAR).nonzero()[0]):
                z[far] = np.sign(z[far]) * LINEAR * (1 + np.log(np.abs(z[far]) / LINEAR))
            yield z
        for cycle in self.cycles:
            angle = 2 * np.pi * (values / PERIODS[cycle] % 1)
            yield from (np.sin(angle), np.cos(angle))
        if self.levels:
            level = slots[values]
            if self.level_values:
                yield np.array([*self.level_values, 0])[level]
            else:
                yield from (level == place for place in range(len(self.levels)))
        if self.flag:
            yield Field(self.column, values).missing


def _cycles(days: np.ndarray) -> tuple[str, ...]:
    """The cycles that the dates go round, and whose phase varies."""
    span = np.ptp(days)
    return tuple(
        name
        for name, period in PERIODS.items()
        if span >= (0.9 if name == "year" else 2) * period
        and np.abs(np.exp(2j * np.pi * days / period).mean()) < 0.999
    )


@dataclass(frozen=True)
class TableEncoding:
    """`dataclasses.asdict` gives its state as JSON values, and the constructor takes them back."""

    kind: ClassVar[str] = "table"
    codes: tuple[Code, ...]
    targets: tuple[Column, ...]
    schema: Schema

    def __post_init__(self) -> None:
        if isinstance(self.schema, dict):
            codes: Any = self.codes
            codes = (_built(Code, code | {"column": Column(**code["column"])}) for code in codes)
            object.__setattr__(self, "codes", tuple(codes))
            object.__setattr__(self, "targets", tuple(_built(Column, column) for column in self.targets))
            object.__setattr__(self, "schema", _built(Schema, self.schema))

    @classmethod
    def learn(cls, table: "Table", rows: np.ndarray) -> Self:
        """Take scales, levels, scores and cycles from `rows` of the table, and from no others."""
        codes = [Code.learn(field, rows) for field in table.inputs]
        room = LEVEL_VALUES // len(table)
        for place, code in sorted(enumerate(codes), key=lambda pair: len(pair[1].levels)):
            if len(code.levels) > 2 and (room := room - len(code.levels)) < 0:
                codes[place] = code.scored(table.inputs[place], rows, table.targets)
        return cls(tuple(codes), tuple(field.column for field in table.target_fields), table.schema)

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(code.column for code in self.codes)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for code in self.codes for name in code.names)

    @property
    def inputs(self) -> int:
        return len(self.names)

    @property
    def sources(self) -> dict[str, range]:
        """The inputs that come from each column."""
        ends = np.cumsum([0, *(len(code.names) for code in self.codes)]).tolist()
        return {code.column.name: range(ends[i], ends[i + 1]) for i, code in enumerate(self.codes)}

    @property
    def numeric(self) -> list[int]:
        """The inputs that are standardised numbers or trends, rather than flags, levels or cycles."""
        return [
            inputs[0] for code, inputs in zip(self.codes, self.sources.values(), strict=True) if code.scale
        ]

    def transform(self, fields: Sequence[Field]) -> np.ndarray:
        """A field for each code -> (rows, inputs), float32."""
        rows, width = len(fields[0].values), self.inputs
        check_limit("values once encoded", rows * width, MAX_CELLS, "Drop columns, or train on a sample.")
        slots = [code.slots(field) for code, field in zip(self.codes, fields, strict=True)]
        x, step = np.empty((rows, width), np.float32), max(2048, _BLOCK // max(width, 1))
        for start in range(0, rows, step):
            block = np.empty((width, min(step, rows - start)), np.float32)
            inputs = (
                encoded
                for code, field, slot in zip(self.codes, fields, slots, strict=True)
                for encoded in code.encode(field.values[start : start + step], slot)
            )
            for place, encoded in enumerate(inputs):
                block[place] = encoded
            block[np.isnan(block)] = 0
            x[start : start + step] = block.T
        return x

    def batches(
        self, data: object, options: FileOptions | None = None, keep: "Names" = None, targets: bool = False
    ) -> Iterator["Batch"]:
        """Stream a new table, as one batch or more. Their fields are the inputs, then any targets."""
        from mlpkit.data.tables.matching import Batch, read_batches

        if isinstance(data, Batch):
            return iter([data])
        columns = self.columns + (self.targets if targets else ())
        return read_batches(data, columns, self.schema, options or FileOptions(), keep)

    def encode(self, raw: Any) -> "Tensor":
        """A path, a DataFrame, an array or one of `batches` -> (rows, inputs), float32."""
        import torch

        parts = [self.transform(batch.fields[: len(self.codes)]) for batch in self.batches(raw)]
        return torch.from_numpy(np.concatenate(parts))


def _built(kind: type, state: Any) -> Any:
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in state.items()})
