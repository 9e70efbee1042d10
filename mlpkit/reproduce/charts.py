"""The few kinds of chart that the experiments draw again and again."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from torch import Tensor

from mlpkit.reporting.drawing import COLOURS, page

DASHES = ("-", "--", "-.", ":")
# Lines differ in dash as well as colour, and classes in shape, so that no reading rests on colour alone.
STYLE: Any = {
    "axes.prop_cycle": cycler(color=[COLOURS[i] for i in (0, 1, 2, 5, 6, 7, 8, 4)], linestyle=DASHES * 2),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "legend.fontsize": 9,
    "svg.hashsalt": "mlpkit",  # Or an SVG's ids differ from run to run.
}
PALE = ("#F4F4F4", "#CDE7F5", "#F1EBC8")  # Regions, by class.
CELLS = 241


def panels(title: str, count: int, xlabel: str, ylabel: str, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """`count` labelled axes, in `rows` rows."""
    across = -(-count // rows)
    figure = page(title, 7 if across == 1 else 10, 0.4 + rows * (3.6 if across < 3 else 9.6 / across))
    return figure, [
        figure.add_subplot(rows, across, i + 1, xlabel=xlabel, ylabel=ylabel) for i in range(count)
    ]


def band(axes: Axes, x: Any, curves: Any, label: str, **style: Any) -> None:
    """The mean of curves: (seeds, points), over a shade that holds the middle 80% of the seeds."""
    curves = np.asarray(curves)
    (line,) = axes.plot(x, curves.mean(0), label=label, **style)
    axes.fill_between(x, *np.quantile(curves, [0.1, 0.9], axis=0), color=line.get_color(), alpha=0.15, lw=0)
    axes.legend()


def doubling(axes: Axes, ticks: Any) -> None:
    """A logarithmic x axis with plain numbers."""
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_xticks([], minor=True)


def grid(low: Any, high: Any, cells: int = CELLS) -> Tensor:
    """(cells², 2), in float64, row by row from the corner `low` to the corner `high`."""
    across, up = np.linspace(np.broadcast_to(low, 2), np.broadcast_to(high, 2), cells).T
    return torch.from_numpy(np.stack(np.meshgrid(across, up), -1).reshape(-1, 2))


def regions(axes: Axes, classify: Callable[[Tensor], Any], low: Any, high: Any, title: str) -> None:
    """Shade and outline what `classify` answers, for up to three classes, over a rectangle."""
    points = grid(low, high)
    with torch.no_grad():
        classes = np.asarray(classify(points)).reshape(CELLS, CELLS).astype(int)
    x, y = points.numpy().T.reshape(2, CELLS, CELLS)
    axes.contourf(x, y, classes, [-0.5, 0.5, 1.5, 2.5], colors=PALE)
    for number in np.unique(classes)[1:]:
        axes.contour(x, y, classes == number, [0.5], colors="0.25", linewidths=0.9)
    axes.set_title(title)
    axes.set_box_aspect(1)


def examples(axes: Axes, x: Any, y: Any, names: tuple[str, ...] = (), size: float = 9) -> None:
    """Class 0 as hollow circles, 1 as filled circles and 2 as triangles. `names` adds a legend."""
    x, y = np.asarray(x), np.asarray(y).astype(int)
    for number in np.unique(y):
        fill = ("white", COLOURS[0], COLOURS[7])[number]
        name = names[number] if names else None
        axes.plot(*x[y == number].T, "oo^"[number], ms=size, mfc=fill, mec="0.15", mew=0.7, label=name)
    if names:
        axes.legend()
