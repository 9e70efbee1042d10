"""Work out from a sample of its cells what a column holds, and whether it can teach anything."""

from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpkit.data.tables.cells import NO_VALUE, Cells, characters, fold, held, is_missing, key
from mlpkit.data.tables.column import TRUTH, Column
from mlpkit.data.tables.dates import could_be_dates, is_date
from mlpkit.data.tables.names import unnamed, words_in
from mlpkit.data.tables.numbers import is_symbol, plain_numbers, unit_of

_FEW = 15  # among no more distinct numbers than this, a "3+" that recurs is a label and not a typing error
_JUDGED = 1000  # distinct values
_STRAYS = 5  # With more kinds of misfit than this, digits are codes among other codes, as on tickets.
_ID_WORDS = {"id", "uid", "uuid", "guid"}
_WEAK_ID_WORDS = {"no", "nr", "num", "number", "key", "index", "idx", "code", "row", "rownames", "serial"}
_WEAK_ID_WORDS |= {"ref", "sku", "phone", "telephone", "tel", "fax"}
_CODE_WORDS = {"zip", "zipcode", "postcode", "plz"}
_DATE_WORDS = {"date", "datum", "fecha"}


def infer(cells: Cells, place: int, given: str | None) -> Column:
    """`given` is the type that the user or the file has stated."""
    words, kind = words_in(cells.name), cells.values.type
    if given is None and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        given = "date"
    if given == "date":
        return Column(cells.name, place, given)
    if given == "number" or (given is None and not pa.types.is_boolean(kind) and not _zero_padded(cells)):
        numbers = plain_numbers(cells)
        numbers = plain_numbers(cells, "comma") if numbers is None else numbers
        if numbers is None:
            if column := _written(cells, place, given):
                return column
        elif (
            given is None and _DATE_WORDS.intersection(words) and could_be_dates(numbers[~np.isnan(numbers)])
        ):
            return Column(cells.name, place, "date")
        elif given or not (_is_code(words) and _whole(numbers)):
            return Column(cells.name, place, "number")
    keys = {key(text) for text in _counts(cells) if not is_missing(text)}
    boolean = given == "boolean" or (keys <= TRUTH.keys() and len(keys) == len({TRUTH[k] for k in keys}) == 2)
    return Column(cells.name, place, "boolean" if boolean else "category", signs="+" in keys)


def _is_code(words: list[str]) -> bool:
    return words[-1] in _ID_WORDS or words[0] == "id" or words[-1] in _CODE_WORDS or _is_postal(words)


def _is_postal(words: list[str]) -> bool:
    return words[-2:] in (["zip", "code"], ["post", "code"], ["postal", "code"])


def _whole(numbers: np.ndarray) -> bool:
    return bool((np.isnan(numbers) | (numbers == np.floor(numbers))).all())


def _zero_padded(cells: Cells) -> bool:
    """Five digits or more that start with 0 are a postcode or an account, not a quantity."""
    if not cells.is_text or cells.first_marked(".,") is not None or not held(cells.values, "0"):
        return False
    # Few whole numbers are long and start with 0 or a space, and these are quicker to find than a pattern.
    ends = np.frombuffer(cells.values.buffers()[1], np.int32)[cells.values.offset :][: len(cells.values) + 1]
    long = np.flatnonzero(np.diff(ends) >= 5)
    initials = characters(cells.values)[ends[long]]
    suspects = long[(initials == ord("0")) | (initials <= ord(" "))]
    return len(suspects) > 0 and cells.take(suspects).first(r"^\s*0\d{4,}\s*$") is not None


def _counts(cells: Cells) -> dict[str, int]:
    return dict(islice(cells.counts.items(), 0, None, 1 + len(cells.counts) // _JUDGED))


def _written(cells: Cells, place: int, given: str | None) -> Column | None:
    """A column of dates, or of numbers with more than digits. Its few misfits are errors later."""
    counts = {text: count for text, count in _counts(cells).items() if fold(text) not in NO_VALUE}
    units, written = Counter[str | None](), {text: unit_of(text) for text in counts}
    for text, count in counts.items():
        units[written[text]] += count
    unit = max((unit for unit in units if unit), key=units.__getitem__, default="")
    # A symbol may be left off some cells; "5 k" beside "500" is no such case.
    if not is_symbol(unit) and units[unit] <= units[""]:
        unit = ""
    numbers = {text for text in counts if written[text] in ("", unit)}
    words = words_in(cells.name)
    if given or _all_but_strays(numbers, counts, _is_code(words) or words[-1] in _WEAK_ID_WORDS):
        return Column(cells.name, place, "number", unit=unit)
    if _all_but_strays(set(filter(is_date, counts)), counts, False):
        return Column(cells.name, place, "date")
    return None


def _all_but_strays(fitting: set[str], counts: dict[str, int], coded: bool) -> bool:
    """Whether the other texts are a few slips or, among many values, a few marks such as `tbc` or units."""
    if not fitting:
        return False
    total, fits = sum(counts.values()), sum(counts[text] for text in fitting)
    slips = max(1, total // 50) if len(counts) > _FEW else int(total >= 8)
    varied = len(fitting) > _FEW or (len(fitting) >= 8 and 2 * len(fitting) > fits)
    strays = {unit_of(text) or fold(text) for text in counts.keys() - fitting}
    return total - fits <= slips or (varied and not coded and len(strays) <= _STRAYS)


def is_empty(cells: Cells) -> bool:
    if pa.types.is_temporal(cells.values.type):  # Python cannot hold every date.
        return cells.values.null_count == len(cells.values)
    if any(cell is not None and not is_missing(str(cell)) for cell in cells.head):
        return False
    texts = pc.unique(cells.text().drop_null())
    return len(texts) < 50 and all(map(is_missing, texts.to_pylist()))


def left_out(column: Column, cells: Cells, has_header: bool) -> str | None:
    """Why the column would only let a network memorise rows, if it would."""
    if column.kind == "category":
        counts: dict[str, int] = {}
        for text, count in cells.counts.items():
            shared = key(text)
            counts[shared] = counts.get(shared, 0) + (0 if is_missing(text) else count)
        total, distinct = sum(counts.values()), sum(map(bool, counts.values()))
        commonest = max(counts.values(), default=0)
        if distinct >= 8 and 2 * distinct > total and commonest < max(4, total / 10):
            return (
                "free text" if sum(text.count(" ") for text in counts) >= 1.5 * distinct else "an identifier"
            )
    elif column.kind == "number" and _identifies(column, cells, has_header):
        return "an identifier"
    return None


def _identifies(column: Column, cells: Cells, has_header: bool) -> bool:
    index = has_header and column.name in ("#", "Unnamed: 0", unnamed(0))  # as pandas and R write theirs
    word = words_in(column.name)[-1]
    named = index or word in _WEAK_ID_WORDS
    numbers = plain_numbers(cells) if named or word.endswith("id") or column.place == 0 else None
    if numbers is None or len(numbers := numbers[~np.isnan(numbers)]) < 10 or not _whole(numbers):
        return False
    distinct = len(np.unique(numbers)) / len(numbers)
    # Unlike the amounts in `paid`, those in `customerid` never repeat though they leave few gaps.
    if word.endswith("id") and distinct == 1 and np.ptp(numbers) < 2 * len(numbers):
        return True
    if (named and distinct > 0.9) or (numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()):
        return True
    # Large measurements are mostly rounded, and serial numbers are not.
    serial = distinct > 0.9 and np.median(numbers) >= 100_000 and np.mean(numbers % 10 == 0) < 0.2
    return bool(column.name == unnamed(0) and serial)


def fits_float32(column: Column, cells: Cells) -> bool:
    """Whether single precision keeps the differences between these numbers."""
    numbers = plain_numbers(cells, column.decimal or "point") if column.kind == "number" else None
    if numbers is None or not len(numbers := numbers[np.isfinite(numbers)]):
        return column.kind == "number"
    middle = abs(float(numbers.mean()))
    return middle <= 1000 * float(np.ptp(numbers)) or (middle < 1e6 and _whole(numbers))
