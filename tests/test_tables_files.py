"""A file as people save it reads as the clean one does, or gives a message that names the cause."""

import datetime as dt
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from mlpkit.data.tables import delimited, workbook
from mlpkit.data.tables.cells import fold
from mlpkit.data.tables.frames import open_frame
from mlpkit.data.tables.layout import is_value
from mlpkit.data.tables.matching import read_batches
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.tables.reading import read_table
from mlpkit.errors import InputError

PRICES = [1000.5 + 731.25 * (i * 7 % 24) for i in range(24)]
CITIES = ["Zürich", "New York", "Oslo"] * 8
DAYS = [dt.date(2024, 1, 2) + dt.timedelta(9 * i) for i in range(24)]
LABELS = ["good", "bad"] * 12
NAMES = ["price", "city", "day", "label"]


def text(sep=",", price=str, day=str):
    rows = [NAMES, *zip(map(price, PRICES), CITIES, map(day, DAYS), LABELS, strict=True)]
    return "".join(sep.join(row) + "\n" for row in rows)


def european(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


@pytest.fixture
def read(tmp_path):
    def read(content, target="label", name="t.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, target, options=FileOptions(**options))

    return read


def assert_clean(table):
    price, city, day = table.inputs
    assert price.values.tolist() == PRICES
    assert [city.labels[code] for code in city.values] == CITIES
    assert day.values.tolist() == [(day - dt.date(1970, 1, 1)).days for day in DAYS]
    assert [table.targets.classes[number] for number in table.targets.values] == LABELS


CLEAN = text()
HEADER, BODY = CLEAN.split("\n", 1)
FORMS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": text("\t").encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bars": text("|"),
    "spaces": text("   ").replace("New York", '"New York"'),
    "spaces below a title": "What the shop sold in the year\n" + text(" ").replace("New York", '"New York"'),
    "numpy's header": "# a long remark on the file\n# " + text(" ").replace("New York", '"New York"'),
    "spaced quotes": text(", ").replace("Oslo", '"Oslo"'),
    "line break in a cell": CLEAN.replace("New York", '"New\nYork"'),
    "sep line": "sep=;\n" + text(";"),
    "decimal commas": text(";", lambda p: str(p).replace(".", ",")),
    "thousands points": text(";", european),
    "thousands commas": text(",", lambda p: f'"${p:,}"'),
    "thousands spaces": text(";", lambda p: european(p).replace(".", "\xa0") + " €"),
    "title": "Sales, 2024\n\n" + CLEAN,
    "padded title": "Sales,,,\nExported,2024-05-01,,\n" + CLEAN,
    "comments": "# a, b, c, d\n" + CLEAN + "# end\n",
    "units": f"{HEADER}\nEUR,,,\n{BODY}",
    "empty rows": CLEAN.replace("bad\n", "bad\n\n,,,\n  \n"),
    "joined files": CLEAN.replace("bad\n", f"bad\n{HEADER}\n", 1),
    "lined up with tabs": text("\t").replace("Oslo", "Oslo\t").replace("New York", '"New York"'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "totals": f"{CLEAN}{sum(PRICES)},Total,,\n\nSource: our shop\n",
    "bare sums": f"{CLEAN}{sum(PRICES)},,,\n",
    "label spellings": CLEAN.replace("good", " GOOD ", 2).replace("Oslo", "oslo", 1),
    "day first": text(day=lambda d: f"{d:%d/%m/%Y}"),
    "month first": text(day=lambda d: f"{d.month}/{d.day}/{d:%y} 12:00 AM"),
    "dots": text(day=lambda d: f"{d:%d.%m.%Y}"),
    "month names": text(day=lambda d: f"{d:%d %b %Y}"),
    "year, month's name, day": text(day=lambda d: f"{d:%Y-%b-%d}"),
    "offsets": text(day=lambda d: f"{d}T05:30+05:30"),
}


@pytest.mark.parametrize("block", [delimited.BLOCK, 200])
@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_read_alike(read, form, block, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", block)
    table = read(FORMS[form])
    assert_clean(table)
    assert "without a target" not in table.account()


def test_no_header(read):
    table = read(BODY, -1)
    assert_clean(table)
    assert table.rows[0] == 1


def test_a_header_over_words_or_of_numbers(read):
    words = "smoker,m,ill\nnon,f,well\n" * 6
    assert [len(read(header + words, -1)) for header in ("", "smoker,sex,state\n")] == [12, 12]
    numbers = "".join(f"{i}.5,{i * i}.5\n" for i in range(12))
    assert [len(read(header + numbers, -1)) for header in ("", "0,1\n", "2019,2020\n", "400,fat\n")] == [
        12
    ] * 4


def test_rows_keep_their_line_numbers(read):
    table = read("Title\n\n" + CLEAN.replace("New York", '"New\nYork"', 1).replace("bad\n", "bad\n\n", 1))
    assert table.rows[:4].tolist() == [4, 5, 8, 9]
    assert "Skipped line 1: above the table" in table.account()


@pytest.mark.parametrize("marker", ["", "NA", "?", "-", " n/a ", "#DIV/0!", "None"])
def test_missing_markers(read, marker):
    price = read(CLEAN.replace("1000.5", marker)).inputs[0].values
    assert np.isnan(price[0]) and price[1:].tolist() == PRICES[1:]


def test_own_missing_marker(read):
    assert np.isnan(read(CLEAN.replace("1000.5", "-999.0"), missing=-999).inputs[0].values[0])


@pytest.mark.parametrize(
    ("written", "value"), [("(12.5)", -12.5), ("12.5-", -12.5), ("\u221212.5", -12.5), ("1,23,456", 123456)]
)
def test_number_spellings(read, written, value):
    assert read(CLEAN.replace("1000.5", f'"{written}"')).inputs[0].values[0] == value


@pytest.mark.parametrize(("sep", "cell"), [(",", '"1,{}"'), (";", "1.{}"), (";", "1,{}")])
def test_an_ambiguous_number_asks(read, sep, cell):
    content = f"x{sep}label\n" + "".join(f"{cell.format(234 + i)}{sep}{LABELS[i]}\n" for i in range(12))
    with pytest.raises(InputError, match=r"line 2, column 'x': '1.234' is ambiguous.*decimal=comma"):
        read(content)
    values = [read(content, decimal=mark).inputs[0].values[0] for mark in ("point", "comma")]
    assert values == ([1.234, 1234] if "." in cell else [1234, 1.234])


def test_a_late_ambiguous_number_asks_too(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 300)
    content = "x;label\n" + "".join(f"{900 + i};{LABELS[i % 2]}\n" for i in range(99))
    with pytest.raises(InputError, match=r"line 101, column 'x': '1\.200' is ambiguous"):
        read(content + "1.200;bad\n")
    assert read(content + "1.25;bad\n").inputs[0].values[-1] == 1.25


def test_a_new_file_that_proves_nothing_is_spelled_as_the_training_file(read, tmp_path):
    table = read(text("\t", european))
    (tmp_path / "new.tsv").write_text("price\tcity\n2.500\tOslo\n")
    (batch,) = read_batches(tmp_path / "new.tsv", [table.inputs[0].column], table.schema, FileOptions())
    assert batch.fields[0].values.tolist() == [2500]


@pytest.mark.parametrize("form", ["%b-%y", "%m/%Y", "%Y %b", "%d-%b-%y", "%a %d %b %y 00:00", "%b-%d, %Y"])
def test_months_and_short_years(read, form):
    months = [dt.date(1969 + 9 * i, i + 1, 1) for i in range(12)]
    content = "day,label\n" + "".join(f'"{month:{form}}",{LABELS[i]}\n' for i, month in enumerate(months))
    assert read(content).inputs[0].values.tolist() == [(month - dt.date(1970, 1, 1)).days for month in months]


def test_a_code_that_starts_like_a_month_is_a_label(read):
    assert read(text(day=lambda d: f"Market-{d:%m}")).inputs[2].column.kind == "category"


@pytest.mark.parametrize("form", ["%y-%m-%d", "%b-%d"])
def test_days_are_not_taken_for_years(read, form):
    days = pd.date_range("2023-01-01", periods=60).strftime(form)
    with pytest.raises(InputError, match="may end in its day"):
        read("day,label\n" + "".join(f"{day},{LABELS[i % 2]}\n" for i, day in enumerate(days)))


@pytest.mark.parametrize(("header", "name"), [('"","x"', "x"), (",sales", "sales"), (",0", "0")])
def test_one_column_beside_an_unnamed_index_keeps_its_name(read, header, name):
    table = read(header + "\n" + "".join(f"{i},{price}\n" for i, price in enumerate(PRICES)), -1)
    assert table.targets.names == (name,)
    assert table.targets.values[:, 0].tolist() == PRICES


def test_an_ambiguous_date_asks(read):
    content = "day,label\n" + "".join(f"01/{i + 1:02}/1970,{LABELS[i]}\n" for i in range(12))
    with pytest.raises(InputError, match=r"line 3, column 'day': '01/02/1970' is ambiguous.*date_order=dmy"):
        read(content)
    assert [read(content, date_order=order).inputs[0].values[1] for order in ("dmy", "mdy")] == [31, 1]


def test_later_rows_settle_what_the_first_cannot(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 300)
    rows = [f"01/02/1970;1.234;;{LABELS[i]}\n" for i in range(24)] * 3 + ["13/01/1970;2,5;7;bad\n"]
    day, x, late = read("day;x;late;label\n" + "".join(rows)).inputs
    assert (day.values[0], x.values[0], x.values[-1], late.values[-1]) == (31, 1234, 2.5, 7)


@pytest.mark.parametrize(
    ("cell", "result"),
    [("NA", np.nan), (" 2.5 ", 2.5), ("(4)", -4), ("-1e99", "is infinite"), ("2;5", "is not a number")],
)
def test_one_late_cell_does_not_disturb_the_columns_beside_it(read, monkeypatch, cell, result):
    monkeypatch.setattr(delimited, "BLOCK", 300)
    rows = [f"{i}.5,{cell if i == 70 else -i},{i * i},{LABELS[i % 2]}\n" for i in range(90)]
    content = "a,b,c,label\n" + "".join(rows)
    if isinstance(result, str):
        with pytest.raises(InputError, match=f"line 72, column 'b': '{cell}' {result}"):
            read(content)
    else:
        expected = [[i + 0.5, result if i == 70 else -i, i * i] for i in range(90)]
        np.testing.assert_array_equal(np.column_stack([f.values for f in read(content).inputs]), expected)


def test_a_file_whose_rows_get_shorter_outgrows_its_room(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 300)
    rows = [f"{i}.5{'0' * 60 * (i < 20)},{LABELS[i % 2]}\n" for i in range(400)]
    assert read("x,label\n" + "".join(rows)).inputs[0].values.tolist() == [i + 0.5 for i in range(400)]


@given(st.text("aZ \t\n\x1c\0.,-19", max_size=8))
def test_the_quick_ways_agree_with_the_general_ones(cell):
    assert fold(cell) == fold(cell + "\ufeff")
    assert is_value(cell) == is_value(cell + "\ufeff")


def test_a_late_accent_sets_the_encoding(read):
    content = "x,label\n" + "1,a\n2,b\n" * 40_000 + "3,café\n"
    assert read(content.encode("cp1252")).targets.classes == ("a", "b", "café")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\ufeff\n\n", "is empty"),
        (HEADER, "no rows of data"),
        (CLEAN[:200].rsplit("\n", 1)[0], "too few rows"),
        (CLEAN.replace("1000.5", "inf"), "line 2, column 'price': 'inf' is infinite"),
        (CLEAN.replace("1000.5", "about 7"), "line 2, column 'price': 'about 7' is not a number"),
        (CLEAN.replace("2024-01-02", "2024-02-30"), "line 2, column 'day': '2024-02-30' is not a date"),
        (text(price=lambda p: f"{p} kg").replace("kg", "lb", 1), "line 2.*not a number in kg"),
        (CLEAN.replace("Oslo", "Oslo, Norway", 1), "line 4 has 5 cells"),
        (CLEAN + "12,Oslo", "line 26 has 2 cells"),
        (CLEAN + '12,"Oslo,2024-01-01,bad\n', "line 26: a quote is never closed"),
        (CLEAN.replace("bad", "Good"), "one class only"),
        (",".join(["x"] * 10_001), "Too many columns"),
        (b"x" * (2**22 + 5), "Too many characters in a line"),
        (b"\x1f\x8b\x08", "compressed"),
        (b"PK\x03\x04 cut short", "not a workbook"),
        (b"PAR1\x15 cut short", "damaged"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a table"),
        ('{"label": 1}', "not a table"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_bad_files(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def frame():
    return pd.DataFrame(dict(zip(NAMES, [PRICES, CITIES, pd.to_datetime(DAYS), LABELS], strict=True)))


def test_parquet_and_data_frames(tmp_path):
    frame().astype({"city": "category"}).to_parquet(tmp_path / "t.parquet")
    assert_clean(read_table(tmp_path / "t.parquet", "label"))
    assert_clean(read_table(frame(), "label"))


@pytest.mark.parametrize("row", [0, 3])
def test_a_date_beyond_pythons_range_is_read(tmp_path, row):
    days = np.arange(18_000, 18_210, 7, dtype=np.int32)
    days[row] = 3_000_000
    columns = {"day": pa.array(days).cast(pa.date32()), "x": np.arange(30) % 7 + 0.5, "y": np.arange(30) % 2}
    parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    assert [field.column.kind for field in read_table(tmp_path / "t.parquet", "y").inputs] == [
        "date",
        "number",
    ]


def test_a_chunk_of_a_data_frame_holds_no_text_but_its_own():
    """Searches look at a column's whole buffer, so a shared one would make reading quadratic."""
    chunks = list(open_frame(pd.DataFrame({"a": ["12,5"] * 600_000})).chunks())
    assert len(chunks) > 1
    assert all(chunk.columns[0].buffers()[2].size < 5 * len(chunk.rows) for chunk in chunks)


def test_arff(read):
    header = (
        "% about\n@RELATION\tshop\n@attribute price integer\n@attribute 'the city' {Zürich,'New York',Oslo}\n"
        '@attribute day date "yyyy-MM-dd"\n@attribute label{good,bad}\n@data\n'
    )
    content = header + BODY.replace("New York", "'New York'")
    table = read(content, name="t.arff")
    assert_clean(table)
    assert table.rows[0] == 8
    with pytest.raises(InputError, match="line 32 is not valid ARFF"):
        read(content + "1,Paris,2024-01-01,bad\n", name="t.arff")


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    book.active.append(["Read the next sheet"])
    sheet = book.create_sheet("Sales 2024")
    for row in [[], ["Sales"], [], NAMES, *zip(PRICES, CITIES, DAYS, LABELS, strict=True)]:
        sheet.append([None, *row])
    return book


def test_workbook(book, tmp_path):
    book.save(path := tmp_path / "t.xlsx")
    for sheet in (None, 2, "sales 2024"):
        table = read_table(path, "label", options=FileOptions(sheet=sheet))
        assert_clean(table)
        assert table.rows[0] == 5
    with pytest.raises(InputError, match=r"no sheet 'Sales 2023'. Did you mean 'Sales 2024'"):
        read_table(path, "label", options=FileOptions(sheet="Sales 2023"))


def test_a_merged_cell_fills_its_rows(book, tmp_path):
    book["Sales 2024"].merge_cells("C5:C7")
    book.save(tmp_path / "t.xlsx")
    city = read_table(tmp_path / "t.xlsx", "label").inputs[1]
    assert [city.labels[code] for code in city.values[:5]] == ["Zürich"] * 4 + ["New York"]


def test_a_duration_in_a_workbook_is_in_hours(book, tmp_path):
    for row in range(24):
        book["Sales 2024"].cell(5 + row, 2, dt.timedelta(hours=1.5 * row))
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", "label").inputs[0].values.tolist() == [1.5 * n for n in range(24)]


def test_workbook_limits(book, tmp_path, monkeypatch):
    book.active["XFD1000000"] = 1
    book.save(path := tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="Too many cells in a sheet"):
        read_table(path, "label")
    monkeypatch.setattr(workbook, "MAX_UNPACKED", 10**6)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(10**6))
    with pytest.raises(InputError, match="once unpacked"):
        read_table(path, "label")


def test_reading_needs_no_torch_and_a_model_file_no_pandas():
    code = (
        "import sys, mlpkit.data.tables.encoding; assert 'pandas' not in sys.modules;"
        "import mlpkit.data.tables.reading; assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def sales(label, rows, work=sum):
    return [label, *(round(work([row[c] for row in rows]), 1) for c in (1, 2))]


SOLD = [[("Leeds", "York")[n // 10], 30 + n * n, 1000 * (90 - 3 * n)] for n in range(20)]


@pytest.mark.parametrize(
    "rows",
    [
        [
            *SOLD[:10],
            sales("Leeds Total", SOLD[:10]),
            *SOLD[10:],
            sales("York Total", SOLD[10:]),
            sales("Grand Total", SOLD),
        ],
        [sales("Subtotal", SOLD[:10]), *SOLD[:10], sales("Subtotal", SOLD[10:]), *SOLD[10:]],
        [sales("Total", SOLD), *SOLD],
        [*SOLD, sales("Total sales", SOLD)],
        [*SOLD, sales("All towns", SOLD)],
        [sales("GESAMT", SOLD), *SOLD],
        [*SOLD, sales("Total", SOLD), sales("Average", SOLD, np.mean)],
        [[number, *row] for number, row in enumerate(SOLD, 1)],
    ],
    ids=["subtotals", "above", "top", "worded", "all", "capitals", "average", "row names"],
)
@pytest.mark.parametrize("block", [delimited.BLOCK, 190, 290])
def test_summaries_and_row_names_give_the_clean_table(tmp_path, rows, block, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", block)
    lines = ["town,area,price", *(",".join(map(str, row)) for row in rows)]
    (tmp_path / "sold.csv").write_text("\n".join(lines))
    table = read_table(tmp_path / "sold.csv", "price")
    assert [field.name for field in table.inputs] == ["town", "area"]
    assert table.inputs[1].values.tolist() == [row[1] for row in SOLD]
    assert table.targets.values[:, 0].tolist() == [row[2] for row in SOLD]


@pytest.mark.parametrize("label", ["Total", "average", "all"])
def test_a_label_that_reads_like_a_summary_is_data_even_where_it_adds_up_by_chance(tmp_path, label):
    generator = np.random.default_rng(0)
    firms, pumps = generator.choice([label, "Shell", "BP", "Esso"], 400), generator.integers(1, 5, 400)
    lines = [f"{firm},2024,{count}\n" for firm, count in zip(firms, pumps, strict=True)]
    (tmp_path / "fuel.csv").write_text("firm,year,pumps\n" + "".join(lines))
    assert len(read_table(tmp_path / "fuel.csv", "pumps")) == 400
