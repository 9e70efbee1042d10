"""Tomorrow's weather from today's, and the data that it takes."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from matplotlib.dates import DateFormatter, DayLocator
from torch import Tensor

from mlpkit import MLP, Result, Task, fit
from mlpkit.data.weather import INPUTS, SEASON, TARGETS, UNITS, weather
from mlpkit.reproduce import Between, Lesson, below, exactly, falling, near
from mlpkit.reproduce.charts import band, doubling, panels
from mlpkit.reproduce.measures import outputs

RECIPE: Any = {"optimizer": "sgd", "lr": 0.01, "momentum": 0.9, "weight_decay": 0.001, "schedule": "cosine"}
HEADER = [f"{name.capitalize()} ({unit})" for name, unit in zip(TARGETS, UNITS, strict=True)]
YEAR = 8760


def run(lesson: Lesson, hidden: Annotated[int, Between(1, 512)] = 42) -> None:
    task = weather()
    seeds, epochs = lesson.sized((5, 15), (2, 1))
    networks = [MLP([task.inputs, hidden, task.outputs], "sigmoid", "linear", seed=s) for s in range(seeds)]
    lesson.say(
        "Every hour, the network reads 207 numbers about the last twelve hours at seven Dutch stations, and "
        "forecasts De Bilt's mean temperature, wind, cloud and rain over the hours 19 to 30 ahead. It learns "
        "from 2011 to 2017. Its recipe was chosen on 2018, and it is tested on 2019 and 2020. The rule to beat "
        "is persistence: tomorrow will be like the last twelve hours. The observations are KNMI's (CC BY 4.0)."
    )
    weights = sum(layer.numel() for layer in networks[0].weights)
    counts = [weights, sum(part.numel() for part in networks[0].parameters())]
    lesson.claim("Examples 5", "Weights, without and with biases", "8,862", counts, exactly([8862, 8908]))
    claim = "Examples from ten years, less those at a boundary or with a gap"
    lesson.claim("Examples 5", claim, "87,600", len(task.x), near(87_600, 876, ",.0f"), always=True)

    trained = fit(networks, task.x, task.y, rows=task.train, epochs=epochs, **RECIPE).networks
    x = task.x.index_fill(1, torch.tensor([INPUTS.index(name) for name in SEASON]), 0)
    seasonless = fit(networks, x, task.y, rows=task.train, epochs=epochs, **RECIPE).networks
    errors = {
        "Persistence": persistence(task, task.test)[None],
        "The network": rmse(trained, task, task.test),
        "The network without the season": rmse(seasonless, task, task.test, x),
    }
    plain, seasonal, without = errors.values()
    draw_forecast(lesson, task, trained[0])
    table = [[name, *map(spread, own.T)] for name, own in errors.items()]
    lesson.table(f"RMSE on the test years: mean and deviation of {seeds} seeds", ["", *HEADER], table)
    claim = "Mean test RMSE over that of persistence, for each output"
    lesson.claim(
        "Examples 2", claim, "it forecasts", seasonal.mean(0) / plain[0], below(1, ".3f"), always=True
    )
    changes = ", ".join(
        f"{n} {c:+.1%}" for n, c in zip(TARGETS, without.mean(0) / seasonal.mean(0) - 1, strict=True)
    )
    lesson.say(
        f"Without its two season inputs, the network's error changes so: {changes}. Temperature and sunlight "
        "still hint at the season, but only the date says whether a mild day is a warm spell or a cold one."
    )
    claim = "Mean temperature RMSE without the season inputs, and with them"
    lesson.claim(
        "Examples 8", claim, "a season input helps", [without[:, 0].mean(), seasonal[:, 0].mean()], falling()
    )

    amount_of_data(lesson, task, networks, weights, epochs)
    hold_one_out(lesson, task, networks[0])


def draw_forecast(lesson: Lesson, task: Task, network: Any) -> None:
    assert task.times is not None and task.values is not None and task.baseline
    rows = task.test[: 21 * 24].numpy()
    forecast = task.decoding.decode(torch.from_numpy(outputs([network], task.x[rows])[0]))
    figure, axes = panels("Three weeks of forecasts", 4, "Forecast made on", "", rows=2)
    for output, panel in enumerate(axes):
        panel.plot(task.times[rows], task.values[rows, output], "-", color="0.72", lw=3, label="Observed")
        panel.plot(task.times[rows], forecast[:, output], lw=1.3, label="Network")
        panel.plot(task.times[rows], task.baseline.values[rows, output], lw=0.9, label="Persistence")
        panel.xaxis.set(major_locator=DayLocator([1, 8, 15, 22]), major_formatter=DateFormatter("%d %b"))
        panel.set_ylabel(HEADER[output])
    axes[-1].legend()
    lesson.figure(
        "forecast", figure, "The first three weeks of 2019, seed 0. Persistence is always a day late."
    )


def amount_of_data(lesson: Lesson, task: Task, networks: list[MLP], weights: int, epochs: int) -> None:
    """Every network gets about as many updates as the one that has all the data."""
    years: list[float] = lesson.sized([0.25, 0.5, 1, 2, 4, 7], [1, 7])
    sizes = [min(round(share * YEAR), len(task.train)) for share in years]
    test = task.test[:: lesson.sized(1, 10)]
    drawn = [task.train[np.random.default_rng(n.seed).permutation(len(task.train))] for n in networks]
    ways = {"The latest hours": [task.train] * len(networks), "Hours drawn from all seven years": drawn}
    figure, axes = panels(
        "Error against the amount of data", 2, "Training examples a weight", "RMSE over persistence's"
    )
    axes[1].sharey(axes[0])
    tested = []
    for panel, (way, orders) in zip(axes, ways.items(), strict=True):
        errors = np.empty((2, len(networks), len(sizes)))
        for place, size in enumerate(sizes):
            rows, passes = [order[-size:] for order in orders], round(epochs * len(task.train) / size)
            trained = fit(networks, task.x, task.y, rows=rows, epochs=passes, **RECIPE).networks
            errors[0, :, place] = [relative([n], task, own)[0] for n, own in zip(trained, rows, strict=True)]
            errors[1, :, place] = relative(trained, task, test)
        band(panel, np.divide(sizes, weights), errors[0], "Training rows", marker="o")
        band(panel, np.divide(sizes, weights), errors[1], "Test years", marker="s")
        panel.axvline(10, color="0.5", ls=":", label="The rule of ten")
        panel.set_title(way)
        panel.legend()
        doubling(panel, [0.25, 0.5, 1, 2, 4, 7, 10])
        tested.append(errors[1].mean(0))
    caption = f"The mean of the four outputs and {len(networks)} seeds. A year of hours is about one example a weight."
    lesson.figure("data", figure, caption)
    latest, scattered = np.array(tested)[:, years.index(1) :]
    lesson.say(
        f"The lecture wants ten examples a weight. With three of the ten years held out, we reach "
        f"{sizes[-1] / weights:.1f}. The last step, from {years[-2]} to {years[-1]} years, changes the test error by "
        f"{latest[-1] / latest[-2] - 1:+.1%}. The count is not all: the latest year gives {latest[0]:.3f} of "
        f"persistence's error, and as many hours drawn from all seven years give {scattered[0]:.3f}. Neighbouring "
        "hours are nearly the same example."
    )
    claim = f"Test error over persistence's, with {', '.join(map(str, years[years.index(1) :]))} years of training"
    lesson.claim("Examples 5", claim, "one year is too little; ten are desirable", latest, falling(".3f"))
    claim = "Test error over persistence's, with one year of hours, and with as many from seven years"
    lesson.claim("Examples 3", claim, "collect several years", [latest[0], scattered[0]], falling(".3f"))


def hold_one_out(lesson: Lesson, task: Task, network: MLP) -> None:
    """Two estimates, each from a small sample alone, of the error of a network trained on that sample."""
    samples, size, epochs = lesson.sized((30, 48, 200), (2, 12, 20))
    spaced, test, held = task.train[::49].numpy(), task.test[::7], size // 4
    found = np.empty((samples, 3))

    def train(rows: list[np.ndarray]) -> Result:
        return fit([network] * len(rows), x, y, rows=rows, epochs=epochs, batch_size="full", **RECIPE)

    for number in range(samples):
        sample, rows = np.random.default_rng(number).choice(spaced, size, replace=False), np.arange(size)
        x, y = task.x[sample], task.y[sample]
        each, part = train([np.delete(rows, row) for row in rows]), train([rows[held:]])
        misses = [rmse([own], task, sample[[row]])[0, 0] for row, own in enumerate(each.networks)]
        found[number] = (
            rmse(train([rows]).networks, task, test)[0, 0],
            np.sqrt(np.square(misses).mean()),
            rmse(part.networks, task, sample[:held])[0, 0],
        )
    off = np.abs(found[:, 1:] - found[:, :1]).mean(0)

    figure, axes = panels(
        "Two estimates of the error", 2, "RMSE on the test years (°C)", "Estimated RMSE (°C)"
    )
    names = (f"Hold one out: {size} networks", f"Hold out {held} rows: one network")
    for panel, name, estimates in zip(axes, names, found.T[1:], strict=True):
        panel.plot(found[:, 0], estimates, "o", label="A sample")
        panel.axline((found.mean(), found.mean()), slope=1, color="0.4", ls=":", label="A perfect estimate")
        panel.set(title=name, ylim=(found.min() - 0.2, found.max() + 0.2))
        panel.legend()
    caption = (
        f"Temperature, for {samples} samples of {size} training hours, each at least two days from the next."
    )
    lesson.figure("hold-one-out", figure, caption)
    lesson.say(
        f"Holding out one row at a time misses the test error by {off[0]:.2f} °C on average, and holding out a "
        f"quarter of the rows by {off[1]:.2f} °C. The price is a network for every row: all the training years "
        f"would need {len(task.train):,}."
    )
    claim = "Mean miss of the estimate in °C: by a held-out set, and by holding one out"
    lesson.claim("Examples 6", claim, "hold one out, unless samples are many", off[::-1], falling())


def rmse(networks: Sequence[Any], task: Task, rows: Any, x: Tensor | None = None) -> np.ndarray:
    """(networks, 4), in the targets' units."""
    assert task.values is not None
    forecasts = task.decoding.decode(torch.from_numpy(outputs(networks, (task.x if x is None else x)[rows])))
    return np.sqrt(np.square(forecasts - task.values[torch.as_tensor(rows).numpy()]).mean(1))


def persistence(task: Task, rows: Tensor) -> np.ndarray:
    """Its RMSE: (4,)."""
    assert task.baseline and task.values is not None
    return np.sqrt(np.square(task.baseline.values - task.values)[rows.numpy()].mean(0))


def relative(networks: Sequence[Any], task: Task, rows: Tensor) -> np.ndarray:
    """RMSE over that of persistence on the same rows, as a mean of the four outputs: (networks,)."""
    return (rmse(networks, task, rows) / persistence(task, rows)).mean(1)


def spread(errors: np.ndarray) -> str:
    return f"{errors.mean():.3f}" + f" ± {errors.std():.3f}" * (len(errors) > 1)
