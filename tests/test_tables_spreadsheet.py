import csv
import io

import numpy as np
import pytest

from mlpkit.spreadsheet import write_rows


def written(*cells):
    file = io.StringIO(newline="")
    write_rows(file, [cells])
    return file.getvalue()


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\r=1", "-x"])
def test_a_formula_stays_text(text):
    assert list(csv.reader(io.StringIO(written(text), newline=""))) == [["'" + text]]


def test_numbers_and_plain_text_are_unchanged():
    assert (
        written(-1, "-1", "+2.5e-3", "-", np.float32(0.1), "<b>", "a,b") == '-1,-1,+2.5e-3,-,0.1,<b>,"a,b"\n'
    )


def test_missing_values_are_empty_cells():
    assert written(None, float("nan"), np.float32("nan"), 0) == ",,,0\n"


def test_a_carriage_return_cannot_start_a_new_row():
    assert written("a\r=1") == '"a\r=1"\n'
