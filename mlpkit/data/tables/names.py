"""Find a column by the name or number that a user typed."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from mlpkit.data.tables.cells import fold, shorten, tidy
from mlpkit.errors import InputError

Names = str | int | Sequence[str | int] | None
_WORD, _HUMP = re.compile(r"[^\W_]+"), re.compile(r"(?<=[a-z])(?=[A-Z])")


def name_key(name: str) -> str:
    """What `Sale Price`, `sale_price` and `SalePrice` share."""
    return re.sub(r"[\s_]|(?<=[^\W\d])[-.](?=[^\W\d])", "", fold(name))


def words_in(name: str) -> list[str]:
    return _WORD.findall(fold(_HUMP.sub(" ", name))) or [""]


def unnamed(index: int) -> str:
    return f"column {index + 1}"


def distinct_names(header: Sequence[str]) -> list[str]:
    """Name each blank by its place, and number the repeats of a name."""
    names, seen = [], Counter[str]()
    for index, cell in enumerate(header):
        name = tidy(cell) or unnamed(index)
        while seen[name]:
            seen[name] += 1
            name = f"{name} ({seen[name] - 1})"
        seen[name] += 1
        names.append(name)
    return names


class Lookup:
    """The columns of one file. A number counts from 1, or back from -1 for the last."""

    def __init__(self, names: Sequence[str], file: str, noun: str = "column") -> None:
        self.names, self.file, self.noun = list(names), file, noun
        self._exact = {name: index for index, name in enumerate(names)}

    @cached_property
    def _similar(self) -> dict[str, list[int]]:
        similar: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            similar.setdefault(name_key(name), []).append(index)
        return similar

    def by_name(self, name: str) -> int | None:
        if tidy(name) in self._exact:
            return self._exact[tidy(name)]
        found = self._similar.get(name_key(name), [])
        if len(found) > 1:
            raise InputError(
                f"{name!r} could be any of {listed([self.names[i] for i in found])} in {self.file}."
            )
        return found[0] if found else None

    def find(self, wanted: str | int) -> int:
        count, text = len(self.names), str(wanted)
        number = int(text) if re.fullmatch(r"-?\d+", text) else {"first": 1, "last": -1}.get(text, 0)
        if (index := self.by_name(text)) is not None:
            return index
        if 1 <= abs(number) <= count:
            return number - 1 if number > 0 else count + number
        raise InputError(f"{self.file} has no {self.noun} {wanted!r}. {self.hint(text)}")

    def find_all(self, wanted: Names) -> list[int]:
        several = [] if wanted is None else [wanted] if isinstance(wanted, str | int) else wanted
        return list(dict.fromkeys(map(self.find, several)))

    def hint(self, name: str) -> str:
        near = difflib.get_close_matches(name_key(name), self._similar, 3)
        near += [other for other in self._similar if name_key(name) in other and other not in near]
        if near:
            return f"Did you mean {' or '.join(repr(self.names[self._similar[n][0]]) for n in near[:3])}?"
        return f"Its {self.noun}s are {listed(self.names)}."


def listed(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(shorten(name)) for name in names[:most]) + more
