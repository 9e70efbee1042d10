"""A table's encoding as ONNX, with an input for each column."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import partial, reduce

import numpy as np

from mlpkit.data.tables.cells import MISSING, fold, key
from mlpkit.data.tables.column import TRUTH
from mlpkit.data.tables.encoding import LINEAR, PERIODS, Code, TableEncoding
from mlpkit.export.graph import Graph

SPACE = r"[\s\pZ]"
# Signs that `fold` spells out, such as ß as ss and ² as 2.
SIGNS = {
    fold(sign): sign
    for sign in [*map(chr, range(0xA1, 0x132)), "\N{TRADE MARK SIGN}", "\N{HORIZONTAL ELLIPSIS}"]
    if fold(sign) != sign.lower() or sign == "İ"
    if " " not in fold(sign)
}
PIECE = re.compile("|".join([*(re.escape(letters) for letters in SIGNS if len(letters) > 1), "."]), re.S)


def encoded_table(graph: Graph, encoding: TableEncoding) -> str:
    markers = [key(marker) for marker in encoding.schema.missing]
    inputs = [
        graph("Unsqueeze", value, [1])
        for code in encoding.codes
        if code.names
        for value in (_label if code.column.labelled else _number)(graph, code, markers)
    ]
    return graph("Concat", *inputs, axis=1)


def _number(graph: Graph, code: Code, markers: list[str]) -> Iterator[str]:
    """As `Code.encode`: each input, (rows,) float32."""
    value = graph.input(code.column.name, float)
    marked = [
        graph("Equal", value, np.float64(marker))
        for marker in markers
        if code.column.kind == "number" and re.fullmatch(r"-?\d+(\.\d+)?", marker)
    ]
    missing = reduce(partial(graph, "Or"), marked, graph("IsNaN", value))
    if code.scale:
        z = graph.cast(graph("Div", graph("Sub", value, np.float64(code.centre)), np.float64(code.scale)))
        excess = graph("Log", graph("Max", graph("Div", graph("Abs", z), LINEAR), 1.0))
        z = graph("Mul", graph("Clip", z, -LINEAR, LINEAR), graph("Add", excess, 1.0))
        yield graph("Where", missing, 0.0, z)
    for cycle in code.cycles:
        period = PERIODS[cycle]
        angle = graph("Mul", graph.cast(graph("Mod", value, np.float64(period), fmod=1)), 2 * np.pi / period)
        yield from (graph("Where", missing, 0.0, graph(wave, angle)) for wave in ("Sin", "Cos"))
    if code.flag:
        yield graph.cast(missing)


def _label(graph: Graph, code: Code, markers: list[str]) -> Iterator[str]:
    column = code.column
    text = graph.input(column.name, object)

    def spells(patterns: Iterable[str], flags: str = "(?i)") -> str:
        return graph("RegexFullMatch", text, pattern=f"{flags}{SPACE}*(?:{'|'.join(patterns)}){SPACE}*")

    words = sorted(MISSING - {"-"} if column.signs else MISSING)
    missing = graph("And", spells(map(_letters, words)), graph("Not", spells(["Na"], "")))  # sodium
    if markers:
        missing = graph("Or", missing, spells(map(_spellings, markers)))
    present, levels = graph("Not", missing), []
    for level in code.levels:
        keys = [word for word in dict.fromkeys([level, *TRUTH]) if column.level(word) == level]
        levels.append(graph.cast(graph("And", present, spells(map(_spellings, keys)))))
    if code.level_values:
        terms = (graph("Mul", *pair) for pair in zip(levels, code.level_values, strict=True))
        levels = [reduce(partial(graph, "Add"), terms)]
    yield from levels
    if code.flag:
        yield graph.cast(missing)


def _spellings(label: str) -> str:
    """An RE2 pattern for the texts that `key` turns into `label`. ONNX has no other way to ignore case."""
    if whole := re.fullmatch(r"(-?)(\d+)", label):
        return rf"\+?{whole[1]}0*{whole[2]}(?:[.,]0?0?)?"
    if re.fullmatch(r"-?\d+\.\d+", label):
        return label.replace(".", "[.,]")
    return _letters(label) + r"\.?" * label[-1:].isalpha()


def _letters(text: str) -> str:
    patterns = []
    for piece in PIECE.findall(text):
        forms = dict.fromkeys([piece, unicodedata.normalize("NFD", piece), SIGNS.get(piece, piece)])
        escaped = ("".join(rf"\x{{{ord(letter):x}}}" for letter in form) for form in forms)
        patterns.append(f"{SPACE}+" if piece == " " else f"(?:{'|'.join(escaped)})")
    return "".join(patterns)
