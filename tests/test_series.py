"""`task=series`: its windows, its clocks, what it keeps from the test, and its commands."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sweeping import in_empty_folder, run, table, train  # noqa: F401

from mlpkit import MLP, Part, Predictor, load
from mlpkit.cli import main
from mlpkit.data.series import series
from mlpkit.data.timeseries.clock import Clock
from mlpkit.errors import InputError

QUICK = "ensemble=false train.epochs=3"


def frame(rows=200, freq="D", start="2020-01-01", **more):
    steps = np.arange(rows)
    sales = 50 + 0.1 * steps + 10 * np.sin(steps / 2) + np.random.default_rng(0).normal(0, 0.3, rows)
    return pd.DataFrame(
        {"when": pd.date_range(start, periods=rows, freq=freq), "sales": sales.round(3), **more}
    )


def saved(data, name="t.csv"):
    data.to_csv(name, index=False)
    return name


def untrained(task):
    return Predictor([Part(task.encoding, MLP([task.inputs, task.outputs], output="linear"))], task.decoding)


def future(data, steps=3, **options):
    task = series(data, **options)
    return task.encoding.continued(task.encoding.history(data), untrained(task).predict, steps)[0].tolist()


def printed(capsys, *words):
    capsys.readouterr()
    assert main(words) == 0
    return capsys.readouterr().out


def test_a_window_is_the_values_just_before_its_targets_and_no_targets_straddle():
    task = series(pd.DataFrame({"v": np.arange(100.0) ** 2}), window=4, horizon=3)
    own = task.encoding
    windows = task.x[:, :4] * own.spread + task.x[:, 4:5] * own.scale + own.centre
    assert windows[0].tolist() == pytest.approx([0, 1, 4, 9], abs=0.01)
    assert task.values[0].tolist() == [16, 25, 36]
    assert task.baseline.values[0].tolist() == [9, 9, 9]
    parts = [np.sqrt(task.values[rows]) for rows in (task.train, task.validation, task.test)]
    assert [(part.min(), part.max()) for part in parts] == [(4, 64), (65, 79), (80, 99)]


def test_the_last_fifth_changes_nothing_that_is_learned():
    generator = np.random.default_rng(1)
    data = frame(price=generator.normal(size=200), shop=generator.choice(["a", "b"], 200))
    data = data.drop(index=[20, 21, 162, 163, 164])  # The second gap is just after the last fifth begins.
    changed = data.copy()
    changed.loc[changed.index[156:], ["sales", "price", "shop"]] = [1e4, 77.0, "c"]
    one, other = (series(saved(own), "sales", horizon=2) for own in (data, changed))
    seen = len(one.train) + len(one.validation)
    assert (one.encoding, one.decoding) == (other.encoding, other.decoding)
    assert torch.equal(one.x[:seen], other.x[:seen])
    assert torch.equal(one.y[:seen], other.y[:seen])
    assert (other.values[seen:] == 1e4).all()


def test_validation_rows_judge_a_first_guess_that_never_saw_them():
    data = frame()
    changed = data.assign(sales=data.sales.mask(data.index == 159, 500))  # The last validation value.
    one, other = series(data), series(changed)
    assert other.offset[one.validation] == pytest.approx(one.offset[one.validation], rel=0.02)
    assert other.offset[one.test[-1]] != pytest.approx(one.offset[one.test[-1]], rel=0.02)


def test_no_input_knows_what_follows_a_gap():
    data = frame().drop(index=range(100, 105))
    changed = data.assign(sales=data.sales.mask(data.index >= 105, 0))
    own = series(data).encoding
    readings = [own.reading(own.history(one), 1) for one in (data, changed)]
    before, after = (own.encode(reading.raw) for reading in readings)
    early = readings[0].raw.ends < 100
    assert torch.equal(before[early], after[early])
    assert set(readings[0].actual.ravel()) <= set(data.sales)


def test_order_repeats_and_blank_values_give_the_same_task():
    data = frame()
    clean = series(saved(data.drop(index=50)))
    data.loc[50, "sales"] = np.nan
    untidy = series(saved(pd.concat([data, data[10:60]]).sample(frac=1, random_state=0)))
    assert untidy.content_hash == clean.content_hash
    assert (
        "Sorted the rows by time. Took the mean where 49 row(s) repeat a step. Filled 1 "
        in untidy.origin.account
    )


def test_several_series_in_one_file_are_refused_unless_told_how_to_join_them():
    data = frame()
    both = pd.concat([data, data.assign(sales=3 * data.sales)])
    with pytest.raises(InputError, match=r"lines 2 and 202.*task.repeats"):
        series(saved(both))
    for how, factor in (("mean", 2), ("sum", 4)):
        assert series(both, repeats=how).values == pytest.approx(factor * series(data).values)


@pytest.mark.parametrize(
    ("freq", "step"),
    [
        ("D", "1 day"),
        ("B", "1 weekday"),
        ("h", "1 hour"),
        ("15min", "15 minutes"),
        ("W", "1 week"),
        ("28D", "4 weeks"),
        ("MS", "1 month"),
        ("ME", "1 month"),
        ("QE", "3 months"),
        ("YS", "12 months"),
    ],
)
def test_the_future_has_the_steps_of_the_past(freq, step):
    whole = frame(103, freq, "1950-01-01")
    data = whole[:100].drop(index=[7, 30, 31])
    assert str(series(data).encoding.clock) == step
    assert list(map(pd.Timestamp, future(saved(data)))) == list(whole.when[100:])


@pytest.mark.parametrize("freq", ["h", "D", "B", "MS"])
@pytest.mark.parametrize("form", [saved, lambda data: data])
def test_times_with_offsets_go_on_by_their_own_clock(freq, form):
    whole = frame(103, freq, pd.Timestamp("2020-10-23", tz="Europe/Berlin"))  # Clocks go back on the 25th.
    data = form(whole[:100])
    assert len(series(data).x) == len(series(frame(100)).x)
    assert list(map(pd.Timestamp, future(data))) == list(whole.when[100:].dt.tz_localize(None))


@pytest.mark.parametrize(("freq", "seconds", "step"), [("D", 60_000, "1 day"), ("10min", 20, "10 minutes")])
def test_late_readings_keep_their_steps(freq, seconds, step):
    data = frame(freq=freq)
    late = data.assign(
        when=data.when + pd.to_timedelta(np.random.default_rng(0).integers(seconds, size=200), "s")
    )
    task = series(late)
    assert str(task.encoding.clock) == step
    assert task.values.tolist() == series(data).values.tolist()


def test_rows_between_steps_go_to_the_nearest_and_lose_no_time():
    times = np.r_[np.arange(20), 20.5, np.arange(21, 30, 0.25), np.arange(30, 40)]
    assert np.abs(Clock("number").steps(times) - times).max() <= 0.5


def test_dates_as_numbers_and_as_quarters():
    data = frame(60)
    assert future(saved(data.assign(when=data.when.dt.strftime("%Y%m%d"))), time="when")[0] == "2020-03-01"
    for form in ("%YQ%q", "%Y-Q%q", "Q%q %Y"):
        quarters = data.assign(when=pd.period_range("2000Q1", periods=60, freq="Q").strftime(form))
        assert future(saved(quarters[::-1])) == ["2015-01-01", "2015-04-01", "2015-07-01"]


@pytest.mark.parametrize("day", [28, 30])
def test_february_does_not_move_the_day_of_the_month(day):
    data = frame(50).assign(when=[pd.Timestamp(2019, 1, day) + pd.DateOffset(months=n) for n in range(50)])
    assert future(data, 2) == [f"2023-03-{day}", f"2023-04-{day}"]


def test_a_weekend_is_never_taken_for_a_monday():
    weekdays = frame(100, "B")
    data = pd.concat([weekdays, frame(1, start="2020-05-23")])
    assert future(data, 1) == ["2020-05-24"]
    with pytest.raises(InputError, match="line 101 falls on a weekend"):
        untrained(series(weekdays)).predict(data)


def test_the_time_of_day_may_have_its_own_column():
    data = frame(freq="15min")
    apart = saved(data.assign(when=data.when.dt.date, at=data.when.dt.strftime("%H:%M"))[::-1])
    task = series(apart)
    assert torch.allclose(task.x, series(data).x)
    untrained(task).save("model.safetensors")
    assert load("model.safetensors").predict(apart) == untrained(task).predict(apart)
    assert future(apart) == future(data)


def test_a_pandas_series_or_a_flat_array_is_a_series():
    data = frame()
    task, column = series(data), data.set_index("when").sales
    assert series(column).content_hash == series(column.to_period()).content_hash == task.content_hash
    assert untrained(task).predict(column.rename_axis(None)) == untrained(task).predict(data)
    values = column.to_numpy()
    assert untrained(series(values)).predict(values.tolist()) == pytest.approx([69], abs=10)


def test_time_may_be_a_number_or_absent():
    sales = frame(60).sales
    assert future(pd.DataFrame({"Year": range(2019, 1959, -1), "sales": sales})) == [2020, 2021, 2022]
    assert future(pd.DataFrame({"at": np.arange(60) / 4, "sales": sales}), time="at") == [15, 15.25, 15.5]
    assert future(pd.DataFrame({"sales": sales.mask(sales.index == 9)})) == [61, 62, 63]
    assert future(frame(60)[::-1], time=False, target="sales") == [61, 62, 63]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (frame(price=np.cos(np.arange(200))), {}, "Set task.target"),
        (frame(shop=["a", "b"] * 100), {"target": "shop"}, "number"),
        (frame(), {"target": "when", "time": "when"}, "both the time and the target"),
        (frame(price=np.cos(np.arange(200))), {"target": ["sales", "price"]}, "one target"),
        (frame().assign(sales=3), {}, "one value only"),
        (frame(9), {}, "too few rows"),
        (frame(), {"window": 150}, "too few"),
        (frame(), {"horizon": 10**9}, "too few"),
        (frame(), {"horizon": 35}, "too few"),
        (frame(), {"test": 0.9}, "sum below 1"),
        (pd.concat([frame(), frame(1, start="2202-01-01")]), {}, r"to 2202-01-01 \(line 202\)"),
        (frame().assign(when="2020-01-01"), {}, "only 1 different"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(InputError, match=message):
        series(saved(data), **options)


def test_a_straight_line_goes_on():
    task = series(data := frame().assign(sales=1e6 + 2.0 * np.arange(200)))
    assert untrained(task).predict(data) == pytest.approx([1e6 + 400], abs=1e-3)


def test_a_long_series_is_sampled_at_all_hours(monkeypatch):
    monkeypatch.setattr("mlpkit.data.timeseries.windows.FITTED_ROWS", 200)
    noise = np.random.default_rng(0).normal(size=3000)
    task = series(frame(3000, "h").assign(sales=5 * np.sin(np.arange(3000) * np.pi / 12) + noise))
    assert np.std((task.values - task.offset)[task.test]) < 1.2


def test_other_columns_and_hidden_units_are_put_to_use():
    driver = np.random.default_rng(0).normal(size=600)
    saved(frame(600, driver=driver).assign(sales=np.roll(driver, 3) + np.abs(np.roll(driver, 1))))
    (row,) = run("task=series task.path=t.csv task.target=sales task.window=4")
    task = series("t.csv", "sales", window=4)
    assert 0.5 < np.std((task.values - task.offset)[task.test]) < 0.7  # Ridge finds the straight part alone.
    assert float(row["test_rmse"]) < 0.25
    with pytest.raises(InputError, match="horizon=2"):
        task.encoding.continued(task.encoding.history("t.csv"), load("out").predict, 2)


def test_commands(capsys):
    whole = frame(240)
    saved(whole[:200])
    assert train(f"task=series task.path=t.csv task.horizon=2 {QUICK} out=out tensorboard=none") == 0
    assert "baseline: the last value" in capsys.readouterr().out
    page = Path("out/report.html").read_text()
    assert 'alt="Forecast"' in page
    assert "The last value" in page
    task = series("t.csv", horizon=2)
    first_guess = np.sqrt(np.mean((task.values - task.offset)[task.test] ** 2))
    assert f'the first guess</td><td class="number">{first_guess:.4g}<' in page

    rows = list(csv.DictReader(io.StringIO(printed(capsys, "predict", "out", "t.csv"))))
    assert [row["when"] for row in rows] == ["2020-07-19", "2020-07-20"]
    assert [float(row["prediction"]) for row in rows] == pytest.approx(whole.sales[200:202].tolist(), abs=1.5)
    assert printed(capsys, "predict", "out", "t.csv", "--steps", "5").endswith(",2020-07-23\n")
    model = load("out")
    own = model.parts[0].encoding
    further = own.continued(own.history("t.csv"), model.predict, 39)[1]
    assert further == pytest.approx(whole.sales[200:239].to_numpy(), abs=2)

    # The model file, given only the past, says what the run said of its first test row.
    held = table("out/predictions.csv")[0]
    assert (held["time"], held["row"], float(held["actual"])) == ("2020-06-09", "162", whole.sales[160])
    assert model.predict(whole[:160])[0, 0] == pytest.approx(float(held["prediction"]), abs=1e-4)
    (row,) = table("out/results.csv")
    judged = printed(capsys, "evaluate", "out", saved(whole[136:200], "last.csv"))
    assert "On 39 windows" in judged
    assert f"{float(row['test_rmse_sales+1']):.4g}" in judged

    for words, message in (
        (["predict", "out", saved(whole[:9], "short.csv")], "looks back 24 steps"),
        (["predict", "out", saved(frame(freq="W"), "weekly.csv")], "steps of 1 day"),
        (["train", "task=series", "task.path=t.csv", "task.folds=3"], "later rows"),
    ):
        assert main(words) == 2
        assert message in capsys.readouterr().err


def test_a_model_trains_on_from_its_file_and_windows_are_ranked_together():
    line = f"task=series task.path={saved(frame())} ensemble=false"
    rows = run(f"-m {line} train.epochs=3 task.window=6,24")
    assert [row["rank"] for row in table("out/summary.csv")] == ["1", "2"]
    best = min(rows, key=lambda row: float(row["val_rmse"]))
    (again,) = run(f"{line} model.init=out train.epochs=0", out="again")
    assert float(again["test_rmse"]) == pytest.approx(float(best["test_rmse"]), rel=1e-4)


def test_a_file_whose_first_guess_does_not_fit_is_refused():
    task = series(frame())
    untrained(replace(task, encoding=replace(task.encoding, ridge=((1.0,),)))).save("bad.safetensors")
    with pytest.raises(InputError, match="damaged"):
        load("bad.safetensors")
