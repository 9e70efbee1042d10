"""A setting's learning curves, as mean and spread over its seeds."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from torch import Tensor

from mlpkit.reporting.events import EventFile, run_name

# A name such as `val_loss` -> (seeds, epochs), NaN after a seed has stopped; or a row a seed, of any lengths.
Curves = Mapping[str, Tensor | np.ndarray | Sequence[Tensor | np.ndarray | Sequence[float]]]


class CurveWriter:
    """Fills the run named by `overrides`, in the TensorBoard `folder`, while its seeds train.

    It holds no file open. A run has one writer: the one that began last, or `write_settings`, replaces what
    was there, and earlier writers fall silent. So no point is ever doubled.
    """

    def __init__(self, folder: Path, overrides: Mapping[str, object]) -> None:
        self.run = Path(folder) / run_name(overrides)
        self._file: EventFile | None = None
        self._epochs = 0

    def append(self, curves: Curves, diverged: Sequence[bool]) -> None:
        """Given the curves from the first epoch on, and a flag a seed, write the epochs not yet written."""
        series = over_seeds(curves, diverged)
        epochs = max(map(len, series.values()), default=0)
        if epochs <= self._epochs:
            return
        events = curve_events(series, self._epochs)
        if self._file is None:
            self._file = EventFile(self.run, events)
        else:
            self._file.append(events)
        self._epochs = epochs


def over_seeds(curves: Curves, diverged: Sequence[bool]) -> dict[str, np.ndarray]:
    """`mean/NAME`, and for several seeds `spread/NAME` and counts under `seeds/`. Each is (epochs,).

    A seed that has stopped keeps its last value in the mean, which would otherwise drift toward the seeds
    that train longest. One that has diverged has no value to keep, and leaves. The spread is the sample
    standard deviation. NaN stands where too few seeds have a value.
    """
    tables = {name: _table(rows) for name, rows in curves.items()}
    if not tables:
        return {}
    lost = np.asarray(diverged, dtype=bool)[:, None]
    ends = {name: _ends(table) for name, table in tables.items()}
    last = np.max(list(ends.values()), axis=0)
    epoch = np.arange(1, last.max() + 1)
    series = {}
    for name, table in tables.items():
        values = np.take_along_axis(table, np.minimum(epoch, ends[name]), axis=1)
        counted = np.isfinite(values) & ~(lost & (epoch > ends[name]))
        count = counted.sum(0)
        with np.errstate(all="ignore"):
            series[f"mean/{name}"] = mean = values.sum(0, where=counted) / count
            if len(lost) > 1:
                squares = np.square(values - mean).sum(0, where=counted)
                series[f"spread/{name}"] = np.sqrt(squares / np.maximum(count - 1, 0))
    if len(lost) > 1:
        series["seeds/training"] = (epoch <= last).sum(0)
        series["seeds/diverged"] = ((epoch > last) & lost).sum(0)
    return series


def curve_events(series: Mapping[str, np.ndarray], written: int = 0) -> Iterator[Event]:
    """An event for each epoch after the first `written`. Its step is the epoch, counted from 1."""
    now = time.time()
    for epoch, row in enumerate(zip(*(values[written:].tolist() for values in series.values()), strict=True)):
        yield scalar_event(dict(zip(series, row, strict=True)), written + epoch + 1, now)


def scalar_event(values: Mapping[str, float], step: int, now: float) -> Event:
    """NaN is left out."""
    event = Event(wall_time=now, step=step)
    add = event.summary.value.add
    for tag, value in values.items():
        if value == value:
            add(tag=tag, simple_value=value)
    return event


def _table(rows: Tensor | np.ndarray | Sequence[Tensor | np.ndarray | Sequence[float]]) -> np.ndarray:
    """(seeds, 1 + epochs), so that column e is epoch e. Column 0 is NaN."""
    rows = rows.numpy(force=True) if isinstance(rows, Tensor) else rows
    table = np.full((len(rows), 1 + max(map(len, rows))), np.nan)
    for row, values in zip(table, rows, strict=True):
        row[1 : 1 + len(values)] = values.numpy(force=True) if isinstance(values, Tensor) else values
    return table


def _ends(table: np.ndarray) -> np.ndarray:
    """(seeds, 1): each seed's last epoch with a finite value, or 0."""
    return (np.isfinite(table) * np.arange(table.shape[1])).max(1, keepdims=True)
