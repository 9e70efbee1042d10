"""A model's answers through time, beside what happened and the task's baseline."""

from typing import TYPE_CHECKING

import numpy as np

from mlpkit.reporting.drawing import COLOURS, label, page, plain
from mlpkit.reporting.words import amount

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.figure import Figure

    from mlpkit.data.encoding import Baseline

MAX_PANELS = 4
MAX_ROWS = 120  # With more, a line that lags by one step cannot be told from the actual one.


def forecast(
    times: np.ndarray,
    actual: np.ndarray,
    predicted: np.ndarray,
    baseline: "Baseline",
    names: "Sequence[object]",
    split: str = "test",
) -> "Figure":
    """times: (rows,), rising. The rest is (rows, targets). The RMSE counts all rows, drawn or not."""
    from matplotlib.dates import ConciseDateFormatter

    targets = np.unique(np.linspace(0, len(names) - 1, MAX_PANELS).round().astype(int))
    some = f"the last {MAX_ROWS} of " * (len(times) > MAX_ROWS)
    figure = page(f"Forecast: {some}{len(times):,} {split} rows", 9, 1.4 + 2.2 * len(targets))
    panels = figure.subplots(len(targets), squeeze=False)[:, 0]
    lines = {
        "Actual": (actual, {"color": "0.2", "linewidth": 1, "linestyle": "-", "marker": "."}),
        "The model": (predicted, {"color": COLOURS[0], "linewidth": 1.8, "linestyle": "-"}),
        baseline.name.capitalize(): (
            baseline.values,
            {"color": COLOURS[1], "linewidth": 1, "linestyle": "--"},
        ),
    }
    for axes, target in zip(panels, targets, strict=True):
        for name, (values, style) in lines.items():
            axes.plot(times[-MAX_ROWS:], values[-MAX_ROWS:, target], label=name, **style)
        errors = [np.sqrt(np.mean((own - actual)[:, target] ** 2)) for own in (predicted, baseline.values)]
        axes.set_title(f"RMSE {amount(errors[0])}, against {amount(errors[1])} for {baseline.name}", size=10)
        axes.set_ylabel(label(names[target]), **plain())
        axes.set_xlabel("Time")
        if times.dtype.kind == "M":
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
