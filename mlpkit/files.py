"""Write a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from mlpkit.errors import InputError


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """An open file that takes the place of `path` once the block has ended well. Makes missing folders."""
    path = Path(path)
    draft = path.parent / f".{uuid4().hex}.part"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot write {path}: {cause}. Choose a writable place with free space.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_whole(path: str | os.PathLike[str], content: bytes | str) -> None:
    """Text is written as UTF-8."""
    with writing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
