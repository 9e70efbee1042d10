import csv
import io
import zipfile

import numpy as np
import pytest
import torch

from mlpkit import MLP, InputError, Part, Predictor, load
from mlpkit.cli import main
from mlpkit.data.stations import READINGS, STATIONS, Observations, read_stations
from mlpkit.data.weather import (
    INPUTS,
    STALE,
    TARGETS,
    make_task,
    read_hours,
    split_in_time,
    weather,
    windows,
)

HOUR = np.timedelta64(1, "h")
HEADER = "# STN,YYYYMMDD,   HH,   DD,   FH,    T,   TD,    Q,   RH,    P,    N"
CLOUD = READINGS.index("cloud")


def record(start, hours):
    readings = np.random.default_rng(0).uniform(1, 8, (hours, len(STATIONS), len(READINGS)))
    return Observations(np.datetime64(start, "h") + np.arange(hours) * HOUR, readings.astype(np.float32))


def across_the_years():
    """Four days of 2017, all of 2018 and four days of 2019. Also the places of each year's first hour."""
    return record("2017-12-28T01", 8760 + 2 * 96), [0, 96, 96 + 8760, None]


def station_text(station, days=3):
    """The temperature counts the hours in degrees."""
    rows = [
        f"  {station},2021030{1 + hour // 24},{hour % 24 + 1:5},  270,   50,{10 * hour:5},   20,    7,   -1,10132,    9"
        for hour in range(24 * days)
    ]
    return "\r\n".join(["SOURCE: KNMI", "YYYYMMDD  = datum", "", HEADER, "", *rows, ""])


def write_stations(folder, change=lambda text: text, days=3):
    folder.mkdir()
    for station in STATIONS:
        (folder / f"{station}.txt").write_text(
            change(station_text(station, days)), encoding="utf-8", newline=""
        )
    return folder


def test_an_example_worked_by_hand(tmp_path):
    hours = read_hours(write_stations(tmp_path / "knmi"))
    assert [column[0] for column in hours.about.values()] == [
        "2021-03-01T13:00Z",
        "2021-03-02T07:00Z",
        "2021-03-02T19:00Z",
    ]
    wanted = {
        "De Bilt temperature now": 12,
        "De Bilt temperature 6 h ago": 6,
        "Deelen temperature 12 h ago": 0,
        "Deelen temperature trend": 3,
        "Schiphol pressure now": 1013.2,
        "Schiphol dew point now": 2,
        "Schiphol west wind now": 5,
        "Schiphol south wind now": 0,
        "Schiphol cloud now": 8,
        "Schiphol root of rain now": 0,
        "hour sine": np.sin(2 * np.pi * 13 / 24),
        "season cosine": np.cos(2 * np.pi * (59 * 24 + 13) / 8760),
    }
    inputs = dict(zip(INPUTS, hours.inputs[0], strict=True))
    assert {name: inputs[name] for name in wanted} == pytest.approx(wanted, abs=1e-4)
    assert hours.targets[0].tolist() == [np.mean(range(12 + 19, 12 + 31)), 5, 8, 0]
    assert hours.recent[0].tolist() == [np.mean(range(1, 13)), 5, 8, 0]
    assert np.isnan(hours.targets).any(1).tolist() == [False] * 30 + [True] * 30


@pytest.mark.parametrize("direction", ["0", "990"])
def test_calm_and_variable_wind_have_no_direction(tmp_path, direction):
    folder = write_stations(tmp_path / "knmi", lambda text: text.replace(",  270,", f",{direction},"))
    first = dict(zip(READINGS, read_stations(folder).readings[0, 0], strict=True))
    assert [first["wind"], first["west wind"], first["south wind"]] == [5, 0, 0]


@pytest.mark.parametrize("part", range(3))
def test_no_window_straddles_a_boundary(part):
    """Changing all of one period changes every example of its own, and nothing in any other."""
    observations, starts = across_the_years()
    for start in starts[1:3]:
        observations.readings[start : start + 3, 1] = np.nan  # A gap must not be filled from across either.
    before, rows = split_in_time(observations)
    observations.readings[starts[part] : starts[part + 1]] += 1
    after, _ = split_in_time(observations)
    for name in ("inputs", "targets", "recent"):
        changed = (getattr(before, name) != getattr(after, name)).any(1)
        assert np.flatnonzero(changed).tolist() == rows[part].tolist()
    assert [len(own) for own in rows] == [96 - 42, 8760 - 45, 96 - 45]


def test_inputs_owe_nothing_to_later_hours():
    observations = record("2020-01-01T01", 100)
    observations.readings[20:][np.random.default_rng(1).random((80, 7, 9)) < 0.3] = np.nan
    whole = windows(observations)
    for stop in range(13, 100):
        so_far = windows(observations[:stop])
        assert np.array_equal(so_far.inputs, whole.inputs[: stop - 12])
        assert np.array_equal(so_far.recent, whole.recent[: stop - 12])


def test_a_gap_takes_the_last_reading_until_that_is_stale_and_is_never_a_target():
    observations = record("2020-01-01T01", 200)
    observations.readings[50:120, 0, CLOUD] = np.nan
    hours = windows(observations)
    places = (hours.times - observations.times[0]) // HOUR
    assert places.tolist() == [*range(12, 50 + STALE), *range(120 + 12, 200)]
    cloud = hours.inputs[(places >= 50) & (places < 120), INPUTS.index("De Bilt cloud now")]
    assert set(cloud) == {observations.readings[49, 0, CLOUD]}
    unknown = places[np.isnan(hours.targets[:, TARGETS.index("cloud")])]
    assert unknown.tolist() == [*range(50 - 30, 50 + STALE), *range(200 - 30, 200)]


def test_scaling_is_learned_from_the_training_years_alone():
    observations, starts = across_the_years()
    before = make_task(*split_in_time(observations))
    observations.readings[starts[1] :] *= 10
    after = make_task(*split_in_time(observations))
    assert (after.encoding, after.decoding) == (before.encoding, before.decoding)
    assert not torch.equal(after.x[after.test], before.x[before.test])


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text[text.index("# STN") :],
        lambda text: text.replace("\r\n", "\n").lower(),
        lambda text: text.replace("\r\n", "\r"),
        lambda text: text.replace(",", ";").replace(" ", "") + ";;;;;;;;;;\r\n",
        lambda text: text.replace(",", "\t").replace("# ", ""),
        lambda text: "\n".join([HEADER, *reversed(text.splitlines()[5:]), text.splitlines()[5]]),
        lambda text: text.replace("# STN", "note,STN").replace("\r\n  ", "\r\n# checked\r\nfine,"),
    ],
    ids=["no notes", "lower case", "returns", "semicolons", "tabs", "unsorted and repeated", "remarks"],
)
def test_files_saved_another_way_read_the_same(tmp_path, change):
    clean, other = (read_stations(write_stations(tmp_path / n, c)) for n, c in (("a", str), ("b", change)))
    assert np.array_equal(clean.times, other.times)
    assert np.array_equal(clean.readings, other.readings)


def test_one_zipped_file_may_hold_every_station_and_others(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        lines = [line for station in (380, *STATIONS) for line in station_text(station).splitlines()[5:]]
        archive.writestr("all.txt", "\n".join([HEADER, *lines]))
    together, apart = read_stations(tmp_path / "all.zip"), read_stations(write_stations(tmp_path / "knmi"))
    assert np.array_equal(together.readings, apart.readings)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  275,", "  380,", r"no observations from Deelen \(275\)"),
        ("# STN", "# Station", "no header with STN"),
        ("   RH,", "   DR,", "lacks the column RH"),
        ("20210302", "20210230", "Cannot read .*2021-02-30"),
        ("20210302", "10210302", "over 100 years"),
        ("20210302", "20210301", "two different rows for 2021-03-01T01:00"),
        (",   24,", ",    0,", "an hour from 1 to 24"),
        (",10132,", ",high,", "Cannot read .*high"),
        (",10132,", ",#DIV/0!,", "Cannot read .*DIV"),
        (",10132,", ",1013.2,", "whole numbers"),
        (",10132,", ",1013,2,", "Cannot read"),
        (",10132,", ",,", "13 hours in a row"),
    ],
)
def test_bad_files_are_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_hours(write_stations(tmp_path / "knmi", lambda text: text.replace(old, new)))


def test_a_saved_model_forecasts_from_files_up_to_their_last_hour(tmp_path, capsys):
    task = make_task(*split_in_time(across_the_years()[0]))
    model = Predictor([Part(task.encoding, MLP([207, 3, 4], output="linear"))], task.decoding)
    model.save(file := tmp_path / "model.safetensors")
    folder = write_stations(tmp_path / "knmi")
    wanted = model.predict(read_hours(folder).inputs)
    assert np.array_equal(load(file).predict(folder), wanted)
    low, high = load(file).decoding.decode(torch.tensor([[-1e6] * 4, [1e6] * 4]))
    assert (low[0] < 0, *low[1:], high[2]) == (True, 0, 0, 0, 8)

    assert main(["predict", str(file), *map(str, folder.iterdir())]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert rows[-1]["issued"] == "2021-03-04T00:00Z"
    assert [float(row["prediction"]) for row in rows] == pytest.approx(wanted[:, 0], rel=1e-4)
    assert main(["evaluate", str(file), str(folder)]) == 0
    assert "persistence" in capsys.readouterr().out.lower()


def test_the_real_task_and_its_default_network(tmp_path, data_folder, monkeypatch):
    monkeypatch.setenv("MLPKIT_DATA", str(data_folder("weather").parent))
    task = weather()
    years = {"2011": ("2018", task.train), "2018": ("2019", task.validation), "2019": ("2021", task.test)}
    for start, (stop, rows) in years.items():
        times = task.times[rows]
        assert times.min() - 12 * HOUR == np.datetime64(start, "h") + HOUR
        assert times.max() + 30 * HOUR == np.datetime64(stop, "h")

    words = ["task=weather", "train.epochs=1", "report=false", "tensorboard=none", f"out='{tmp_path}'"]
    assert main(["train", *words]) == 0
    assert load(tmp_path).parts[0].network.sizes == (207, 42, 4)
    with (tmp_path / "results.csv").open(encoding="utf-8") as file:
        (row,) = csv.DictReader(file)
    persistence = np.sqrt(np.square(task.baseline.values - task.values)[task.validation].mean(0))
    assert ([float(row[f"val_rmse_{name}"]) for name in TARGETS] < persistence).all()
