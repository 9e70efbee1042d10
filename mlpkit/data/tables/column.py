"""What a column holds and how its file spells it."""

from dataclasses import dataclass

import numpy as np

from mlpkit.errors import check_choice

KINDS = ("number", "date", "category", "boolean")
TRUTH = dict.fromkeys(("true", "yes", "t", "y", "1"), "true") | dict.fromkeys(
    ("false", "no", "f", "n", "0"), "false"
)


@dataclass(frozen=True)
class Column:
    name: str
    place: int  # in its file, from 0
    kind: str
    decimal: str | None = None
    unit: str = ""
    date_order: str | None = None
    signs: bool = False  # "-" is a label here, beside "+", and not a missing value
    local: bool = False  # A time stays as its own clock showed it, and does not become UTC.

    def __post_init__(self) -> None:
        check_choice(f"The type of {self.name!r}", self.kind, KINDS)

    @property
    def labelled(self) -> bool:
        return self.kind in ("category", "boolean")

    def level(self, key: str) -> str:
        """In a boolean column, `yes`, `true` and `1` are one level."""
        return TRUTH.get(key, key) if self.kind == "boolean" else key


@dataclass(frozen=True)
class Field:
    """A column with its values: (rows,).

    Numbers, and dates as days since 1970, are floats with NaN for missing. Labels are places in `keys` and
    `labels`, with -1 for missing. A key is what a label's spellings share; a label is the commonest of them.
    """

    column: Column
    values: np.ndarray
    keys: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def missing(self) -> np.ndarray:
        return self.values < 0 if self.column.labelled else np.isnan(self.values)


@dataclass(frozen=True)
class Schema:
    """What a new file is compared with: the shape of the training file."""

    has_header: bool
    width: int
    targets: tuple[int, ...]  # places
    separator: str | None
    missing: tuple[str, ...]  # the user's own markers
