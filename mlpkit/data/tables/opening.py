"""Choose a table's reader from its first bytes, since extensions often lie."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from mlpkit.data.tables.delimited import open_delimited
from mlpkit.data.tables.frames import open_frame, open_parquet
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.tables.source import Source
from mlpkit.errors import InputError

_PACKED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"7z\xbc\xaf", b"\x28\xb5\x2f\xfd")


def open_table(data: object, options: FileOptions, expected: Collection[str] | None = None) -> Source:
    """Open a path, a DataFrame or an array. `expected` names the columns that a trained model needs."""
    if not isinstance(data, str | os.PathLike):
        return open_frame(data)
    path = Path(data).expanduser()
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a pipe. Give the path of a table's file.")
    try:
        with path.open("rb") as file:
            start = file.read(2**16)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not start.strip():
        raise InputError(f"{path.name} is empty.")
    if start.startswith(_PACKED):
        raise InputError(f"{path.name} is compressed. Unpack it first.")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from mlpkit.data.tables.workbook import open_workbook

        return open_workbook(path, options, expected)
    if options.sheet is not None:
        raise InputError(f"sheet is set, but {path.name} is not a workbook.")
    if start.startswith(b"PAR1\x15"):
        return open_parquet(path)
    if path.suffix.lower() == ".arff" or (b"@" in start and re.search(rb"(?im)^@relation\s", start)):
        from mlpkit.data.tables.weka import open_arff

        return open_arff(path, options)
    return open_delimited(path, options, expected)
