"""Mitchell's 624 pictures of 20 people."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.decoding import Classes
from mlpkit.data.downloads import data_root, locate
from mlpkit.data.pixels import Pixels
from mlpkit.data.splits import hold_out, shuffler
from mlpkit.data.task import Task
from mlpkit.errors import InputError, check_choice

PIXELS = Pixels(30, 32)
TARGETS = ("person", "pose", "expression", "sunglasses")  # In the order of a file name's words.
LISTS = ("all_train.list", "all_test1.list", "all_test2.list")


def faces(target: str = "pose", split: str = "lists", split_seed: int = 0) -> Task:
    """32×30 grey pixels.

    `split="lists"` takes the course's training, validation and test lists, whatever the seed. Each has all
    20 people. `split="people"` tests on every fourth person, and draws 3 of the other 15 for validation.
    """
    check_choice("target", target, TARGETS)
    check_choice("split", split, ("lists", "people"))
    if (target, split) == ("person", "people"):
        raise InputError(
            "A network cannot name people it has never seen. Use split=lists with target=person."
        )
    generator = shuffler(split_seed)
    x, files, words, listed = _read(data_root())
    classes, y = Classes.learn(words[:, TARGETS.index(target)])
    person = None
    if split == "lists":
        train, validation, test = (np.flatnonzero(listed == part) for part in range(len(LISTS)))
    else:
        person = np.unique(words[:, 0], return_inverse=True)[1]
        test = np.flatnonzero(person % 4 == 3)
        train, validation = hold_out(np.flatnonzero(person % 4 != 3), 1 / 5, generator, groups=person)
    task = Task.from_rows(x, torch.from_numpy(y), train, validation, test, PIXELS, classes)
    return replace(task, groups=person, about={"file": files})


@cache
def _read(root: Path) -> tuple[Tensor, np.ndarray, np.ndarray, np.ndarray]:
    """In order of file name: x, the name, its words (rows, 4), and which of the lists has the picture."""
    folder = locate("faces", root)
    listed = {name: part for part, file in enumerate(LISTS) for name in (folder / file).read_text().split()}
    paths = sorted(listed)
    files = [Path(path).name for path in paths]
    words = np.array([file.split("_")[: len(TARGETS)] for file in files])
    x = PIXELS.encode(np.stack([_parse(folder / path) for path in paths]))
    return x, np.array(files), words, np.array([listed[path] for path in paths])


def _parse(path: Path) -> np.ndarray:
    """What Pillow gives, without its loop in Python over each pixel of a PGM whose white is not 255.

    The checksum vouches for the layout: P5, width, height and white, then a byte a pixel to the end.
    """
    content = path.read_bytes()
    pixels = np.frombuffer(content[-PIXELS.inputs :], np.uint8).reshape(PIXELS.height, PIXELS.width)
    return np.round(pixels / int(content.split(maxsplit=4)[3]) * 255).clip(max=255)
