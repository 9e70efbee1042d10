"""Pictures as users hand them over: paths, PIL images or arrays, one or many."""

import os
import struct
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from mlpkit.data.encoding import finite_numbers
from mlpkit.errors import InputError

MAX_PIXELS = 80_000_000
MAX_THREADS = 8  # Each holds a whole picture.
BATCH_PIXELS = 1 << 20
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Source = str | os.PathLike | Image.Image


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
    if isinstance(raw, Source):
        return [raw]
    if isinstance(raw, Tensor):
        if raw.ndim == 3 and len(raw) in (3, 4):
            return [raw]  # One colour picture, as torchvision has it.
        raw = raw.numpy(force=True)
    if isinstance(raw, np.ndarray) and raw.dtype.kind in "biuf":
        return [raw] if raw.ndim <= 2 or (raw.ndim == 3 and raw.shape[2] <= 4) else raw
    try:
        pictures = list(raw)
    except TypeError as error:
        raise InputError(f"A picture must be a path, a PIL image or an array, got {raw!r:.60}.") from error
    if pictures and isinstance(pictures[0], list | tuple | int | float):
        try:
            return _each(np.array(pictures, float))
        except (TypeError, ValueError):
            pass  # Pictures of several sizes.
    return pictures


def _channels_last(picture: Any) -> np.ndarray:
    pixels = finite_numbers("A picture", picture)
    if pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]:
        pixels = pixels.transpose(1, 2, 0)  # torchvision's order.
    if pixels.ndim not in (2, 3) or not pixels.size or (pixels.ndim == 3 and pixels.shape[2] > 4):
        raise InputError(
            f"A picture must be (height, width) or (height, width, channels), got {pixels.shape}."
        )
    return pixels


def _grey(picture: Any) -> np.ndarray:
    if isinstance(picture, Source):
        with warnings.catch_warnings(action="ignore"):
            picture = _read(picture, _grey_pixels)
    pixels = _channels_last(picture)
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


def _read(source: Source, decode: Callable[[Image.Image], np.ndarray], least: int = 0) -> np.ndarray:
    """`decode` gets the picture upright. A JPEG may come shrunk, to at least `least` pixels a side."""
    name = "the image" if isinstance(source, Image.Image) else os.fspath(source)
    try:
        with nullcontext(source) if isinstance(source, Image.Image) else _open(name, least) as image:
            _check_size(image)
            return decode(_upright(image))
    except (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        if isinstance(error, UnidentifiedImageError):
            cause = "it is damaged or of an unknown format. Replace or remove it"
        elif isinstance(error, Image.DecompressionBombError):  # Pillow's own limit is higher than ours.
            cause = _too_large()
        raise InputError(f"Cannot read {name} as a picture: {cause}.") from error


def _upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also writes the other tags again, and fails where a camera has mistyped one."""
    image.load()  # A TIFF turns itself as it loads, and drops its tag.
    turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


@contextmanager
def _open(name: str, least: int) -> Iterator[Image.Image]:
    # Given a name, Pillow maps an uncompressed TIFF into memory, and garbles it if it is tagged as turned.
    with Path(name).open("rb") as file, Image.open(file, formats=_formats()) as image:
        _check_size(image)
        if least:
            image.draft(None, (least, least))
        yield image


@cache
def _formats() -> list[str]:
    """All but PostScript, which is a program that Pillow would hand to Ghostscript."""
    Image.init()
    return [name for name in Image.ID if name != "EPS"]


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise InputError(_too_large())


def _too_large() -> str:
    return f"it has over {MAX_PIXELS:,} pixels. Shrink it"


def _grey_pixels(image: Image.Image) -> np.ndarray:
    if image.has_transparency_data and not image.mode.startswith("I"):  # RGBA would clip 16 bits at 255.
        return np.asarray(image.convert("RGBA").convert("LA"))
    return finite_numbers("it", np.asarray(image.convert("F")))


def resized_colours(raw: Any, height: int, width: int) -> np.ndarray:
    """The pictures as red, green and blue from 0 to 1: (pictures, 3, height, width), float32."""
    pictures = _each(raw)
    colours = np.empty((len(pictures), 3, height, width), np.float32)
    shrink = partial(_colours, size=(width, height))

    def fill(row: int) -> None:
        picture = pictures[row]
        colours[row] = _read(
            picture if isinstance(picture, Source) else _as_image(picture), shrink, 4 * max(height, width)
        )

    _formats()
    with (
        warnings.catch_warnings(action="ignore"),
        ThreadPoolExecutor(min(MAX_THREADS, torch.get_num_threads())) as pool,
    ):
        list(pool.map(fill, range(len(pictures))))
    return colours


def _as_image(picture: Any) -> Image.Image:
    pixels = _channels_last(picture)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.dtype == np.uint8 or (pixels.dtype == np.uint16 and pixels.ndim == 2):
        return Image.fromarray(pixels)
    return Image.fromarray((pixels * (255 / _white(pixels))).round().clip(0, 255).astype(np.uint8))


def _white(pixels: np.ndarray) -> int:
    """The value that stands for white."""
    if pixels.dtype.kind in "bf" and pixels.max() <= 1:
        return 1
    return 65535 if pixels.dtype == np.uint16 else 255


def _colours(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """(3, height, width), or (height, width) for a grey picture of more than 8 bits, which keeps them."""
    if image.mode.startswith(("I", "F")):
        pixels = finite_numbers("it", np.asarray(image, np.float32))
        white = _white(pixels) if image.mode == "F" else 65535
        return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)) / white
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
        # What is transparent shows white, or black where all that is drawn is white.
        white_on_clear = not any(image.convert("L").histogram(alpha)[:230])
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, "black" if white_on_clear else "white"), image
        )
    small = image.convert("RGB").resize(size, Image.Resampling.BILINEAR)
    return np.asarray(small, np.float32).transpose(2, 0, 1) / 255
