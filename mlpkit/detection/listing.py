"""Write the faces in many pictures as CSV, and draw them."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from pathlib import Path

from torch import Tensor

from mlpkit.data.images import pictures_in
from mlpkit.detection.detector import Detector
from mlpkit.detection.drawing import draw, free_place, is_drawing
from mlpkit.detection.pyramid import read_grey
from mlpkit.errors import InputError
from mlpkit.spreadsheet import write_rows

COLUMNS = ("image", "x", "y", "width", "height", "score")


def list_faces(
    detector: Detector, inputs: Sequence[Path], threshold: float | None, drawings: Path | None
) -> bool:
    """Whether every input could be read and drawn. One that cannot is named on standard error, and the rest go on."""
    if drawings and drawings.is_file():
        raise InputError(f"--draw must be a folder, and {drawings} is a file. Give another.")
    least, failures = detector.least(threshold), []
    waiting: deque[tuple[Path, tuple[int, ...]]] = deque()

    def fail(error: InputError) -> None:
        failures.append(error.args)
        print(f"mlpkit: {' '.join(str(error).splitlines())}", file=sys.stderr)

    def readable() -> Iterator[Tensor]:
        for path in inputs:
            # Drawings from an earlier run may lie in the folder.
            files = list(filterfalse(is_drawing, map(Path, pictures_in(path)))) if path.is_dir() else [path]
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
        if drawings:
            try:
                draw(file, shape, found, free_place(file, drawings, taken))
            except InputError as error:
                fail(error)
    return not failures
