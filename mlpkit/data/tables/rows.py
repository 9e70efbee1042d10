"""Leave out what people put among and below the rows of data: empty rows, the header again, totals, notes."""

import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpkit.data.tables.cells import Cells, characters, distinct, fold, held, texts_of
from mlpkit.data.tables.layout import JUDGED_COLUMNS, Layout, is_value, is_word, mostly
from mlpkit.data.tables.numbers import plain_numbers, proven_mark, read_number
from mlpkit.data.tables.source import Chunk

Pass = Callable[[], Iterator[Chunk]]  # Each call starts again from the first row.
_SUMS, _MEANS = "total|totals|totale|totaal|sum|summe|gesamt", "average|mean"
TOTAL = re.compile(rf"(grand |sub-?)?({_SUMS}|{_MEANS})( \(.*\))?:?")
_LABELS = f"{_SUMS}|all|overall|{_MEANS}"
# A letter of each, and none that a column of numbers has, as in NaN or 1e5.
_TELLING = "".join({min(set(word) - set("nae")) for word in _LABELS.split("|")})
_FOOT = 8  # rows, in which totals and notes are looked for
_MEANS_FOOT = 4  # rows. Anywhere above them, "average" is a grade.
_LABEL_COLUMNS = 3  # in which a summary's label is looked for
_CHECKED_COLUMNS = 8  # in which its arithmetic is checked
_NOTES = "totals or notes"


def data_rows(blocks: Pass, layout: Layout) -> Iterator[Chunk]:
    """The rows of `blocks()` without empty rows, the header again, totals, or the notes below the data.

    A total may sum up rows of any block, so a file that seems to hold one is read once more to check it.
    """
    checked: set[int] = set()
    totals = np.array([], int)

    def again() -> Iterator[Chunk]:
        return (chunk.without(totals) for chunk, _ in _filled(blocks(), layout))

    for chunk, is_last in _filled(blocks(), layout):
        chunk = chunk.without(totals)
        for column in range(min(_LABEL_COLUMNS, len(chunk.columns))):
            if column in checked or not len(found := _suspects(chunk, column)[0]):
                continue
            if figures := _figures(_row(chunk, found[0])):
                checked.add(column)
                totals = np.union1d(totals, _summaries(again(), column, figures))
                chunk = chunk.without(totals)
        if is_last:
            foot = chunk.rows[_foot(chunk, again) :]
            layout.skipped.update(dict.fromkeys([*totals.tolist(), *foot.tolist()], _NOTES))
            chunk = chunk.without(foot)
        yield chunk


def _filled(chunks: Iterator[Chunk], layout: Layout) -> Iterator[tuple[Chunk, bool]]:
    """The chunks without empty rows or the header again, and whether each is the last, which holds the foot."""
    waiting: list[Chunk] = []
    for chunk in chunks:
        first = _trimmed(chunk.columns[0])
        unwanted = _rows_reading(chunk, first, [""] * len(layout.names))
        if layout.has_header:
            repeats = _rows_reading(chunk, first, layout.header)
            layout.skipped.update(dict.fromkeys(chunk.rows[repeats].tolist(), "the header again"))
            unwanted = np.concatenate([unwanted, repeats])
        chunk = chunk.without(chunk.rows[unwanted])
        if waiting and len(chunk.rows) >= _FOOT:
            yield Chunk.joined(waiting), False
            waiting = []
        if len(chunk.rows):
            waiting.append(chunk)
    if waiting:
        yield Chunk.joined(waiting), True


def _foot(chunk: Chunk, again: Pass) -> int:
    """Where the totals and notes begin in a file's last chunk."""
    end = len(chunk.rows)
    for index in range(end - 1, max(end - _FOOT, 0), -1):
        if not all(_is_note(chunk, below) for below in range(index + 1, end)):
            break
        after_gap = chunk.rows[index] > chunk.rows[index - 1] + 1
        if (after_gap and _is_note(chunk, index)) or _is_total(chunk, index, again):
            end = index
    return end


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
    cells = texts_of(chunk.columns[column][:index]).drop_null().to_pylist()
    return [cell.strip().casefold() for cell in cells]


def _is_note(chunk: Chunk, index: int) -> bool:
    first, *rest = _row(chunk, index)
    return bool(rest) and not any(rest) and is_word(first) and first not in _above(chunk, 0, index)


def _figures(row: list[str]) -> list[int]:
    return [column for column, cell in enumerate(row) if is_value(cell)][-_CHECKED_COLUMNS:]


def _is_total(chunk: Chunk, index: int, again: Pass) -> bool:
    """A label such as "Total" may be a category, so it takes a second sign. So do sums with no label."""
    row = _row(chunk, index)
    label = next((c for c, cell in enumerate(row) if is_word(cell)), None)
    if label is None:
        gapped = 0 < sum(map(is_value, row)) < len(row)
        return index >= 5 and gapped and bool(_are_sums(chunk, index, again).all())
    if not TOTAL.fullmatch(row[label]):
        return False
    above = _above(chunk, label, index)
    return row[label] not in above and (
        index >= 1000
        or mostly(map(is_value, above[:20]))
        or (index >= 5 and "" in row and sum(map(is_word, row)) == 1)
        or (index >= 2 and any(map(is_value, row)) and bool(_are_sums(chunk, index, again).any()))
    )


def _are_sums(chunk: Chunk, index: int, again: Pass) -> np.ndarray:
    """For each of a row's figures, whether it is the sum of all above it."""
    figures = _figures(_row(chunk, index))
    values = np.nan_to_num(_readings(chunk, figures))
    own, parts = values[index], values[:index]
    total, count = parts.sum(0), np.count_nonzero(parts, axis=0)
    # Only a row that stands out is worth reading the file again for.
    for other in again() if (np.abs(own) > np.abs(parts).max(0)).any(1).mean() >= 0.5 else ():
        parts = np.nan_to_num(_readings(other, figures)[other.rows < chunk.rows[0]])
        total, count = total + parts.sum(0), count + np.count_nonzero(parts, axis=0)
    return ((count > 1) & (np.abs(total - own) < 1e-6 * np.abs(own))).any(1)


def _readings(chunk: Chunk, columns: list[int]) -> np.ndarray:
    """(rows, columns, 2): the numbers under each decimal mark that their column allows, and NaN for all else."""
    readings = np.empty((len(chunk.rows), len(columns), 2))
    for place, column in enumerate(columns):
        cells = Cells("", chunk.columns[column], chunk.rows, "")
        marks = [proven] if (proven := proven_mark(cells)) else ["point", "comma"]
        readings[:, place] = np.column_stack([_numbers(cells, mark) for mark in marks])
    return np.where(np.abs(readings) < 1e100, readings, np.nan)


def _numbers(cells: Cells, mark: str) -> np.ndarray:
    if (values := plain_numbers(cells, mark)) is not None:
        return values
    return cells.map(lambda text: (read_number(text, mark) or [np.nan])[0], np.nan)


def _suspects(chunk: Chunk, column: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows with a label such as "Leeds Total", unless many have one, and which of them claim a mean."""
    labels = chunk.columns[column]
    found = _labelled(labels, f"sub({_SUMS})|{_LABELS}")
    means = found[_labelled(labels.take(found), _MEANS)] if len(found) else found
    if (means < len(chunk.rows) - _MEANS_FOOT).any():
        found = np.setdiff1d(found, means)
    if 3 * len(found) >= len(chunk.rows):
        found = found[:0]
    return found, np.isin(found, means)


def _summaries(chunks: Iterable[Chunk], column: int, figures: list[int]) -> np.ndarray:
    """The lines of the suspects whose figures sum up the rows above them, those below them, or all."""
    whole, notes = np.zeros((2, len(figures), 2)), []  # the sum and the count of the other rows so far
    for chunk in chunks:
        found, claims_mean = _suspects(chunk, column)
        values = _readings(chunk, figures)
        claims, values[found] = values[found], np.nan
        running = whole + np.stack([np.nan_to_num(values), ~np.isnan(values)], 1).cumsum(0)
        notes.append((chunk.rows[found], claims_mean, claims, running[found]))
        whole = running[-1]
    lines, is_mean, own, above = map(np.concatenate, zip(*notes, strict=True))
    sections = np.diff(above, axis=0, prepend=0, append=whole[None]).swapaxes(0, 1)
    counts = np.zeros(own.shape)  # how many rows each figure sums up
    for total, count in (sections[:, :-1], sections[:, 1:], whole):
        counts = np.where(np.abs(own - total) < 1e-4 * np.abs(total), count, counts)
    spread = np.ma.masked_invalid(values).std(0).filled(0)
    counts[is_mean] = (np.abs(own[is_mean] * whole[1] - whole[0]) < 0.01 * spread * whole[1]) * whole[1]
    counts = counts.max(2)
    # Among many rows of a firm named Total, a few add up by chance, and many repeat one neighbour.
    return lines[(counts > 0).mean(1) >= 0.5] if ((counts > 1).mean(1) >= 0.5).mean() > 0.5 else lines[:0]


def _labelled(labels: pa.Array, words: str) -> np.ndarray:
    if not pa.types.is_string(labels.type) or not held(labels, _TELLING + _TELLING.upper()):
        return np.array([], int)
    texts, places = distinct(labels)
    found = pc.match_substring_regex(texts, rf"(?i)\b({words})\b").to_numpy(False)
    return np.flatnonzero(np.append(found, False)[places])
