"""The task made from a user's pictures, a folder a class."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import combinations
from pathlib import Path

import numpy as np
import torch

from mlpkit.data.decoding import Classes
from mlpkit.data.pictures import resized_colours
from mlpkit.data.pixels import Photo
from mlpkit.data.splits import check_shares, hold_out, shuffler
from mlpkit.data.tables.limits import MAX_CLASSES, check_limit
from mlpkit.data.task import Origin, Task
from mlpkit.errors import InputError

MAX_VALUES = 2**30  # pictures × 3 × height × width, held as float32
FEW_DISTINCT = 3  # pictures a class: one for each part of a split
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
    # Pillow needs a plugin for these. An error is better than leaving a phone's photos out.
    *(".heic", ".heif"),
)
PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}

Folder = str | os.PathLike[str]


def images(
    path: Folder,
    size: int | Sequence[int] = 32,
    split_seed: int = 0,
    *,
    colour: bool | None = None,
    validation: float = 0.15,
    test: float = 0.2,
) -> Task:
    """Read, resize and split the pictures under `path`. docs/images.md explains each option."""
    height, width = _sides(size)
    if colour not in (None, True, False):
        raise InputError(f"colour must be true, false or null, got {colour!r}.")
    shares = {"test": test, "validation": validation}
    check_shares(validation, test)
    generator, root = shuffler(split_seed), _folder(path)
    paths: list[str] = []
    labels: list[str] = []
    parts, strays = {}, Counter[str]()
    for part, folder in _parts(root).items():
        found, named = labelled_pictures(folder, strays)
        parts[part] = np.arange(len(paths), len(paths) + len(found))
        paths, labels = paths + found, labels + named
    trained = {labels[row] for row in parts["train"]}
    if len(trained) < 2:
        raise InputError(f"{root} has pictures of one class, {labels[0]!r}. Give each class its own folder.")
    if unknown := set(labels) - trained:
        raise InputError(f"The class {min(unknown)!r} has no training pictures in {root}. Add some.")
    check_limit("pixel values", len(paths) * 3 * height * width, MAX_VALUES, "Choose a smaller size.")

    classes, y = Classes.learn(labels)
    colours = resized_colours(paths, height, width)
    original = _originals(colours, y)
    copies = int((original != np.arange(len(paths))).sum())
    for own, later in combinations([part for part in ("train", "validation", "test") if part in parts], 2):
        parts[own] = parts[own][~np.isin(original[parts[own]], original[parts[later]])]
        if not len(parts[own]):
            raise InputError(
                f"Each {own} picture in {root} is also a {later} picture. Keep each in one folder."
            )
    leaked, left = len(paths) - sum(map(len, parts.values())), 1.0
    for part, share in shares.items():
        if part not in parts:
            rows = parts["train"]
            _, held = hold_out(np.unique(original[rows]), share / left, generator, strata=y)
            leaves = np.isin(original[rows], held)
            parts["train"], parts[part] = rows[~leaves], rows[leaves]
            left -= share
    encoding = Photo.learn(colours, np.concatenate([parts["train"], parts["validation"]]), colour)
    origin = Origin(
        files=tuple(paths),
        file=np.arange(len(paths)),
        rows=np.ones(len(paths), int),
        targets=("class",),
        account=_account(Counter(labels), strays, copies, leaked, encoding),
        groups=original if copies else None,
        times=None,
    )
    x = encoding.standardise(colours)
    task = Task.from_rows(x, torch.from_numpy(y), **parts, encoding=encoding, decoding=classes)
    return replace(task, origin=origin)


def labelled_pictures(path: Folder, strays: Counter[str] | None = None) -> tuple[list[str], list[str]]:
    """The pictures in the folders under `path`, and for each its folder's name. `strays` counts the rest."""
    root = _folder(path)
    check_limit(
        f"classes in {root}", len(_folders_in(root)), MAX_CLASSES, "Each folder in it is taken as a class."
    )
    files, names = [], []
    for file in _files_in(root):
        name, *below = file.parts[len(root.parts) :]
        if below and file.suffix.lower() in EXTENSIONS:
            files.append(str(file))
            names.append(name)
        elif strays is not None:
            strays[file.suffix.lower()] += 1
    if not files:
        raise InputError(
            f"{root} has no folders with pictures. Give each class a folder in it, as in cats/1.jpg."
        )
    return files, names


def pictures_in(path: Folder) -> list[str]:
    """Every picture under a folder, at any depth, in order of name."""
    return [str(file) for file in _files_in(_folder(path)) if file.suffix.lower() in EXTENSIONS]


def _files_in(folder: Path) -> Iterator[Path]:
    """`rglob` would pass over linked folders, and those that it cannot read, without a word."""
    for path in map(folder.joinpath, _visible(folder)):
        if not path.is_dir():
            yield path
        elif path.is_symlink() and folder.resolve().is_relative_to(path.resolve()):
            raise InputError(f"{path} links to a folder that it is in. Remove the link.")
        else:
            yield from _files_in(path)


def _originals(colours: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each row, the first with the same pixels and class. A tested copy would flatter a model."""
    first: dict[tuple[bytes, int], int] = {}
    keys = ((sha256(pixels).digest(), label) for pixels, label in zip(colours, y.tolist(), strict=True))
    original = np.array([first.setdefault(key, row) for row, key in enumerate(keys)])
    # Where nearly all are copies, as with plain tiles, repeats are what the model will meet.
    return original if len(first) >= FEW_DISTINCT * (y.max() + 1) else np.arange(len(y))


def _sides(size: int | Sequence[int]) -> tuple[int, int]:
    sides = list(size) if isinstance(size, Sequence) and not isinstance(size, str) else [size, size]
    if len(sides) != 2:
        raise InputError(f"size must be one number, or a height and a width, got {size!r}.")
    grid = Photo(*sides)  # type: ignore[arg-type]
    return grid.height, grid.width


def _folder(path: Folder) -> Path:
    if not isinstance(path, str | os.PathLike) or not Path(path).expanduser().is_dir():
        raise InputError(f"{path} is not a folder. Give one that holds a folder of pictures for each class.")
    return Path(path).expanduser()


def _parts(root: Path) -> dict[str, Path]:
    """The user's own split, where `root` holds folders such as train and test with classes in them."""
    names = _folders_in(root)
    parts = {PARTS[name.lower()]: root / name for name in names if name.lower() in PARTS}
    if "train" not in parts or not _folders_in(parts["train"]):
        return {"train": root}
    if len(parts) == len(names):
        return parts
    if len(parts) > 1:
        other = next(name for name in names if root / name not in parts.values())
        raise InputError(
            f"{root} holds a split into {' and '.join(parts)}, but also {other!r}. Move that out."
        )
    return {"train": root}  # Trains, beside cars and planes.


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _visible(folder: Path) -> list[str]:
    try:
        return sorted(entry.name for entry in folder.iterdir() if not _hidden(entry.name))
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from error


def _folders_in(root: Path) -> list[str]:
    return [name for name in _visible(root) if (root / name).is_dir()]


def _account(counts: Counter[str], strays: Counter[str], copies: int, leaked: int, encoding: Photo) -> str:
    channels, height, width = encoding.shape
    shown = ", ".join(f"{name} ({count:,})" for name, count in sorted(counts.items())[:20])
    lines = [
        f"{counts.total():,} pictures, in {'colour' if channels == 3 else 'grey'} at {width}×{height} pixels",
        f"{len(counts):,} classes: {shown}{', ...' * (len(counts) > 20)}",
    ]
    if copies:
        lines.append(f"{copies:,} are copies of others, and stay on their side of the split")
    if leaked:
        lines.append(f"Left out {leaked:,} that are also among the test or validation pictures")
    if strays:
        kinds = ", ".join(
            f"{count:,} {suffix or 'with no extension'}" for suffix, count in strays.most_common(8)
        )
        lines.append(f"Left out, as not pictures in a class's folder: {kinds}")
    return "\n".join(lines)
