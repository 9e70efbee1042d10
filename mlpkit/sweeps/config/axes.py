"""An axis: one override, and the values that it takes."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, OverrideType, RangeSweep, Transformer

from mlpkit.errors import InputError
from mlpkit.sweeps.config.trials import check_size


@dataclass(frozen=True)
class Interval:
    """Whole numbers include `high`. Others stop short of it, as in Hydra."""

    low: float
    high: float
    log: bool

    def __str__(self) -> str:
        text = f"interval({self.low},{self.high})"
        text = f"int({text})" if self.whole else text
        return f"tag(log,{text})" if self.log else text

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int)

    @property
    def last(self) -> float:
        return self.high if self.whole else math.nextafter(self.high, self.low)

    def rounded(self, value: float) -> float:
        """To three digits, or more if the interval is narrow, so that people can read and type it."""
        if self.whole:
            return value
        digits = 3 + max(0, round(math.log10(max(abs(self.low), abs(self.high)) / (self.high - self.low))))
        short = float(f"{value:.{digits}g}")
        return short if self.low <= short < self.high else min(value, self.last)

    @classmethod
    def read(cls, sweep: IntervalSweep, line: str) -> "Interval":
        low, high = sweep.start, sweep.end
        assert low is not None and high is not None
        if not -1e18 < low < high < 1e18:
            raise InputError(f"{line} must go from a lower number to a higher one, both finite.")
        if sweep.tags - {"log"}:
            raise InputError(
                f"{line} has an unknown tag. The only one is log, as in tag(log,interval(0.01,1))."
            )
        if sweep.tags and low <= 0:
            raise InputError(f"{line} is on a log scale, so it must start above 0.")
        return cls(low, high, bool(sweep.tags))


@dataclass(frozen=True)
class Axis:
    """An interval's values are its two ends, and then those that a search has drawn."""

    override: Override
    texts: list[str]  # Each value as an override of its own.
    values: list[Any]
    required: bool  # An experiment's is not: the command line may leave it no trial to act on.
    interval: Interval | None = None

    @property
    def key(self) -> str:
        return self.override.key_or_group

    @property
    def changes(self) -> bool:
        return self.override.type == OverrideType.CHANGE

    @property
    def varies(self) -> bool:
        return len(self.values) > 1

    def add(self, value: float) -> int:
        """Gives its position."""
        self.texts.append(f"{self.override.get_key_element()}={value}")
        self.values.append(value)
        return len(self.values) - 1

    @classmethod
    def read(cls, override: Override, required: bool) -> "Axis":
        line, sweep = str(override.input_line), override.value()
        if not override.is_sweep_override():
            return cls(override, [line], [sweep], required)
        if isinstance(sweep, IntervalSweep):
            interval = Interval.read(sweep, line)
            axis = cls(override, [], [], required, interval)
            for end in (interval.low, interval.last):
                axis.add(end)
            return axis
        if isinstance(sweep, RangeSweep):
            if not sweep.step:
                raise InputError(f"{line} has a step of 0.")
            check_size((sweep.stop - sweep.start) / sweep.step)  # type: ignore[operator]
            # In binary, range(0.1,0.4,0.1) has 0.30000000000000004, and 0.4.
            for name, value in vars(sweep).items():
                if isinstance(value, float):
                    setattr(sweep, name, Decimal(repr(value)))
        items: list[Any] = list(override.sweep_iterator())
        if not items:
            raise InputError(f"{line} has no values.")
        texts = [f"{override.get_key_element()}={Transformer.str(item)}" for item in items]
        return cls(override, texts, [Override._convert_value(item) for item in items], required)
