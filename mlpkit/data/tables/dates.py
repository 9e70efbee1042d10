"""Dates as people write them, as days since 1970. A time with an offset becomes UTC, unless it is to stay local."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlpkit.data.tables.cells import FIX, NO_VALUE, Cells, distinct, held

_MON = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_MONTH = rf"{_MON}[a-z]{{0,6}}\.?"
_ZONE = r"(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)"
_TIME = rf"(?:(?:T|,? +)\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?{_ZONE}?)?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|[12]\d{3}[-/](?:0[1-9]|1[012])|[0-3]?\d[-/.][0-3]?\d[-/.](?:\d{4}|\d\d)"
    r"|[12]\d{3}[- ]?q[1-4]|q[1-4][- ][12]\d{3}|(?:0[1-9]|1[012])[-/](?:19|20)\d\d"
    rf"|{_MON}-\d\d|[12]\d{{3}}[- ]{_MON}(?:[- ]\d\d)?"
    rf"|{_DAY}\.?[- /]?{_MONTH}[- /,]*(?:\d{{4}}|\d\d)|{_MONTH}[- ](?:{_DAY},? )?\d{{4}}){_TIME}$"
)
_YEAR_LAST = r"^\s*(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b"
_SHORT_YEAR = rf"(?i)^(?P<rest>\d\d?[-/.]\d\d?[-/.]|[a-z, ]*{_DAY}\.?[- /]?{_MONTH}[- /,]*|{_MON}-)"
EITHER_ORDER = r"^\s*\d\d?[-/]\d"  # With dots, the day comes first.
_OVER_TWELVE = r"(1[3-9]|2\d|3[01])"
_PROOF = {"dmy": rf"^\s*{_OVER_TWELVE}[-/.]\d\d?[-/.]", "mdy": rf"^\s*\d\d?[-/.]{_OVER_TWELVE}[-/.]"}
_COMPACT = r"^[12]\d{3}(\d{4})?$"  # 2024 or 20240131
_SERIAL = r"^\d{5}(\.\d+)?$"
_SERIAL_1970 = 25_569  # spreadsheets count days from 1899-12-30


def is_date(text: str) -> bool:
    return re.match(_DATE, text.strip()) is not None


def could_be_dates(numbers: np.ndarray) -> bool:
    """Whether these are all like 20240131, or all spreadsheet day numbers from 1954 to 2064."""
    if ((numbers >= 20_000) & (numbers < 60_000)).all():
        return True
    year, month, day = numbers // 10_000, numbers // 100 % 100, numbers % 100
    return bool(
        ((year >= 1800) & (year < 2200) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all()
    )


def proven_order(cells: Cells) -> str | None:
    """Whether day or month comes first, if the column shows exactly one order."""
    proven = [order for order, proof in _PROOF.items() if cells.first(proof) is not None]
    return proven[0] if len(proven) == 1 else None


def parse_dates(cells: Cells, order: str | None, local: bool = False) -> np.ndarray:
    """Float64 days, with NaN for missing cells."""
    if pa.types.is_timestamp(cells.values.type) or pa.types.is_date(cells.values.type):
        zoned = local and getattr(cells.values.type, "tz", None)
        return _days((pc.local_timestamp(cells.values) if zoned else cells.values).to_numpy(False))
    text = pc.utf8_trim_whitespace(cells.text())
    text = pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(NO_VALUE)), None, text)
    texts, codes = distinct(text)
    if local:
        texts = pc.replace_substring_regex(texts, rf"(?i)(:\d\d(?:\.\d+)?(?: ?[ap]m)?) ?{_ZONE}$", r"\1")
    written = pc.or_(pc.match_substring_regex(texts, _DATE), pc.match_substring_regex(texts, _COMPACT))
    texts = _whole_years(texts, cells)
    order = order or (None if replace(cells, values=texts).first(EITHER_ORDER) is not None else "dmy")
    year_first = _year_first(pc.if_else(written, texts, None), order or "dmy")
    if order is None:
        doubtful = pc.not_equal(year_first, _year_first(texts, "mdy")).fill_null(False).to_numpy(False)
        if doubtful.any():
            raise cells.error(
                int(np.argmax(codes == doubtful.argmax())),
                "is ambiguous: the day or the month may come first. Set date_order=dmy or date_order=mdy.",
            )
    stamps = year_first.to_pandas()
    days = _to_days(stamps, "ISO8601")
    rest = np.isnan(days) & stamps.notna().to_numpy()
    if rest.any():
        days[rest] = _to_days(stamps[rest], "mixed")
    serial = pc.match_substring_regex(texts, _SERIAL)
    days[serial.to_numpy(False)] = texts.filter(serial).cast(pa.float64()).to_numpy() - _SERIAL_1970
    if np.isnan(days).any():
        raise cells.error(
            int(np.argmax(codes == np.isnan(days).argmax())),
            f"is not a date like the rest of its column. {FIX}",
        )
    return np.append(days, np.nan)[codes]


def _year_first(text: pa.Array, order: str) -> pa.Array:
    if held(text, "qQ"):
        for n in (1, 2, 3, 4):  # A quarter is its first month.
            text = pc.replace_substring_regex(
                text, rf"(?i)^(\d+)[- ]?q{n}$|^q{n}[- ](\d+)$", rf"\1\2-{3 * n - 2:02}"
            )
    return pc.replace_substring_regex(text, _YEAR_LAST, r"\3-\2-\1" if order == "dmy" else r"\3-\1-\2")


def _whole_years(text: pa.Array, cells: Cells) -> pa.Array:
    """Two-digit years run from 1969 to 2068, as in POSIX."""
    short = pc.extract_regex(text, rf"{_SHORT_YEAR}(?P<year>\d\d){_TIME}$").drop_null()
    if not len(short):
        return text
    years = set(map(int, short.field("year").unique().to_pylist()))
    if years - {31} == set(range(1, 31)):
        raise cells.error(
            cells.first(_SHORT_YEAR) or 0, "may end in its day, not its year. Write years with four digits."
        )
    text = pc.replace_substring_regex(text, rf"{_SHORT_YEAR}(69|[7-9]\d)({_TIME})$", r"\119\2\3")
    return pc.replace_substring_regex(text, rf"{_SHORT_YEAR}(\d\d)({_TIME})$", r"\120\2\3")


def _to_days(text: pd.Series, form: str) -> np.ndarray:
    stamps = pd.to_datetime(text, format=form, utc=True, errors="coerce", cache=False)
    return _days(stamps.dt.tz_localize(None).to_numpy())


def _days(stamps: np.ndarray) -> np.ndarray:
    return (stamps.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
