"""Choosing how to cut a network into tiles. The choice depends on its shape and recipe alone."""

from collections.abc import Iterator
from itertools import pairwise, product

from mlpkit.engines.fused.cuda.layout import Cut


def _ceiling(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _powers(size: int, least: int, most: int) -> tuple[int, ...]:
    """Falling powers of two from `most` to `least` that cover `size`."""
    whole, rest = divmod(-(-size // least) * least, most)
    return (most,) * whole + tuple(1 << bit for bit in reversed(range(rest.bit_length())) if rest >> bit & 1)


def row_cuts(sizes: tuple[int, ...]) -> Iterator[Cut]:
    for warps, width, vector, ahead, even in product(
        (1, 2, 4, 8, 16), (1, 2, 4, 8, 16, 32, 64, 128, 256, 512), (1, 2, 4), (True, False), (False, True)
    ):
        threads = 32 * warps
        if (
            not vector <= width <= threads * vector
            or width > max(_ceiling(size) for size in sizes[::2])
            or width == 1
        ):
            continue
        if width >= threads and sizes[0] % vector:
            continue
        tall = threads * vector // width
        widths = []
        for level, size in enumerate(sizes):
            if level % 2:
                widths.append(_powers(size, tall, tall if even else 1024))
            else:
                chunk = min(width, _ceiling(size)) if level and width >= 32 * vector else width
                widths.append((chunk,) * -(-size // chunk))
        yield Cut(1, warps, tuple(widths), vector, ahead)


def row_cost(cut: Cut, arrays: int) -> tuple[float, float]:
    threads, width = 32 * cut.warps, cut.widths[0][0]
    wide = width // cut.vector
    tall = threads // wide
    spans = [(wide, tall)[level % 2] for level in range(len(cut.widths))]
    held = [sum(-(-chunk // span) for chunk in level) for level, span in zip(cut.widths, spans)]
    lanes = [(min(wide, 32), max(1, 32 // wide))[level % 2] for level in range(len(cut.widths))]
    weights = sum(a * b for a, b in pairwise(held))
    registers = arrays * (weights + sum(held[1:])) + held[0] * (1 + cut.reads_ahead) + 2 * sum(held[1:]) + 30
    swaps = meets = 0
    for layer in range(len(held) - 1):
        for source, goal in ((layer, layer + 1), (layer + 1, layer))[: 1 + (layer > 0)]:
            times = len(set(cut.widths[source])) if len(set(cut.widths[source])) > 1 else 1
            swaps += times * held[goal] * (lanes[source].bit_length() - 1)
            meets += times * len(cut.widths[goal]) * (spans[source] > lanes[source])
    limit = min(255, 2048 // cut.warps)
    spilled = max(0, registers - limit)
    instructions = 4 * weights + 2 * swaps + 16 * sum(held[1:]) + 2 * held[0] + 60 + 4 * spilled
    latency = (
        400
        + 17 * swaps
        + 300 * meets
        + instructions * max(1, cut.warps / 4)
        + 25 * spilled
        + 300 * (not cut.reads_ahead)
    )
    programs = min(8, 65536 // (threads * min(limit, registers + 10)))
    return 8 / programs * max(latency, 1.3 * instructions * programs * cut.warps / 4) / 1980, registers


def dot_cuts(sizes: tuple[int, ...], rows: int) -> Iterator[Cut]:
    for warps, least, most in product((1, 2, 4, 8, 16), (16, 32, 64), (32, 64, 128, 256)):
        if least <= most:
            yield Cut(
                rows, warps, tuple(_powers(size, min(least, max(16, _ceiling(size))), most) for size in sizes)
            )


def cells(cut: Cut) -> int:
    return sum(sum(a) * sum(b) for a, b in pairwise(cut.widths))


def tiles(cut: Cut) -> int:
    return sum(len(a) * len(b) for a, b in pairwise(cut.widths))


def cut_for(sizes: tuple[int, ...], batch_size: int, adam: bool, double: bool) -> Cut | None:
    cuts = row_cuts(sizes) if batch_size < 8 else dot_cuts(sizes, 16 if batch_size <= 16 else 32)
    if double:
        cuts = row_cuts(sizes)
    if batch_size < 8 or double:
        return min((c for c in cuts if tiles(c) <= 32), key=lambda c: row_cost(c, (2 + adam) * (1 + double)))
    good = [c for c in cuts if cells(c) / c.warps / 32 < (40 if c.rows == 1 else 16) and tiles(c) < 24]
    return min(good, key=lambda c: (cells(c) * c.warps**0.5, tiles(c)), default=None)
