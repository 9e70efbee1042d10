"""Numbers as people write them: 1,234.5 and 1.234,5, (12) and 12-, $5 and 5 kg."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpkit.data.tables.cells import FIX, NO_VALUE, Cells, characters, fold, held

_CURRENCY = r"(?:[a-z]{0,2}\$|[€£¥₹₩₽]|usd|eur|gbp|chf)"
_UNIT = (
    rf"{_CURRENCY}|%|°[cf]?|[kmc]?[gm]|m?[sl]|h|lbs?|k?wh?|[kmg]b|k|cc|hp|mph|km/h|[kc]?m[23]|ft2?"
    r"|sq\.? ?(?:ft|m)\.?|(?<= )[^\W\d_][\w/]*"
)
_WRITTEN = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<open>[-(]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.])?)(?P<power>e[-+]?\d+)?(?P<close>[-)]?) ?(?P<after>{_UNIT})?"
)
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:[{group}' ]\d{{2,3}})*[{group}' ]\d{{3}})(?:[{point}](\d*))?")
    for mark, point, group in (("point", ".", ","), ("comma", ",", "."))
}
_CLOCK = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])\.?m\.?)?")
_PLURAL = re.compile(r"(?<=[a-z]{2})s$")  # 1 day and 2 days have one unit.
_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
_COMMON_MARKERS = pa.array(["", "NA", "N/A", "n/a", "?", "-", "null", "NULL", "None", "#N/A"])
_TO_FLOAT = pc.CastOptions.unsafe(pa.float64())
_PROBED = 16  # cells
_WORD = re.compile("[a-hj-mo-zA-HJ-MO-Z]")  # With i and n begin inf, nan and the markers.
_LARGEST = float(np.finfo(np.float32).max)
# Spellings that only one decimal mark can explain.
_PROOF = {
    mark: rf"[{point}](\d{{1,2}}|\d{{4,}})([^\d.,]|$)|(^|[^\d.,])(0?|\d{{4,}})[{point}]\d"
    rf"|[{group}' ]\d{{3}}[{point}]\d|\d[{group}]\d{{3}}[{group}]\d{{3}}|[{point}]\d+[eE][-+]?\d"
    for mark, point, group in (("point", ".", ","), ("comma", ",", "."))
}


def read_number(text: str, decimal: str) -> tuple[float, str] | None:
    """One cell's value and unit, or None if it is no number. A time of day is a number of hours."""
    text = fold(text).translate(_SIGNS)
    if text.lstrip("+-") in ("inf", "infinity", "∞"):
        return math.inf, ""
    if clock := _CLOCK.fullmatch(text):
        hours = int(clock[1]) % 12 + 12 * (clock[4] == "p") if clock[4] else int(clock[1])
        return hours + int(clock[2]) / 60 + float(clock[3] or 0) / 3600, ""
    bracketed = text.startswith("(") and text.endswith(")")
    parts = _WRITTEN.fullmatch(text[1:-1] if bracketed else text) if len(text) < 100 else None
    digits = parts and _DIGITS[decimal].fullmatch(parts["digits"])
    if not parts or not digits:
        return None
    signs = parts["sign"] + parts["open"] + parts["close"] + "()" * bracketed
    if signs not in ("", "+", "-", "()"):
        return None
    whole = re.sub(r"\D", "", digits[1])
    value = float(f"0{whole}.{digits[2] or 0}{parts['power'] or ''}")
    unit = (parts["before"] or "") + (parts["after"] or "")
    return (value if signs in ("", "+") else -value), _PLURAL.sub("", unit)


def unit_of(text: str) -> str | None:
    """The unit of a number under either decimal mark: empty if it has none, and None if it is no number."""
    number = read_number(text, "point") or read_number(text, "comma")
    return number and number[1]


def is_symbol(unit: str) -> bool:
    return re.fullmatch(f"{_CURRENCY}|%", unit) is not None


def proven_mark(cells: Cells) -> str | None:
    """The decimal mark, if the column shows exactly one."""
    if not cells.is_text:
        return None
    marks = ["point" if sign == "." else "comma" for sign in held(cells.values, ".,")]
    if len(marks) == 1 and plain_numbers(cells, marks[0]) is None:
        marks = list(_PROOF)  # 1.234.567 proves a comma without holding one.
    proven = [mark for mark in marks if cells.first(_PROOF[mark]) is not None]
    return proven[0] if len(proven) == 1 else None


def check_unambiguous(cells: Cells, marks: str) -> None:
    """For a column whose decimal mark is unknown: refuse a number that holds one of `marks`."""
    index = cells.first_marked(marks)
    if index is not None:
        raise cells.error(
            index,
            "is ambiguous: its mark may separate thousands. Set decimal=point or decimal=comma.",
        )


def plain_numbers(cells: Cells, decimal: str = "point") -> np.ndarray | None:
    """The values, if all are typed numbers or bare digits. Most columns are, and this is quick."""
    if not cells.is_text:
        return None if pa.types.is_temporal(cells.values.type) else _floats(cells.values)
    if decimal not in cells.numbers:
        worded = any(cell and _WORD.match(cell) for cell in cells.head[:1])
        cells.numbers[decimal] = None if worded else _bare(cells.values, decimal)
    return cells.numbers[decimal]


def parse_together(columns: Sequence[pa.Array], decimal: str) -> np.ndarray | None:
    """(columns, rows), if all the texts are bare digits within range. A wide table saves a call a column."""
    if not all(isinstance(column, pa.StringArray) for column in columns):
        return None
    numbers = _bare(pa.concat_arrays(columns), decimal)
    if numbers is None or _endless(numbers):
        return None
    return numbers.reshape(len(columns), -1)


def _bare(text: pa.Array, decimal: str) -> np.ndarray | None:
    signs = held(text, ".N?" if decimal == "comma" else "N?")
    if "." in signs and pc.match_substring(text, ".").true_count:
        return None
    if decimal == "comma":
        points = pa.py_buffer(characters(text).tobytes().replace(b",", b"."))
        text = pa.Array.from_buffers(text.type, len(text), [*text.buffers()[:2], points], offset=text.offset)
    if not signs.strip(".") and (numbers := _floats(text)) is not None:
        return numbers
    if characters(text).min(initial=255) <= ord(" "):
        text = pc.ascii_trim_whitespace(text)
    return _floats(pc.if_else(pc.is_in(text, _COMMON_MARKERS), None, text))


def _floats(values: pa.Array) -> np.ndarray | None:
    try:
        # A cast is slow to fail on each cell, so a few cells go first.
        if len(values) > _PROBED and isinstance(values, pa.StringArray):
            pc.call_function("cast", [values.slice(0, _PROBED)], _TO_FLOAT)
        return pc.call_function("cast", [values], _TO_FLOAT).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _endless(values: np.ndarray) -> bool:
    return max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) > _LARGEST


def parse_numbers(cells: Cells, decimal: str | None, unit: str = "") -> np.ndarray:
    """Float64, with NaN for missing cells. A cell may carry `unit`, but no other."""
    values = plain_numbers(cells, decimal or "point")
    if values is None:
        if decimal is None:
            check_unambiguous(cells, ",")

        def convert(text: str) -> float:
            number = read_number(text, decimal or "point")
            if number and number[1] in ("", unit):
                return number[0]
            if fold(text) in NO_VALUE:
                return math.nan
            raise cells.error(
                pc.index(cells.text(), text).as_py(),
                f"is not a number{f' in {unit}' if unit else ''} like the rest of its column. {FIX}",
            )

        values = cells.map(convert, math.nan)
    if _endless(values):
        raise cells.error(
            int((np.abs(values) > _LARGEST).argmax()),
            "is infinite or too large. Correct it, or list it under missing.",
        )
    return values
