"""Pictures as users hand them over: paths, PIL images or arrays, one or many."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from mlpkit.data.encoding import finite_numbers
from mlpkit.errors import InputError

MAX_PIXELS = 80_000_000
BATCH_PIXELS = 1 << 20
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def grey_batches(raw: Any) -> Iterator[np.ndarray]:
    """The pictures in order, as float32 stacks (pictures, height, width) of bounded size."""
    batch: list[np.ndarray] = []
    for picture in _each(raw):
        pixels = _grey(picture)
        if batch and (pixels.shape != batch[0].shape or len(batch) * pixels.size >= BATCH_PIXELS):
            yield np.stack(batch)
            batch = []
        batch.append(pixels)
    if batch:
        yield np.stack(batch)


def _each(raw: Any) -> Any:
    if isinstance(raw, str | os.PathLike | Image.Image):
        return [raw]
    if isinstance(raw, Tensor):
        raw = raw.numpy(force=True)
    if isinstance(raw, np.ndarray) and raw.dtype.kind in "biuf":
        return [raw] if raw.ndim <= 2 or (raw.ndim == 3 and raw.shape[2] <= 4) else raw
    try:
        pictures = list(raw)
    except TypeError as error:
        raise InputError(f"A picture must be a path, a PIL image or an array, got {raw!r:.60}.") from error
    if pictures and isinstance(pictures[0], list | tuple):
        try:
            return _each(np.array(pictures, float))
        except (TypeError, ValueError):
            pass  # Pictures of several sizes.
    return pictures


def _grey(picture: Any) -> np.ndarray:
    if isinstance(picture, str | os.PathLike | Image.Image):
        picture = _read(picture)
    pixels = finite_numbers("A picture", picture)
    if pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]:
        pixels = pixels.transpose(1, 2, 0)  # torchvision's order.
    if pixels.ndim not in (2, 3) or not pixels.size or (pixels.ndim == 3 and pixels.shape[2] > 4):
        raise InputError(
            f"A picture must be (height, width) or (height, width, channels), got {pixels.shape}."
        )
    if pixels.ndim == 2:
        return pixels.astype(np.float32)
    channels = pixels.shape[2]
    grey = (pixels[..., :3] @ LUMA if channels > 2 else pixels[..., 0]).astype(np.float32)
    if channels in (2, 4) and (opaque := float(pixels[..., -1].max())) > pixels[..., -1].min():
        # What is transparent shows white, or black where the drawing itself is light.
        alpha = pixels[..., -1].astype(np.float32) / opaque
        backdrop = 0.0 if grey[alpha == 1].min() > opaque / 2 else opaque
        return alpha * grey + (1 - alpha) * backdrop
    return grey


def _read(source: str | os.PathLike[str] | Image.Image) -> np.ndarray:
    name = "the image" if isinstance(source, Image.Image) else os.fspath(source)
    try:
        if isinstance(source, Image.Image):
            return _pixels(source)
        with warnings.catch_warnings(action="ignore"), Image.open(name) as image:
            return _pixels(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"Cannot read {name} as a picture: {cause}.") from error


def _pixels(image: Image.Image) -> np.ndarray:
    if image.width * image.height > MAX_PIXELS:
        raise InputError(f"it has over {MAX_PIXELS:,} pixels. Shrink it")
    image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        return np.asarray(image.convert("RGBA").convert("LA"))
    return np.asarray(image.convert("F"))
