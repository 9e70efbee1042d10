"""Choosing how to cut a network into tiles, whose sides Triton needs to be powers of two.

The choice depends on shape and recipe alone, so a member's bits never depend on its population. It is made by
rough counts of an H100's cycles, and not by timing: each cut tried would take seconds to compile.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import ClassVar, NamedTuple

REGISTERS = 65536  # Of one processor.
HERTZ = 1.98e9
MAX_TILES = 32  # More take too long to compile.
MAX_SPILLED = 110  # Registers a thread. More no longer fit the processor's own cache.
MAX_LAYERS = 8
MAX_OUTPUTS = 128
MAX_BATCH = 2048
MAX_WORK = 2**25  # Weights × batch rows. A larger step is better spread over the whole card.


class Cost(NamedTuple):
    """One processor takes `at_once` members through a step in `seconds`."""

    seconds: float
    at_once: int


@dataclass(frozen=True)
class RowCut:
    """For `resident`. Even levels are cut into equal chunks, so that all tiles spread alike over the threads."""

    rows: ClassVar[int] = 1
    warps: int
    widths: tuple[tuple[int, ...], ...]  # By level, then chunk.
    vector: int  # Neighbouring weights that one thread holds.
    reads_ahead: bool  # Whether to spend registers on the next row's inputs.

    @property
    def registers(self) -> int:
        return min(255, REGISTERS // (32 * self.warps))

    @property
    def tiles(self) -> int:
        return sum(len(inputs) * len(outputs) for inputs, outputs in pairwise(self.widths))

    def cost(self, batch_size: int, adam: bool, double: bool) -> Cost:
        threads, levels = 32 * self.warps, range(len(self.widths))
        across = self.widths[0][0] // self.vector
        spans = [(across, threads // across)[level % 2] for level in levels]  # Threads along a level.
        lanes = [
            (min(across, 32), max(1, 32 // across))[level % 2] for level in levels
        ]  # Of those, in one warp.
        held = [sum(-(-chunk // spans[level]) for chunk in self.widths[level]) for level in levels]
        weights, units = sum(a * b for a, b in pairwise(held)), sum(held[1:])
        arrays = 2 + adam + (adam and batch_size > 1)
        needed = (1 + double) * (
            arrays * (weights + units) + held[0] * (1 + self.reads_ahead) + 2 * units
        ) + 30
        spilled = max(0, needed - self.registers)
        if spilled > MAX_SPILLED:
            return Cost(math.inf, 1)

        swaps = meetings = 0  # Within a warp, and between warps.
        for source, goal in [*pairwise(levels), *pairwise(reversed(levels[1:]))]:
            sums = len(set(self.widths[source]))
            swaps += sums * held[goal] * (lanes[source].bit_length() - 1)
            meetings += sums * len(self.widths[goal]) * (spans[source] > lanes[source])
        update = (12 if adam else 2) / batch_size
        instructions = (2 + update) * weights + 2 * swaps + 16 * units + 2 * held[0] + 60 + 4 * spilled
        waiting = 400 + 17 * swaps + 300 * meetings + 25 * spilled + 300 * (not self.reads_ahead)
        at_once = min(8, REGISTERS // (threads * min(self.registers, needed + 10)))
        cycles = max(
            waiting + instructions * max(1, self.warps / 4), 1.3 * instructions * at_once * self.warps / 4
        )
        return Cost(batch_size * cycles / HERTZ, at_once)


@dataclass(frozen=True)
class BlockCut:
    """For `blocked`."""

    rows: int
    warps: int
    blocks: tuple[tuple[int, int], ...]  # By layer: a tile's outputs and inputs.
    sizes: tuple[int, ...]
    precision: str = "tf32x3"
    stages: int = 1
    registers: int = 255

    def cost(self, batch_size: int, adam: bool, double: bool) -> Cost:
        tiles = sum(
            math.ceil(inputs / block[1]) * math.ceil(outputs / block[0])
            for (inputs, outputs), block in zip(pairwise(self.sizes), self.blocks, strict=True)
        )
        return Cost((4e-6 + tiles * 3e-6) * math.ceil(batch_size / self.rows), 2)


Cut = RowCut | BlockCut


def _ceiling(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _powers(size: int, least: int) -> tuple[int, ...]:
    """Falling powers of two, none below `least`, that cover `size`."""
    padded = -(-size // least) * least
    return tuple(1 << bit for bit in reversed(range(padded.bit_length())) if padded >> bit & 1)


def row_cuts(sizes: tuple[int, ...]) -> Iterator[RowCut]:
    widest = max(2, *map(_ceiling, sizes[::2]))
    for warps, bit, vector in product((1, 2, 4, 8, 16), range(1, widest.bit_length()), (1, 2, 4)):
        threads, width = 32 * warps, 1 << bit
        # Inputs read by all threads at once must be as aligned as the weights.
        if not vector <= width <= threads * vector or (width >= threads and sizes[0] % vector):
            continue
        widths = []
        for level, size in enumerate(sizes):
            chunk = min(width, _ceiling(size)) if level and width >= 32 * vector else width
            widths.append(
                _powers(size, threads * vector // width) if level % 2 else (chunk,) * -(-size // chunk)
            )
        yield from (RowCut(warps, tuple(widths), vector, ahead) for ahead in (True, False))


def block_cut(
    sizes: tuple[int, ...], rows: int, warps: int = 4, tall: int = 128, area: int = 4096, deep: int = 128
) -> BlockCut:
    blocks = []
    for layer, (inputs, outputs) in enumerate(pairwise(sizes), start=2):
        height = max(16, _ceiling(outputs) if layer == len(sizes) else min(tall, _ceiling(outputs)))
        blocks.append((height, max(16, min(area // height, deep, _ceiling(inputs)))))
    return BlockCut(rows, warps, tuple(blocks), sizes)


@functools.lru_cache(maxsize=1024)
def cut_for(sizes: tuple[int, ...], batch_size: int, adam: bool, double: bool) -> Cut | None:
    """The cut that trains most members a second, or None if the network is too large for any."""
    if len(sizes) > MAX_LAYERS + 1:
        return None
    cuts: list[Cut] = [cut for cut in row_cuts(sizes) if cut.tiles <= MAX_TILES]
    work = sum(inputs * outputs for inputs, outputs in pairwise(sizes)) * max(batch_size, 64)
    if not double and sizes[-1] <= MAX_OUTPUTS and batch_size <= MAX_BATCH and work <= MAX_WORK:
        cuts.append(block_cut(sizes, 16 if batch_size <= 16 else 32))
    costs = {cut: cut.cost(batch_size, adam, double) for cut in cuts}
    best = min(costs, key=lambda cut: costs[cut].seconds / costs[cut].at_once, default=None)
    return best if best and costs[best].seconds < math.inf else None
