"""What a user can say about a file when its contents leave a doubt."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from mlpkit.errors import InputError, check_choice, check_count

SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}


@dataclass(frozen=True)
class FileOptions:
    """Each is found from the file when left as None."""

    sheet: str | int | None = None  # a name, or a number from 1
    header: bool | int | None = None  # whether there is one, or its row number
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[object] | str | float = ()  # further ways to write a missing value

    def __post_init__(self) -> None:
        if self.header is not None and not isinstance(self.header, bool):
            check_count("header", self.header)
        if self.separator is not None and len(str(self.separator)) != 1:
            check_choice("separator", self.separator, SEPARATORS)
        if self.decimal is not None:
            check_choice("decimal", self.decimal, ("point", "comma"))
        if self.date_order is not None:
            check_choice("date_order", self.date_order, ("dmy", "mdy"))
        if self.encoding is not None:
            try:
                codecs.lookup(self.encoding)
            except LookupError:
                raise InputError(f"encoding must be a name such as utf-8, got {self.encoding!r}.") from None

    @property
    def markers(self) -> list[str]:
        given = [self.missing] if isinstance(self.missing, str | int | float) else self.missing
        return [str(marker).strip() for marker in given]
