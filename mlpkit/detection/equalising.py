"""`features.equalised` for the CPU, where a histogram a window is many times faster as a loop."""

from contextlib import suppress

import numba
import numpy as np

real, index = np.float32, np.uint64  # Signed indices and Python's floats would stop vectorisation.


def equalise(plane: np.ndarray, side: int, stride: int, bins: int) -> np.ndarray:
    """The inputs for every `stride`th window of a contiguous float32 picture: (windows, side²)."""
    rows, columns = ((length - side) // stride + 1 for length in plane.shape)
    down, across = np.mgrid[:side, :side].reshape(2, -1) - (side - 1) / 2
    slopes = (np.stack([across, down]) / np.linalg.norm(down)).astype(real)
    starts = (stride * (np.arange(rows)[:, None] * plane.shape[1] + np.arange(columns))).astype(index).ravel()
    inputs = np.empty((len(starts), side * side), real)
    scratch = np.empty(side * side, np.uint32), np.empty(bins, np.int32), np.empty(bins, real)
    _equalise(plane.ravel(), starts, index(plane.shape[1]), index(side), *slopes, *scratch, inputs)
    return inputs


@numba.njit(nogil=True, fastmath=True, error_model="numpy")
def _equalise(
    plane: np.ndarray,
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
        pixels = inputs[window]
        for y in range(side):
            for x in range(side):
                pixels[y * side + x] = plane[starts[window] + y * width + x]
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


with suppress(RuntimeError):  # Neither the package's folder nor the user's cache can be written.
    _equalise.enable_caching()
