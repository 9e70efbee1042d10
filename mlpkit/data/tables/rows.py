"""Leave out what people put among and below the rows of data: empty rows, the header again, totals, notes."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpkit.data.tables.cells import Cells, characters, distinct, fold, held
from mlpkit.data.tables.layout import JUDGED_COLUMNS, Layout, is_value, is_word, mostly
from mlpkit.data.tables.numbers import plain_numbers, read_number
from mlpkit.data.tables.source import Chunk

_SUMS, _MEANS = "total|totals|totale|totaal|sum|summe|gesamt", "average|mean"
TOTAL = re.compile(rf"(grand |sub-?)?({_SUMS}|{_MEANS})( \(.*\))?:?")
_LABELS = f"{_SUMS}|all|overall|{_MEANS}"
# A letter of each, and none that a column of numbers has, as in NaN or 1e5.
_TELLING = "".join({min(set(word) - set("nae")) for word in _LABELS.split("|")})
_FOOT = 4  # rows
_LABEL_COLUMNS = 3  # in which a summary's label is looked for
_CHECKED_COLUMNS = 8  # in which its arithmetic is checked
_NOTES = "totals or notes"


def data_rows(chunks: Iterator[Chunk], layout: Layout) -> Iterator[Chunk]:
    """The chunks without empty rows, the header again, totals, or the notes below the data."""
    last = None
    for chunk in chunks:
        first = _trimmed(chunk.columns[0])
        unwanted = _rows_reading(chunk, first, [""] * len(layout.names))
        if layout.has_header:
            repeats = _rows_reading(chunk, first, layout.header)
            layout.skipped.update(dict.fromkeys(chunk.rows[repeats].tolist(), "the header again"))
            unwanted = np.concatenate([unwanted, repeats])
        if len(unwanted):
            chunk = chunk.take(np.delete(np.arange(len(chunk.rows)), unwanted))
        if len(summaries := _summaries(chunk)):
            layout.skipped.update(dict.fromkeys(chunk.rows[summaries].tolist(), _NOTES))
            chunk = chunk.take(np.delete(np.arange(len(chunk.rows)), summaries))
        if len(chunk.rows):
            if last is not None:
                yield last
            last = chunk
    if last is not None:
        end = len(last.rows)
        for index in range(end - 1, max(end - 8, 0), -1):
            if _is_total(last, index):
                if all(_is_note(last, below) for below in range(index + 1, end)):
                    end = index
            elif last.rows[index] > last.rows[index - 1] + 1 and all(
                _is_note(last, i) for i in range(index, end)
            ):
                end = index
        layout.skipped.update(dict.fromkeys(last.rows[end:].tolist(), _NOTES))
        yield last if end == len(last.rows) else last.take(np.arange(end))


def _rows_reading(chunk: Chunk, first: pa.Array, texts: list[str]) -> np.ndarray:
    """`first` is the first column, trimmed."""
    found = pc.indices_nonzero(pc.equal(first, pa.scalar(texts[0], pa.string()))).to_numpy().astype(int)
    for column, text in zip(chunk.columns[1:], texts[1:], strict=True):
        if not len(found):
            break
        found = found[pc.equal(_trimmed(column.take(found)), text).to_numpy(False)]
    return found


def _trimmed(column: pa.Array) -> pa.Array:
    text = column.cast(pa.string())
    if len(signs := characters(text)) and (signs.min() <= ord(" ") or signs.max() > 127):
        text = pc.utf8_trim(text, " \t\xa0\ufeff")
    return text.fill_null("") if text.null_count else text


def _row(chunk: Chunk, index: int) -> list[str]:
    cells = [column[index].as_py() for column in chunk.columns[:JUDGED_COLUMNS]]
    return ["" if cell is None else fold(str(cell)) for cell in cells]


def _above(chunk: Chunk, column: int, index: int) -> list[str]:
    cells = Cells("", chunk.columns[column][:index], chunk.rows, "").text().drop_null().to_pylist()
    return [cell.strip().casefold() for cell in cells]


def _is_note(chunk: Chunk, index: int) -> bool:
    first, *rest = _row(chunk, index)
    return bool(rest) and not any(rest) and is_word(first) and first not in _above(chunk, 0, index)


def _is_total(chunk: Chunk, index: int) -> bool:
    """A label such as "Total" may be a category, so it takes a second sign. So do sums with no label."""
    row = _row(chunk, index)
    label = next((c for c, cell in enumerate(row) if is_word(cell)), None)
    if label is None:
        values = [c for c, cell in enumerate(row) if is_value(cell)]
        return index >= 5 and 0 < len(values) < len(row) and all(_is_sum(chunk, c, index) for c in values)
    if not TOTAL.fullmatch(row[label]):
        return False
    above = _above(chunk, label, index)
    return row[label] not in above and (
        index >= 1000
        or mostly(map(is_value, above[:20]))
        or (index >= 5 and "" in row and sum(map(is_word, row)) == 1)
        or (index >= 2 and any(_is_sum(chunk, c, index) for c, cell in enumerate(row) if is_value(cell)))
    )


def _is_sum(chunk: Chunk, column: int, index: int) -> bool:
    return any(
        np.count_nonzero(parts := np.nan_to_num(values[:index])) > 1
        and abs(parts.sum() - values[index]) < 1e-6 * abs(values[index])
        for values in _readings(chunk, column)
    )


def _readings(chunk: Chunk, column: int) -> Iterator[np.ndarray]:
    """A column's numbers under each decimal mark, with NaN for all else."""
    cells = Cells("", chunk.columns[column], chunk.rows, "")
    for mark in ("point", "comma"):
        values = plain_numbers(cells, mark)
        if values is None:
            values = cells.map(lambda text: (read_number(text, mark) or [np.nan])[0], np.nan)  # noqa: B023
        yield np.where(np.abs(values) < 1e100, values, np.nan)


def _summaries(chunk: Chunk) -> np.ndarray:
    """The rows, wherever they are, with a label such as "Leeds Total" and figures that bear it out."""
    for labels in chunk.columns[:_LABEL_COLUMNS]:
        found = _labelled(labels, f"sub({_SUMS})|{_LABELS}")
        if not len(found):
            continue
        means = found[_labelled(labels.take(found), _MEANS)]
        if (means < len(chunk.rows) - _FOOT).any():  # Anywhere but at the foot, "average" is a grade.
            found = np.setdiff1d(found, means)
        if not 0 < 3 * len(found) < len(chunk.rows):
            continue
        figures = [c for c, cell in enumerate(_row(chunk, found[0])) if is_value(cell)][-_CHECKED_COLUMNS:]
        if not figures:
            continue
        is_mean = np.isin(found, means)
        counts = np.array(
            [np.max([_summed(values, found, is_mean) for values in _readings(chunk, c)], 0) for c in figures]
        )
        # Among many rows of a firm named Total, a few add up by chance, and many repeat one neighbour.
        if ((counts > 1).mean(0) >= 0.5).mean() > 0.5:
            return found[(counts > 0).mean(0) >= 0.5]
    return np.array([], int)


def _labelled(labels: pa.Array, words: str) -> np.ndarray:
    if not pa.types.is_string(labels.type) or not held(labels, _TELLING + _TELLING.upper()):
        return np.array([], int)
    texts, places = distinct(labels)
    found = pc.match_substring_regex(texts, rf"(?i)\b({words})\b").to_numpy(False)
    return np.flatnonzero(np.append(found, False)[places])


def _summed(values: np.ndarray, found: np.ndarray, is_mean: np.ndarray) -> np.ndarray:
    """How many rows each value in `found` sums up, or 0: those above it, those below it, or all."""
    parts = values.copy()
    parts[found] = np.nan
    known, sections = ~np.isnan(parts), np.searchsorted(found, np.arange(len(values)))
    sums, counts = (np.bincount(sections, a, len(found) + 1) for a in (np.nan_to_num(parts), known))
    summed = np.zeros(len(found))
    for total, count in ((sums[:-1], counts[:-1]), (sums[1:], counts[1:]), (sums.sum(), counts.sum())):
        summed = np.where(np.abs(values[found] - total) < 1e-4 * np.abs(total), count, summed)
    if known.any():
        near = np.abs(values[found] - parts[known].mean()) < 0.01 * parts[known].std()
        summed[is_mean] = near[is_mean] * known.sum()
    return summed
