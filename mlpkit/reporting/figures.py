"""Figures of a model's answers and weights, each from plain arrays."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mlpkit.reporting.drawing import COLOURS, label, page, plain
from mlpkit.reporting.words import amount

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CLASSES = 30
MAX_TARGETS = 6
MAX_POINTS = 2000
MAX_UNITS = 144


def confusion_matrix(
    actual: np.ndarray, predicted: np.ndarray, names: Sequence[object], split: str = "test"
) -> "Figure":
    """actual, predicted: (rows,), class numbers into `names`.

    Past `MAX_CLASSES`, those in the commonest mistakes are shown, and the rest are pooled in a last column.
    """
    wrong = actual != predicted
    title = f"Confusion matrix: {1 - wrong.mean():.1%} of {len(actual):,} {split} rows right"
    pairs, times = np.unique(np.stack([actual[wrong], predicted[wrong]], 1), axis=0, return_counts=True)
    ranked = [
        *pairs[np.argsort(-times, kind="stable")[: MAX_CLASSES**2]].ravel().tolist(),
        *range(len(names)),
    ]
    shown = sorted(list(dict.fromkeys(ranked))[:MAX_CLASSES])
    place = np.full(len(names), len(shown))
    place[shown] = np.arange(len(shown))
    counts = np.zeros((len(shown) + 1,) * 2, dtype=np.int64)
    np.add.at(counts, (place[actual], place[predicted]), 1)
    rows = columns = [label(names[number]) for number in shown]
    if len(shown) < len(names):
        title += f"\nThe {len(shown)} of {len(names):,} classes in the commonest mistakes"
        columns = [*rows, "(any other)"]
    counts = counts[: len(rows), : len(columns)]
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)

    cell = max(0.28, 0.09 * len(str(counts.max())), 3.4 / len(rows))
    longest = max(map(len, columns))
    upright = 0.09 * longest > cell
    side = cell * len(rows)
    figure = page(title, side + 2 + 0.08 * longest, side + 1.2 + 0.08 * longest * upright)
    axes = figure.add_subplot(xlabel="Predicted", ylabel="Actual")
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    axes.set_xticks(range(len(columns)), columns, rotation=90 * upright, **plain())
    axes.set_yticks(range(len(rows)), rows, **plain())
    for row, column in np.argwhere(counts):
        ink = "white" if shares[row, column] > 0.6 else "black"
        text = str(counts[row, column])
        axes.text(column, row, text, color=ink, size=9, ha="center", va="center", in_layout=False)
    figure.colorbar(image, label="Share of the actual class", ticks=[0, 0.5, 1], aspect=8 * side)
    return figure


def predicted_against_actual(
    actual: np.ndarray, predicted: np.ndarray, names: Sequence[object], split: str = "test"
) -> "Figure":
    """actual, predicted: (rows, targets), in the targets' units. The RMSE counts all rows, drawn or not."""
    count = min(len(names), MAX_TARGETS)
    drawn = sample(len(actual))
    title = f"Predicted against actual: {rows_drawn(len(actual), split)}"
    if count < len(names):
        title += f"\nThe first {count} of {len(names):,} targets"
    across = min(count, 3)
    down = math.ceil(count / across)
    figure = page(title, 1.8 + 3.6 * across, 1.4 + 3.4 * down)
    for target in range(count):
        truth, answer = actual[:, target], predicted[:, target]
        axes = figure.add_subplot(down, across, target + 1, xlabel="Actual", ylabel="Predicted")
        error = np.sqrt(np.mean((answer - truth) ** 2))
        axes.set_title(f"{label(names[target])}: RMSE {amount(error)}", **plain())
        axes.plot(truth[drawn], answer[drawn], "o", color=COLOURS[0], ms=4, mew=0, alpha=0.5)
        ends = min(truth[drawn].min(), answer[drawn].min()), max(truth[drawn].max(), answer[drawn].max())
        axes.plot(ends, ends, "--", color="0.3", linewidth=1, label="Perfect")
        axes.locator_params(nbins=5)
        if not target:
            axes.legend(loc="upper left")
    return figure


def unit_pictures(units: np.ndarray, title: str, signed: bool = True) -> "Figure":
    """units: (units, channels, height, width), a tile a unit with its channels side by side.

    `signed` values, such as weights, go from blue through white at 0 to red. Others are grey, as pixels are.
    """
    if len(units) > MAX_UNITS:
        title += f": the first {MAX_UNITS} of {len(units):,}"
    tiles = np.concatenate(list(units[:MAX_UNITS].swapaxes(0, 1)), axis=-1)
    count, height, width = tiles.shape
    gap = max(1, width // 16)
    across = min(count, math.ceil(math.sqrt(1.5 * count * height / width)))
    down = math.ceil(count / across)
    spare = ((0, across * down - count), (0, gap), (0, gap))
    grid = np.pad(tiles.astype(float), spare, constant_values=np.nan).reshape(down, across, -1, width + gap)
    mosaic = grid.swapaxes(1, 2).reshape(down * (height + gap), -1)[:-gap, :-gap]

    figure = page(title, 6.8, float(np.clip(1 + 5.2 * mosaic.shape[0] / mosaic.shape[1], 2.8, 7)))
    axes = figure.add_subplot(xlabel="Units along the row", ylabel="First unit of the row", facecolor="0.3")
    # A few large weights would otherwise bleach all the rest.
    reach = float(np.quantile(np.abs(tiles), 0.995)) or 1.0
    low, high = (-reach, reach) if signed else (None, None)
    shades = "RdBu_r" if signed else "gray"
    image = axes.imshow(mosaic, cmap=shades, vmin=low, vmax=high, interpolation="nearest")
    axes.set_xticks(np.arange(across) * (width + gap) + (width - 1) / 2, [f"+{i}" for i in range(across)])
    axes.set_yticks(
        np.arange(down) * (height + gap) + (height - 1) / 2, list(map(str, range(0, count, across)))
    )
    figure.colorbar(image, label="Weight" if signed else "Input", extend="both" if signed else "neither")
    return figure


def sample(rows: int, most: int = MAX_POINTS) -> np.ndarray:
    """The row numbers that a scatter plot draws: all, or always the same few at random."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, most, MAX_POINTS), replace=False))


def rows_drawn(rows: int, split: str) -> str:
    return f"{MAX_POINTS:,} of " * (rows > MAX_POINTS) + f"{rows:,} {split} rows"
