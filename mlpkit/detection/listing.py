"""Write the faces in many pictures as CSV, and draw them."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor

from mlpkit.data.images import pictures_in
from mlpkit.data.pictures import resized_colours
from mlpkit.detection.detector import Detector
from mlpkit.detection.pyramid import read_grey
from mlpkit.errors import InputError
from mlpkit.files import writing
from mlpkit.spreadsheet import write_rows

COLUMNS = ("image", "x", "y", "width", "height", "score")
ENDING = ".faces.png"
INK = (0, 255, 64)


def list_faces(
    detector: Detector, inputs: Sequence[Path], threshold: float | None, draw: Path | None
) -> bool:
    """Whether every input could be read. One that cannot is named on standard error, and the rest go on."""
    least, failures = detector.least(threshold), []
    waiting: deque[tuple[Path, tuple[int, ...]]] = deque()

    def fail(error: InputError) -> None:
        failures.append(error.args)
        print(f"mlpkit: {' '.join(str(error).splitlines())}", file=sys.stderr)

    def readable() -> Iterator[Tensor]:
        for path in inputs:
            # Drawings from an earlier run may lie in the folder.
            files = (
                [Path(n) for n in pictures_in(path) if not n.endswith(ENDING)] if path.is_dir() else [path]
            )
            if not files:
                fail(InputError(f"{path} holds no pictures."))
            for file in files:
                try:
                    grey = read_grey(file)
                except InputError as error:
                    fail(error)
                else:
                    waiting.append((file, grey.shape))
                    yield grey

    write_rows(sys.stdout, [COLUMNS])
    taken = {path.name.casefold() for path in inputs}
    for found in detector.find_each(readable(), least):
        file, shape = waiting.popleft()
        write_rows(sys.stdout, [(str(file), *map(int, row[:4]), round(row[4], 6)) for row in found.tolist()])
        sys.stdout.flush()
        if draw:
            _draw(file, shape, found, draw / _fresh_name(file, taken))
    return not failures


def _fresh_name(file: Path, taken: set[str]) -> str:
    """Pictures of one name from several folders get a drawing each."""
    name, number = file.name + ENDING, 1
    while name.casefold() in taken:
        name = f"{file.name}.{(number := number + 1)}{ENDING}"
    taken.add(name.casefold())
    return name


def _draw(file: Path, shape: tuple[int, ...], found: np.ndarray, out: Path) -> None:
    colours = resized_colours([file], *shape)[0]
    picture = Image.merge(
        "RGB", [Image.fromarray((own * 255 + 0.5).clip(0, 255).astype(np.uint8)) for own in colours]
    )
    pen = ImageDraw.Draw(picture)
    for x, y, width, height, _ in found:
        pen.rectangle((x, y, x + width - 1, y + height - 1), outline=INK, width=1 + max(shape) // 600)
    with writing(out) as opened:
        picture.save(opened, "PNG", compress_level=1)
