"""What columns are taken for, and how they are encoded."""

import json
import os
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlpkit.data.tables import delimited
from mlpkit.data.tables.encoding import TableEncoding
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.tables.reading import read_table
from mlpkit.errors import InputError

PUBLIC = Path(os.environ.get("MLPKIT_DATA", "")) / "tables"


@pytest.fixture
def houses():
    generator = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "HouseId": generator.permutation(60) + 500,
            "Floor Area": np.where(np.arange(60) % 10 == 3, np.nan, generator.uniform(30, 200, 60).round(1)),
            "town": ["Oslo", "Rome", "Bern"] * 20,
            "garden": ["yes", "no"] * 30,
            "sold": pd.date_range("2022-01-02", periods=60, freq="13D"),
            "remarks": [f"a fine house, number {i}" for i in range(60)],
            "country": "EU",
            "price": generator.uniform(1e5, 9e5, 60).round(),
        }
    )


def learned(data, target="price", **options):
    table = read_table(data, target, **options)
    encoding = TableEncoding.learn(table, np.arange(len(table)))
    return encoding, encoding.transform(table.inputs)


def encoded(encoding, data, **options):
    return np.concatenate(
        [encoding.transform(b.fields) for b in encoding.batches(data, FileOptions(**options))]
    )


def kinds(table):
    return {field.name: field.column.kind for field in table.inputs}


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="MLPKIT_DATA has no tables")
@pytest.mark.parametrize(
    ("file", "target", "rows", "classes", "left_out"),
    [
        ("iris.arff", "class", 150, 3, []),
        ("credit-g.arff", "class", 1000, 2, []),
        ("cpu.arff", "class", 209, 0, []),
        ("winequality-red.csv", "quality", 1599, 0, []),
        ("titanic.csv", "Survived", 891, 2, [0, 3, 8, 10]),
        ("auto-mpg.data", 1, 398, 0, [8]),
        ("breast-cancer-wisconsin.data", -1, 699, 2, [0]),
        ("ENB2012_data.xlsx", ["Y1", "Y2"], 768, 0, []),
    ],
)
def test_public_tables(file, target, rows, classes, left_out):
    table = read_table(PUBLIC / file, target)
    assert (len(table), len(table.targets.classes or ()), list(table.left_out)) == (rows, classes, left_out)


def test_kinds_and_account(houses):
    houses.loc[:1, "price"] = np.nan
    table = read_table(houses, "PRICE ")
    assert kinds(table) == {"Floor Area": "number", "town": "category", "garden": "boolean", "sold": "date"}
    assert dict(table.left_out.values()) == {
        "HouseId": "an identifier",
        "remarks": "free text",
        "country": "always the same",
    }
    assert table.rows[0] == 3
    for phrase in (
        "58 rows",
        "2 rows without a target",
        "6 missing",
        "date, 2022-01-28 to",
        "target, number",
    ):
        assert phrase in table.account()


def test_choosing_columns(houses):
    assert list(kinds(read_table(houses, -1, columns=["floor_area", 3]))) == ["Floor Area", "town"]
    table = read_table(houses, "last", drop=["sold", "town", "garden"], types={"houseid": "number"})
    assert kinds(table) == {"HouseId": "number", "Floor Area": "number"}
    with pytest.raises(InputError, match=r"no column 'prise'. Did you mean 'price'"):
        read_table(houses, "prise")
    with pytest.raises(InputError, match="type of 'town' must be one of"):
        read_table(houses, "price", types={"town": "word"})


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("doors", ["2", "3", "4", "5+"], "category"),
        ("place", ["01234", "90210"], "category"),
        ("postcode", [1234, 9021], "category"),
        ("store_id", [1, 2, 3], "category"),
        ("term", ["36 months", "60 months"], "number"),
        ("date", [20240131, 20240201], "date"),
        ("year", range(1960, 2020), "number"),
        ("income", range(150_001, 150_421, 7), "number"),
        ("row", range(60), None),
        ("customerid", range(559, 499, -1), None),
        ("paid", range(500, 1100, 10), "number"),
        ("Agent phone", [None, *range(7_000_000_001, 7_000_059_000, 1000)], None),
        ("ticket", [f"{'PC ' * (n % 4 == 0)}{17_000 + n}" for n in range(60)], None),
        ("Order No", [n if n % 6 else "pending" for n in range(700, 760)], "category"),
        ("zip", [*range(10_000, 10_018), "abroad", "abroad"], "category"),
    ],
)
def test_a_first_column(houses, name, values, kind):
    houses.insert(0, name, np.resize(list(values), 60))
    assert kinds(read_table(houses, "price")).get(name) == kind


@pytest.mark.parametrize("form", ["{}m2", "{} sq ft", "{}k", "{}km/h", "{} day{}"])
def test_numbers_with_a_unit_are_no_identifiers(houses, form):
    houses["town"] = [form.format(n, "s" * (n > 5)) for n in range(60)]
    assert read_table(houses, "price", columns="town").inputs[0].values.tolist() == list(range(60))


def test_times_on_a_twelve_hour_clock(houses):
    houses["town"] = ["12:30 AM", "9:15am", "12:00 PM", "1:45 p.m."] * 15
    assert read_table(houses, "price", columns="town").inputs[0].values[:4].tolist() == [0.5, 9.25, 12, 13.75]


@pytest.mark.parametrize(
    ("name", "form", "stray"),
    [("town", "{}", "tbc"), ("price", "{}000", "POA"), ("town", "19{}-03-01", "tbc")],
)
def test_a_word_that_recurs_among_numbers_or_dates_is_named(houses, name, form, stray):
    houses[name] = [form.format(10 + n % 25) if n % 6 else stray for n in range(60)]
    with pytest.raises(InputError, match=f"column '{name}': '{stray}' is not a"):
        read_table(houses, "price")
    table = read_table(houses, "price", options=FileOptions(missing=stray))
    assert table.targets.classes is None
    assert not any(field.column.labelled for field in table.inputs if field.name == name)


def test_mixed_units_are_named(houses):
    houses["town"] = [f"{50 + n} {'kg' if n % 3 else 'lbs'}" for n in range(60)]
    with pytest.raises(InputError, match="'50 lbs' is not a number in kg"):
        read_table(houses, "price")


@pytest.mark.parametrize("targets", [[0.5, 3.25, 1.0, 9.75], ["no", "no", "no", "yes"]])
def test_past_the_room_for_levels_the_widest_column_takes_one_input(monkeypatch, targets):
    monkeypatch.setattr("mlpkit.data.tables.encoding.LEVEL_VALUES", 6 * 1200)
    frame = pd.DataFrame({"wide": list("abcd") * 300, "narrow": list("uvw") * 400, "price": targets * 300})
    encoding, x = learned(frame)
    assert encoding.names == ("wide", "narrow=u", "narrow=v", "narrow=w")
    y = frame["price"].replace({"no": 0, "yes": 1}).to_numpy(float)
    np.testing.assert_allclose(x[:, 0] * np.sign(x[3, 0]), (y - y.mean()) / y.std(), atol=1e-5)
    assert TableEncoding(**json.loads(json.dumps(asdict(encoding)))) == encoding
    assert encoded(encoding, {"wide": "new", "narrow": "v"}).tolist() == [[0, 0, 1, 0]]

    frame.loc[1000:, "price"] = targets[0]
    table = read_table(frame, "price")
    scores = TableEncoding.learn(table, np.arange(1000)).codes[0].scores
    np.testing.assert_allclose(np.abs(scores), np.abs(x[:4, 0]), atol=1e-5)


def test_the_training_file_cannot_be_the_test_file(houses, tmp_path):
    houses.to_csv(tmp_path / "houses.csv", index=False)
    with pytest.raises(InputError, match="given twice"):
        read_table(tmp_path / "houses.csv", "price", further=[f"{tmp_path}/../{tmp_path.name}/houses.csv"])


def test_a_test_file_shares_the_separator(houses, tmp_path):
    houses[:40].to_csv(tmp_path / "a.csv", index=False, sep="~")
    houses[40:].to_csv(tmp_path / "b.csv", index=False, sep="~")
    both = read_table(
        tmp_path / "a.csv", "price", further=[tmp_path / "b.csv"], options=FileOptions(separator="~")
    )
    assert both.targets.values[:, 0].tolist() == houses["price"].tolist()


@pytest.mark.parametrize(
    ("name", "values", "regression", "classes"),
    [
        ("y", [2, 4], None, (2, 4)),
        ("y", [2, 4], True, None),
        ("y", [1, 2, 3], None, (1, 2, 3)),
        ("y", [3, 4, 5, 6], None, None),
        ("y", [3, 4, 5, 6], False, (3, 4, 5, 6)),
        ("rating", [1, 2, 3], None, None),
        ("y", ["1.0", "02"], None, ("1.0", "02")),
        ("y", [True, False], None, (False, True)),
        ("y", ["+", "-"], None, ("+", "-")),
        ("y", ["Soft", "none", "Soft", " soft", "=1+1"], None, ("=1+1", "none", "Soft")),
    ],
)
def test_targets(houses, name, values, regression, classes):
    houses[name] = np.resize(values, 60)
    assert repr(read_table(houses, name, regression=regression).targets.classes) == repr(classes)


def test_bad_targets(houses):
    for target, options, message in [
        ("remarks", {}, "60 classes in 60 rows"),
        ("sold", {}, "holds dates"),
        ("town", {"regression": True}, "holds labels"),
        (["town", "garden"], {"regression": False}, "one target"),
        (None, {}, "Set task.target"),
    ]:
        with pytest.raises(InputError, match=message):
            read_table(houses, target, **options)
    with pytest.raises(InputError, match="Too many classes"):
        read_table({"x": np.arange(4004), "y": [f"c{i % 1001}" for i in range(4004)]}, "y")


def test_inputs_by_hand():
    data = {"x": [1, 2, 3, 4, 5, None] * 2, "c": list("aabbcc") * 2, "b": ["y", "n"] * 6, "price": range(12)}
    encoding, x = learned(data)
    assert encoding.names == ("x", "x (missing)", "c=a", "c=b", "c=c", "b=true")
    assert (encoding.numeric, encoding.sources) == ([0], {"x": range(2), "c": range(2, 5), "b": range(5, 6)})
    np.testing.assert_allclose(x[[0, 5]], [[-(2**0.5), 0, 1, 0, 0, 1], [0, 1, 0, 0, 1, -1]], rtol=1e-6)
    new = encoded(encoding, {"b": ["TRUE", None], "c": ["new", " B"], "x": [3 + 3 * np.e * 2**0.5, 3]})
    np.testing.assert_allclose(new, [[6, 0, 0, 0, 0, 1], [0, 0, 0, 1, 0, 0]], rtol=1e-6)


def test_dates_give_a_trend_and_cycles(houses):
    encoding, x = learned(houses, columns="sold")
    assert [name[6:10] for name in encoding.names] == ["", "year", "year", "week", "week"]
    assert (np.diff(x[:, 0]) > 0).all()
    np.testing.assert_allclose(x[0, 3:], x[7, 3:], atol=1e-5)


def test_only_the_given_rows_are_learned_from(houses):
    before = TableEncoding.learn(read_table(houses, "price"), np.arange(40))
    houses.loc[40:, ["Floor Area", "town", "garden"]] = [1e6, "Paris", None]
    assert TableEncoding.learn(read_table(houses, "price"), np.arange(40)) == before


def test_many_categories_stay_narrow():
    shops = np.concatenate([np.arange(100_000), np.arange(100_000) % 100])
    encoding, _ = learned({"shop": shops, "price": np.arange(200_000.0)}, types={"shop": "category"})
    assert encoding.inputs == 64


def test_large_numbers_keep_their_differences(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 200)
    pd.DataFrame({"price": np.arange(100.0), "t": 1.7e12 + np.arange(100)}).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert (np.diff(learned(tmp_path / "t.csv")[1][:, 0]) > 0).all()


def test_state_is_json(houses):
    encoding, _ = learned(houses)
    assert TableEncoding(**json.loads(json.dumps(asdict(encoding)))) == encoding


@pytest.mark.parametrize("row", [0, 3, 59])
@pytest.mark.parametrize(
    "spelling",
    [{}, {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}, {"sep": "\t", "date_format": "%d %B %Y"}],
)
def test_one_row_reads_as_in_training(houses, tmp_path, row, spelling):
    houses.to_csv(tmp_path / "all.csv", index=False)
    encoding, x = learned(tmp_path / "all.csv")
    one = houses.iloc[[row]]
    for new, header in [
        (one.iloc[:, -2::-1].rename(columns=str.upper), True),
        (one, False),
        (one.drop(columns="price"), False),
    ]:
        new.to_csv(tmp_path / "one.csv", index=False, header=header, **spelling)
        np.testing.assert_array_equal(encoded(encoding, tmp_path / "one.csv"), x[[row]])


def test_a_doubtful_new_file_follows_the_training_file_or_asks(houses, tmp_path):
    houses.to_csv(tmp_path / "all.csv", index=False, date_format="%m/%d/%Y")
    houses[:1].to_csv(tmp_path / "one.csv", index=False, date_format="%m/%d/%Y")
    encoding, x = learned(tmp_path / "all.csv")
    np.testing.assert_array_equal(encoded(encoding, tmp_path / "one.csv"), x[:1])
    encoding, x = learned(houses)
    with pytest.raises(InputError, match="'01/02/2022' is ambiguous"):
        encoded(encoding, tmp_path / "one.csv")
    np.testing.assert_array_equal(encoded(encoding, tmp_path / "one.csv", date_order="mdy"), x[:1])


def test_new_files_stream_and_carry_columns(houses, tmp_path, monkeypatch):
    encoding, x = learned(houses)
    houses.to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setattr(delimited, "BLOCK", 500)
    batches = list(encoding.batches(tmp_path / "t.csv", keep="houseid"))
    assert len(batches) > 5
    assert np.concatenate([batch.rows for batch in batches]).tolist() == list(range(2, 62))
    assert [int(cell) for batch in batches for cell in batch.kept["HouseId"]] == houses["HouseId"].tolist()
    np.testing.assert_array_equal(encoded(encoding, tmp_path / "t.csv"), x)


def test_a_missing_column_is_named(houses):
    encoding, _ = learned(houses)
    with pytest.raises(InputError, match=r"lacks the column 'town'.*Did you mean 'towns'"):
        encoded(encoding, houses.rename(columns={"town": "towns"}))
    with pytest.raises(InputError, match="has 3 columns"):
        encoded(encoding, np.ones((2, 3)))
