"""Weka's ARFF files, dense or sparse."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import arff

from mlpkit.data.tables.delimited import find_encoding, open_text, read_line
from mlpkit.data.tables.limits import check_width
from mlpkit.data.tables.names import distinct_names
from mlpkit.data.tables.options import FileOptions
from mlpkit.data.tables.source import Chunk, Source, chunk_rows
from mlpkit.errors import InputError

_ATTRIBUTE = re.compile(r"""(?i)\s*(@attribute\s+(?:'[^']*'|"[^"]*"|[^\s{]+))\s*(.*?)\s*""")


def open_arff(path: Path, options: FileOptions) -> Source:
    encoding = options.encoding or find_encoding(path)
    with _decoded(path, encoding) as (attributes, _):
        check_width(path.name, len(attributes))

    def chunks() -> Iterator[Chunk]:
        with _decoded(path, encoding) as (_, rows):
            while block := list(islice(rows, chunk_rows(len(attributes)))):
                yield Chunk.from_rows(
                    [number for number, _ in block], [row for _, row in block], len(attributes)
                )

    declared = {index: "category" for index, (_, kind) in enumerate(attributes) if isinstance(kind, list)}
    return Source(
        path.name, distinct_names([name for name, _ in attributes]), True, chunks, "ARFF", None, declared
    )


@contextmanager
def _decoded(path: Path, encoding: str) -> Iterator[tuple[list, Iterator[tuple[int, list]]]]:
    number = 0

    def lines() -> Iterator[str]:
        nonlocal number
        while line := read_line(file):
            number += 1
            yield _declaration(line) if line.lstrip().startswith("@") else line

    with open_text(path, encoding) as file:
        try:
            content = arff.load(lines(), return_type=arff.DENSE_GEN)
            yield content["attributes"], ((number, row) for row in content["data"])
        except (InputError, UnicodeError):
            raise
        except (arff.ArffException, ValueError) as error:
            problem = re.sub(r"(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
            raise InputError(
                f"{path.name}, line {number} is not valid ARFF ({problem}). Correct it."
            ) from None


def _declaration(line: str) -> str:
    """liac-arff cuts the fraction off an `integer`, knows no `date`, and wants spaces between words."""
    line = line.replace("\t", " ")
    if not (attribute := _ATTRIBUTE.fullmatch(line)):
        return "@relation table" if line.lstrip().lower().startswith("@relation") else line
    kind = re.sub(
        r"(?i)^(integer|real|numeric)\b.*", "real", re.sub(r"(?i)^date\b.*", "string", attribute[2])
    )
    return f"{attribute[1]} {kind}"
