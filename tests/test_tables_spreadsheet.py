import csv
import io

import numpy as np
import pytest

from mlpkit.spreadsheet import write_columns, write_rows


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


def test_columns_read_back_as_their_rows():
    columns = [['a"b', "x,y", None, "=1"], [1, 2.5, -3, 1e-7], [0.5, float("nan"), True, "1\n2"]]
    write_columns(file := io.StringIO(newline=""), columns)
    rows = [['a"b', "1", "0.5"], ["x,y", "2.5", ""], ["", "-3", "True"], ["'=1", "1e-07", "1\n2"]]
    assert list(csv.reader(io.StringIO(file.getvalue(), newline=""))) == rows


def test_a_carriage_return_cannot_start_a_new_row():
    assert written("a\r=1") == '"a\r=1"\n'
