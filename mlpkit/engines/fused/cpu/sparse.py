"""Skipping the zeros of inputs that are mostly 0, in the first layer's products.

What is left is summed in the same order, so the bits are those of the whole sum.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mlpkit.engines.fused.cpu.products import spread_row
from mlpkit.engines.fused.cpu.records import COLUMNS, STARTS
from mlpkit.engines.fused.cpu.staging import Count, Record, loop, subroutine, when
from mlpkit.engines.fused.cpu.values import INT32, INT64, Address, Matrix, Value, value

MOST_FILLED = 0.125  # The share of inputs that are not 0, above which skipping the rest gains little.
FEWEST_INPUTS = 32
AT_ONCE = 2**22


def index(x: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Where each row's numbers begin, and their columns, if x: (rows, inputs) is sparse."""
    sample = x[:: -(-len(x) // 64)]
    if x.shape[1] < FEWEST_INPUTS or np.count_nonzero(sample) > MOST_FILLED * sample.size:
        return None
    counts, columns = [np.zeros(1, np.int64)], []
    for part in np.array_split(x, -(-x.size // AT_ONCE)):
        row, column = np.divmod(np.flatnonzero(part != 0), x.shape[1])
        counts.append(np.bincount(row, minlength=len(part)))
        columns.append(column.astype(np.int32))
    return np.concatenate(counts).cumsum(), np.concatenate(columns)


def _inputs_of(job: Record, example: Value) -> Iterator[Count]:
    starts, columns = job.examples[STARTS].view(INT64) + example.to(INT64), job.examples[COLUMNS].view(INT32)
    for at in loop(starts[1], first=starts[0]):
        yield columns[at].to(INT64)


@subroutine
def product(job: Record, c: Matrix, x: Matrix, b: Matrix, order: Address, rows: Count, length: Value) -> None:
    """As `spread_product`, where x holds the examples in `order`."""
    for row in loop(rows):
        spread_row(c + row, x + row, b, length, partial(_inputs_of, job, order[row]))


@subroutine
def list_rows(job: Record, order: Address, rows: Value, first: Count, stop: Value) -> None:
    """Prepare `rows_with` for the inputs from `first` to `stop`. A list begins with its length."""
    lists = job.lists
    for column in loop(stop, first=first):
        lists[column].view(INT32)[0] = value(0, INT32)
    for row in loop(rows):
        for column in _inputs_of(job, order[row]):
            for _ in when((column >= first) & (column < stop)):
                own = lists[column].view(INT32)
                own[0] = count = own[0] + 1
                own[count.to(INT64)] = value(row).to(INT32)


def rows_with(job: Record, column: Count) -> Iterator[Count]:
    """A loop over the rows in which that input is not 0."""
    own = job.lists[column].view(INT32)
    for at in loop(own[0].to(INT64)):
        yield own[at + 1].to(INT64)
