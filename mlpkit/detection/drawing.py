"""Save a picture with its boxes."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from mlpkit.data.pictures import resized_colours
from mlpkit.files import writing

ENDING = ".faces.png"
MARK = ("Software", "mlpkit detect")  # A name alone does not prove that a file is a drawing.
INK = (0, 255, 64)
DIM = 0.25  # Pictures darker than this are brightened: 12 or 14 bits stored as 16 would look black.


def is_drawing(file: Path) -> bool:
    if file.name.endswith(ENDING):
        with suppress(OSError, ValueError, SyntaxError), PngImagePlugin.PngImageFile(file) as picture:
            return picture.info.get(MARK[0]) == MARK[1]
    return False


def free_place(file: Path, folder: Path, taken: set[str]) -> Path:
    """For the drawing of `file`. It may replace a drawing whose name is not `taken`, and nothing else."""
    place, number = folder / (file.name + ENDING), 1
    # Path.exists would raise on a name that is too long, which `writing` reports.
    while place.name.casefold() in taken or (os.path.lexists(place) and not is_drawing(place)):
        place = folder / f"{file.name}.{(number := number + 1)}{ENDING}"
    taken.add(place.name.casefold())
    return place


def draw(file: Path, shape: tuple[int, ...], found: np.ndarray, out: Path) -> None:
    colours = resized_colours([file], *shape)[0]
    white = lightest if 0 < (lightest := colours.max()) < DIM else 1
    picture = Image.merge(
        "RGB", [Image.fromarray((own * (255 / white) + 0.5).clip(0, 255).astype(np.uint8)) for own in colours]
    )
    pen = ImageDraw.Draw(picture)
    for x, y, width, height, _ in found:
        pen.rectangle((x, y, x + width - 1, y + height - 1), outline=INK, width=1 + max(shape) // 600)
    notes = PngImagePlugin.PngInfo()
    notes.add_text(*MARK)
    with writing(out) as opened:
        picture.save(opened, "PNG", compress_level=1, pnginfo=notes)
