"""From a series to a network's inputs, and from its answers to the series' next values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from mlpkit.data.encoding import CHUNK, Baseline, Reading, finite_numbers
from mlpkit.data.tables.column import Column
from mlpkit.data.tables.encoding import TableEncoding
from mlpkit.data.tables.limits import MAX_CELLS, check_limit
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.timeseries.clock import Clock
from mlpkit.data.timeseries.history import History, Rows
from mlpkit.errors import InputError

EXTRA_INPUTS = 240  # Other columns go back as far as fits in so many inputs.
PENALTIES = np.logspace(-3, 5, 17)
FITTED_ROWS = 20_000  # The most that ridge regression is fitted to.
MAX_STEPS = 10_000


@dataclass(frozen=True)
class Ending:
    """The windows of `history` that end at the places `ends` of its known steps."""

    history: History
    ends: np.ndarray


@dataclass(frozen=True)
class Windows:
    """The inputs are, in order: the `window` values less their mean, over `spread`; that mean less `centre`, over
    `scale`; the other columns' last `lags` steps; and the calendar at the next step.

    `table` reads the other columns and the target. The first guess at each step ahead is the last value, plus
    `spread` times a row of `ridge`, whose last number is its bias, applied to the inputs.
    """

    kind: ClassVar[str] = "series"
    table: TableEncoding
    time: Column | None
    hour: Column | None
    clock: Clock
    repeats: str | None
    window: int
    centre: float
    scale: float
    spread: float
    ridge: tuple[tuple[float, ...], ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.table, dict):
            own: Any = self
            clock = own.clock | {"cycles": tuple(own.clock["cycles"])}
            object.__setattr__(self, "table", TableEncoding(**own.table))
            object.__setattr__(self, "time", own.time and Column(**own.time))
            object.__setattr__(self, "hour", own.hour and Column(**own.hour))
            object.__setattr__(self, "clock", Clock(**clock))
            finite_numbers("A series' scale", [self.centre, 1 / self.scale, 1 / self.spread])
            if finite_numbers("Ridge", self.ridge).shape[1] != self.inputs + 1:
                raise InputError("its first guess does not match its inputs")

    @property
    def lags(self) -> int:
        return int(np.clip(EXTRA_INPUTS // max(1, self.table.inputs), 1, self.window))

    @property
    def sources(self) -> dict[str, range]:
        """The inputs that come from each column, and from each cycle of the calendar."""
        widths = {self.table.targets[0].name: self.window + 1}
        widths |= {name: len(own) * self.lags for name, own in self.table.sources.items()}
        widths |= {f"({name})": own.shape[1] for name, own in self.clock.calendar(np.zeros(0)).items()}
        ends = np.cumsum([0, *widths.values()]).tolist()
        return {name: range(ends[place], ends[place + 1]) for place, name in enumerate(widths)}

    @cached_property
    def inputs(self) -> int:
        return sum(map(len, self.sources.values()))

    def history(self, data: object, options: FileOptions | None = None) -> History:
        """A path, a DataFrame or an array, which must hold a whole window."""
        rows = Rows.read(data, self.table, self.time, self.hour, options or FileOptions())
        history = History.of(rows, self.clock, self.repeats)
        if len(history.values) < self.window:
            raise InputError(
                f"The model looks back {self.window} steps of {self.clock}, but {rows.file} covers "
                f"{len(history.values)}. Give more of the series."
            )
        return history

    def encode(self, raw: Any) -> Tensor:
        """A table gives one row: its last window."""
        if not isinstance(raw, Ending):
            raw = Ending(self.history(raw), np.array([-1]))
        history, inputs = raw.history, self.inputs
        check_limit(
            "values in all windows", len(raw.ends) * inputs, MAX_CELLS, "Shorten the window or the file."
        )
        x, step = torch.empty(len(raw.ends), inputs, dtype=torch.float32), max(1, CHUNK // inputs)
        for start in range(0, len(x), step):
            ends = raw.ends[start : start + step]
            after = history.known[ends] + 1
            values = sliding_window_view(history.values, self.window)[after - self.window]
            extras = sliding_window_view(history.extras, self.lags, axis=0)[after - self.lags]
            level = values.mean(1, keepdims=True)
            blocks = [
                (values - level) / self.spread,
                (level - self.centre) / self.scale,
                extras.reshape(len(ends), -1),
                *self.clock.calendar(self.clock.after(history.times[ends])).values(),
            ]
            x[start : start + step] = torch.from_numpy(np.hstack(blocks))
        return x

    def fitted(self, x: Tensor, targets: np.ndarray) -> Self:
        """With the first guess that fits targets: (rows, horizon). Leaving one row out picks each penalty."""
        from sklearn.linear_model import RidgeCV

        # Every nth row would meet only some hours of the day.
        some = np.sort(np.random.default_rng(0).permutation(len(x))[:FITTED_ROWS])
        changes = (targets[some] - self._last(x[some])) / self.spread
        ridge = RidgeCV(PENALTIES, alpha_per_target=True).fit(x[some].double().numpy(), changes)
        weights = np.column_stack([ridge.coef_.reshape(-1, x.shape[1]), np.ravel(ridge.intercept_)])
        return replace(self, ridge=tuple(map(tuple, weights.tolist())))

    def offset(self, x: Tensor) -> np.ndarray:
        """The first guess: (rows, horizon), in the series' units."""
        ridge = torch.tensor(self.ridge, dtype=torch.float64)
        changes = [some.double() @ ridge[:, :-1].T + ridge[:, -1] for some in x.split(4096)]
        return self._last(x) + self.spread * torch.cat(changes).numpy()

    def _last(self, x: Tensor) -> np.ndarray:
        last, level = x[:, self.window - 1 : self.window + 1].double().numpy().T
        return (last * self.spread + level * self.scale + self.centre)[:, None]

    def reading(self, history: History, horizon: int) -> Reading:
        """Every window whose next `horizon` values were all observed, with those."""
        ends = history.ends(self.window)
        check_limit("values to predict", len(ends) * horizon, MAX_CELLS, "Shorten the horizon or the file.")
        ahead = history.ahead(ends, horizon)
        whole = ~np.isnan(ahead).any(1)
        ends, ahead = ends[whole], ahead[whole]
        last = np.broadcast_to(history.values[history.known[ends], None], ahead.shape)
        return Reading(Ending(history, ends), {}, ahead, Baseline("the last value", last))

    def continued(
        self, history: History, predict: Callable[[Ending], np.ndarray], steps: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next times, as written, and values. Past its horizon, the model reads its own answers."""
        horizon = len(self.ridge)
        steps = horizon if steps is None else steps
        if not 1 <= steps <= max(horizon, MAX_STEPS):
            raise InputError(f"steps must be from 1 to {max(horizon, MAX_STEPS):,}, got {steps}.")
        if steps > horizon and self.table.inputs:
            raise InputError(
                f"The model reads other columns, whose future it does not know, so it reaches only {horizon} "
                f"step(s). Train with task.horizon={steps}, or with task.columns=[]."
            )
        times = self.clock.after(history.times[-1:], np.arange(1, steps + horizon))
        values = predict(Ending(history, np.array([-1]))).ravel()
        if steps > horizon:
            tail = replace(history, values=history.values[-self.window :], known=np.array([self.window - 1]))
            while len(values) < steps:
                longer = tail.extended(values, times[: len(values)])
                values = np.append(values, predict(Ending(longer, np.array([-1]))))
        return self.clock.written(times[:steps]), values[:steps]
