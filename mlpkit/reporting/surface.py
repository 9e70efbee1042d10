"""What a model of two inputs answers all over their plane."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from mlpkit.data.task import Task
from mlpkit.predictor import Predictor
from mlpkit.reporting.answers import actual, held_out, predicted
from mlpkit.reporting.drawing import COLOURS, label, page, plain
from mlpkit.reporting.figures import rows_drawn, sample

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CELLS = 200  # Along each input.
MARKERS = "os^Dv"  # With nine colours, 45 classes pass before a pair repeats.
MAX_NAMED = 20


def decision_surface(model: Predictor, task: Task) -> "Figure":
    """The predicted class or first target, over the inputs' raw units, with the held-out rows on top."""
    split, rows = held_out(task)
    kind = "Decision" if task.classification else "Predicted"
    figure = page(f"{kind} surface, with {rows_drawn(len(rows), split)}", 7.5, 5.6)
    rows = rows[sample(len(rows))]
    low, high = task.x.aminmax(dim=0)
    margin = torch.where(high > low, 0.05 * (high - low), 1.0)
    edges = torch.lerp(low - margin, high + margin, torch.linspace(0, 1, CELLS + 1)[:, None])
    centres = (edges[1:] + edges[:-1]) / 2
    grid = torch.stack(torch.meshgrid(*centres.T, indexing="xy"), -1).reshape(-1, 2)
    answers, truth = predicted(model, task, grid), actual(task, rows)

    axes = figure.add_subplot()
    across, up = task.input_names or ("x0", "x1")
    axes.set_xlabel(label(across, 60), **plain())
    axes.set_ylabel(label(up, 50), **plain())
    mesh, points = task.raw_units(edges).T, task.raw_units(task.x[rows])
    if task.classification:
        _regions(axes, mesh, answers.reshape(CELLS, CELLS))
        _classes(axes, points, truth, task.decoding.names)
        _name_regions(axes, task.raw_units(grid), answers, task.decoding.names)
    else:
        values = np.concatenate([answers[:, 0], truth[:, 0]])
        shades = {"cmap": "viridis", "vmin": values.min(), "vmax": values.max()}
        image = axes.pcolorfast(*mesh, answers[:, 0].reshape(CELLS, CELLS), **shades)
        axes.scatter(points[:, 0], points[:, 1], 22, truth[:, 0], ec="white", lw=0.6, **shades)
        name = label(task.decoding.names[0])
        figure.colorbar(image).set_label(f"{name} (dots: actual)", **plain())
    axes.set(xlim=mesh[0, [0, -1]], ylim=mesh[1, [0, -1]])
    return figure


def _regions(axes: "Axes", mesh: np.ndarray, classes: np.ndarray) -> None:
    """Pale colours with dark borders, so that regions part even where their colours look alike."""
    from matplotlib.colors import to_rgba_array

    colours = (0.7 + 0.3 * to_rgba_array(list(COLOURS)))[classes % len(COLOURS)]
    colours[1:][classes[1:] != classes[:-1], :3] = 0.55
    colours[:, 1:][classes[:, 1:] != classes[:, :-1], :3] = 0.55
    axes.pcolorfast(*mesh, (255 * colours).astype(np.uint8))


def _classes(axes: "Axes", points: np.ndarray, classes: np.ndarray, names: tuple[object, ...]) -> None:
    styles = len(COLOURS) * len(MARKERS)
    marks = []
    for style in range(min(len(names), styles)):
        own, colour = points[classes % styles == style], COLOURS[style % len(COLOURS)]
        marks += axes.plot(*own.T, MARKERS[style % len(MARKERS)], color=colour, ms=5, mec="0.15", mew=0.3)
    if len(names) <= MAX_NAMED:
        # The names go in afterwards, as a legend drops those that begin with an underscore.
        legend = axes.legend(
            marks, ["-"] * len(marks), title="Class", loc="upper left", bbox_to_anchor=(1, 1)
        )
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=label(name), **plain())


def _name_regions(axes: "Axes", cells: np.ndarray, classes: np.ndarray, names: tuple[object, ...]) -> None:
    found, sizes = np.unique(classes, return_counts=True)
    largest = found[np.argsort(-sizes)[:MAX_NAMED]]
    if len(names) > MAX_NAMED:
        axes.set_title(f"{len(names):,} classes: the {len(largest)} largest regions are named", size=10)
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    for number in largest:
        own = cells[classes == number]
        # The mean itself may lie outside a bent or broken region.
        x, y = own[np.square((own - own.mean(0)) / np.ptp(cells, axis=0)).sum(1).argmin()]
        name = label(names[number], 14)
        axes.text(x, y, name, size=8, ha="center", va="center", bbox=box, clip_on=True, **plain())
