"""The steps of a scan that a CPU does many times faster as loops than as tensor operations.

Each has a twin in plain PyTorch, which other devices use and the tests compare it with.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from torch import Tensor

real, index = np.float32, np.uint64  # Signed indices and Python's floats would stop vectorisation.


def serve(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu"


def _compiled(function: Callable[..., None]) -> Any:
    kernel = numba.njit(nogil=True, fastmath=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # Neither the package's folder nor the user's cache can be written.
        kernel.enable_caching()
    return kernel


def warp(sheet: np.ndarray, regions: np.ndarray, frames: np.ndarray, side: int) -> np.ndarray:
    """The twin of `pyramid.warp_tensors`."""
    windows = np.empty((len(frames), side, side), real)
    pixel = ((np.mgrid[:side, :side].reshape(2, -1) + 0.5) / side - 0.5).astype(real)
    scratch = np.empty((2, side * side), real), np.empty(side * side, np.uint32)
    flat = windows.reshape(len(frames), side * side)
    _warp(sheet.ravel(), sheet.shape[1], regions, frames, *pixel, *scratch[0], scratch[1], flat)
    return windows


@_compiled
def _warp(
    sheet: np.ndarray,
    width: int,
    regions: np.ndarray,
    frames: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    right: np.ndarray,
    lower: np.ndarray,
    places: np.ndarray,
    windows: np.ndarray,
) -> None:
    for window in range(len(frames)):
        wide, tall = real(regions[window, 2] - 1), real(regions[window, 3] - 1)
        xx, xy, x0 = frames[window, 0, 0], frames[window, 0, 1], frames[window, 0, 2] - real(0.5)
        yx, yy, y0 = frames[window, 1, 0], frames[window, 1, 1], frames[window, 1, 2] - real(0.5)
        last_x, last_y = np.int32(regions[window, 2] - 2), np.int32(regions[window, 3] - 2)
        for i in range(len(places)):
            x = max(wide - abs(wide - abs(xx * across[i] + xy * down[i] + x0)), real(0))
            y = max(tall - abs(tall - abs(yx * across[i] + yy * down[i] + y0)), real(0))
            # Clamped as whole numbers, so that not even a NaN can lead outside the region.
            column, row = (
                max(min(np.int32(x), last_x), np.int32(0)),
                max(min(np.int32(y), last_y), np.int32(0)),
            )
            right[i], lower[i], places[i] = x - real(column), y - real(row), row * width + column
        start = index(regions[window, 1] * width + regions[window, 0])
        for i in range(len(places)):
            at, below = start + places[i], start + places[i] + index(width)
            top = sheet[at] + right[i] * (sheet[at + index(1)] - sheet[at])
            bottom = sheet[below] + right[i] * (sheet[below + index(1)] - sheet[below])
            windows[window, i] = top + lower[i] * (bottom - top)


def edges(pixels: np.ndarray, cells: int) -> np.ndarray:
    """The twin of `features.edges`."""
    count, side = pixels.shape[:2]
    # A border of cells takes what spills over the window's edge.
    share, cell = np.modf((np.arange(1, side - 1) + 0.5) * cells / side + 0.5)
    pooled = np.zeros((count, cells + 2, (cells + 2) * 8), real)
    row = np.empty((cells + 2) * 8, real)
    scratch = *np.empty((2, side * side), real), *np.empty((2, side * side), np.uint32), row
    flat = pixels.reshape(count, side * side)
    _edges(flat, index(side), cell.astype(index), share.astype(real), *scratch, pooled)
    return pooled.reshape(count, cells + 2, cells + 2, 8)[:, 1:-1, 1:-1]


@_compiled
def _edges(
    pixels: np.ndarray,
    side: int,
    cell: np.ndarray,
    share: np.ndarray,
    straight: np.ndarray,
    slanted: np.ndarray,
    axis: np.ndarray,
    corner: np.ndarray,
    row: np.ndarray,
    pooled: np.ndarray,
) -> None:
    one, eight = index(1), index(8)
    for window in range(len(pixels)):
        own = pixels[window]
        for i in range(index(len(own)) - side - side - one - one):
            across = own[i + side + one + one] - own[i + side]
            down = own[i + side + side + one] - own[i + one]
            straight[i], slanted[i] = abs(abs(across) - abs(down)), min(abs(across), abs(down)) * real(2**0.5)
            axis[i] = (1 if across < 0 else 0) if abs(across) > abs(down) else (3 if down < 0 else 2)
            corner[i] = 4 + (1 if across < 0 else 0) + (2 if down < 0 else 0)
        for y in range(index(len(cell))):
            for k in range(len(row)):
                row[k] = 0
            for x in range(index(len(cell))):
                i, rest = y * side + x, real(1) - share[x]
                a, b, strength_a, strength_b = (
                    cell[x] * eight + axis[i],
                    cell[x] * eight + corner[i],
                    straight[i],
                    slanted[i],
                )
                row[a] += strength_a * rest
                row[b] += strength_b * rest
                row[a + eight] += strength_a * (real(1) - rest)
                row[b + eight] += strength_b * (real(1) - rest)
            upper, lower, part = cell[y], cell[y] + one, share[y]
            for k in range(len(row)):
                pooled[window, upper, k] += row[k] * (real(1) - part)
            for k in range(len(row)):
                pooled[window, lower, k] += row[k] * part


def standardise(sheet: np.ndarray, starts: np.ndarray, side: int, flat: float) -> np.ndarray:
    """The twin of `features.standardised`, for the windows whose first pixels are at `starts` in a sheet."""
    inputs = np.empty((len(starts), side * side), real)
    _standardise(sheet.ravel(), starts.view(index), index(sheet.shape[1]), index(side), real(flat), inputs)
    return inputs


@_compiled
def _standardise(
    sheet: np.ndarray, starts: np.ndarray, width: int, side: int, flat: float, inputs: np.ndarray
) -> None:
    size = inputs.shape[1]
    for window in range(len(starts)):
        _copy(sheet, starts[window], width, side, inputs, window)
        total = squares = real(0)
        for i in range(size):
            total += inputs[window, i]
            squares += inputs[window, i] * inputs[window, i]
        mean = total / real(size)
        scale = real(1) / np.sqrt(squares / real(size) - mean * mean + flat * flat)
        for i in range(size):
            inputs[window, i] = (inputs[window, i] - mean) * scale


@numba.njit(inline="always")
def _copy(sheet: np.ndarray, start: int, width: int, side: int, inputs: np.ndarray, window: int) -> None:
    """Two pixels a turn, since a row is too short to repay the set-up of a vectorised loop. Sides are even."""
    for y in range(side):
        source, target = start + y * width, y * side
        for pair in range(side >> index(1)):
            x, odd = pair + pair, pair + pair + index(1)
            inputs[window, target + x], inputs[window, target + odd] = sheet[source + x], sheet[source + odd]


def equalise(sheet: np.ndarray, starts: np.ndarray, side: int, bins: int) -> np.ndarray:
    """The twin of `features.equalised`, for the windows whose first pixels are at `starts` in a sheet."""
    down, across = np.mgrid[:side, :side].reshape(2, -1) - (side - 1) / 2
    slopes = (np.stack([across, down]) / np.linalg.norm(down)).astype(real)
    inputs = np.empty((len(starts), side * side), real)
    scratch = np.empty(side * side, np.uint32), np.empty(bins, np.int32), np.empty(bins, real)
    _equalise(
        sheet.ravel(), starts.view(index), index(sheet.shape[1]), index(side), *slopes, *scratch, inputs
    )
    return inputs


@_compiled
def _equalise(
    sheet: np.ndarray,
    starts: np.ndarray,
    width: int,
    side: int,
    across: np.ndarray,
    down: np.ndarray,
    places: np.ndarray,
    counts: np.ndarray,
    ranks: np.ndarray,
    inputs: np.ndarray,
) -> None:
    size, bins = len(places), len(counts)
    for window in range(len(starts)):
        _copy(sheet, starts[window], width, side, inputs, window)
        pixels = inputs[window]
        slope_x = slope_y = real(0)
        for i in range(size):
            slope_x += pixels[i] * across[i]
            slope_y += pixels[i] * down[i]
        # The least and greatest of whole numbers vectorise, and those of floats do not.
        low, high = np.int32(2**30), np.int32(-(2**30))
        for i in range(size):
            pixels[i] = (pixels[i] - slope_x * across[i] - slope_y * down[i]) * real(2**22)
            low, high = min(low, np.int32(pixels[i])), max(high, np.int32(pixels[i]))
        scale = real(bins - 0.5) / max(real(high - low), real(2**22 / 255))
        for i in range(size):
            places[i] = np.int32((pixels[i] - real(low)) * scale)
        for i in range(bins):
            counts[i] = 0
        for i in range(size):
            counts[places[i]] += 1
        below, share = 0, real(1 / size)
        for i in range(bins):
            ranks[i] = real(2 * below + counts[i] - size) * share
            below += counts[i]
        for i in range(size):
            pixels[i] = ranks[places[i]]
