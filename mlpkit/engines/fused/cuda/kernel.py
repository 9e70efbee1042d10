"""The two Triton kernels, and how they are compiled. Each program takes one member from start to end.

`data` is x, targets, row weights, labels and the inputs' mean. A `lesson` is an epoch's work: the data, the rows
in the order shown, their count, and the key for dropout.
"""

from dataclasses import replace
from typing import Any

import triton
import triton.language as tl

from mlpkit.engines.fused.cuda.blocked import learn as learn_blocked
from mlpkit.engines.fused.cuda.blocked import score as score_blocked
from mlpkit.engines.fused.cuda.cuts import Cut
from mlpkit.engines.fused.cuda.layout import Layout
from mlpkit.engines.fused.cuda.parts import Tile, Tiles, shuffled
from mlpkit.engines.fused.cuda.resident import learn as learn_resident
from mlpkit.engines.fused.cuda.resident import load, store
from mlpkit.engines.fused.cuda.resident import score as score_resident

ALIGNED = ("packed", "history", "scratch", "x", "reach")


def constant(layout: Layout) -> Layout:
    """`layout` with each of its numbers marked as known when a kernel compiles. The interpreter needs no marks."""
    if triton.knobs.runtime.interpret:
        return layout

    def marked(value: Any) -> Any:
        return tuple(map(marked, value)) if isinstance(value, tuple) else tl.constexpr(value)

    return replace(layout, **{name: marked(value) for name, value in vars(layout).items()})


def options(cut: Cut) -> dict[str, int]:
    return {
        "num_warps": cut.warps,
        "num_stages": 1,
        "maxnreg": cut.registers,  # Told this, the assembler spills only the excess. Else it may spill everything.
        "sanitize_overflow": False,  # The hashes wrap on purpose.
        # A product fused into a sum across threads rounds differently in each. Their copies of a bias would
        # drift apart until the span's end, and so the span's length would change the bits.
        "enable_fp_fusion": False,
    }


def kernel(function: Any) -> Any:
    """Compiled once for a layout, whatever the other arguments. Those in ALIGNED always are."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    free = [name for name in names if name not in (*ALIGNED, "L")]
    return triton.jit(function, do_not_specialize=free, do_not_specialize_on_alignment=free)


@triton.jit
def _nth(base: Tile, number: Tile, cells: Tile, L: tl.constexpr) -> Tile:
    """Triton gives a thread as many neighbouring cells as it can prove aligned, so this sets that number."""
    return base + tl.multiple_of(number * cells, L.vector)


@triton.jit
def _own_rows(table: Tile, lists: Tile, longest: Tile, member: Tile) -> Tiles:
    """The member's rows, their count, and its bits as `shuffled` takes them."""
    own = lists + 3 * member
    return table + tl.load(own).to(tl.int64) * longest, tl.load(own + 1), tl.load(own + 2)


@triton.jit
def _shuffle(order: Tile, rows: Tile, count: Tile, key: Tile, bits: Tile, shuffle: Tile) -> None:
    tl.debug_barrier()  # No thread still reads the last epoch's order.
    for start in range(0, count, 256):
        position = start + tl.arange(0, 256)
        place = tl.where(shuffle != 0, shuffled(position, count, key, bits), position)
        tl.store(order + position, tl.load(rows + place, position < count), position < count)
    tl.debug_barrier()


@triton.jit
def _report(scores: Tile, tally: Tiles, count: Tile) -> None:
    loss = tl.sum(tl.sum(tally[0][0], 1), 0)
    for j in tl.static_range(1, len(tally[0])):
        loss += tl.sum(tl.sum(tally[0][j], 1), 0)
    tl.store(scores, loss / count)
    tl.store(scores + 1, tl.sum(tl.sum(tally[1], 1), 0).to(tl.float64) / count)


@triton.jit
def _copy(target: Tile, source: Tile, cells: Tile) -> None:
    for start in range(0, cells, 2048):
        cell = start + tl.arange(0, 2048)
        tl.store(target + cell, tl.load(source + cell, cell < cells), cell < cells)


@kernel
def train(
    packed: Tile, scratch: Tile, scores: Tile, cells: Tile, spare: Tile, x: Tile, targets: Tile, weights: Tile,
    labels: Tile, origin: Tile, table: Tile, longest: Tile, lists: Tile, steps: Tile, keys: Tile, rates: Tile,
    coefficients: Tile, history: Tile, kept: Tile, orders: Tile, reach: Tile, epochs: Tile, batch_size: Tile,
    shuffle: Tile, L: tl.constexpr,
) -> None:  # fmt: skip
    """packed: (members, weights and moments, cells). scratch: (members, spare). orders: (members, longest).

    The moments are updated in place, and history: (members, kept, cells) gets the last epochs' weights.
    reach: (cells,) is 0 for a weight outside its unit's receptive field.
    """
    member = tl.program_id(0).to(tl.int64)
    rows, count, bits = _own_rows(table, lists, longest, member)
    order, step = orders + member * longest, tl.load(steps + member)
    c: Tiles = ()
    for i in tl.static_range(9):
        c += (tl.load(coefficients + member * 9 + i),)
    c += (_nth(reach, 0 * member, cells, L),)
    own = member * (3 if L.adam else 2)
    home = _nth(packed, own, cells, L), _nth(packed, own + 1, cells, L), _nth(packed, own + 2, cells, L)
    if L.rows == 1:
        w = load(home[0], L)
        state = w, load(home[1], L), load(home[2], L) if L.adam else w

    for epoch in range(epochs):
        at = member * epochs + epoch
        key, rate = tl.load(keys + at), tl.load(rates + at)
        _shuffle(order, rows, count, key, bits, shuffle)
        lesson = ((x, targets, weights, labels, origin), order, count, key)
        if L.rows == 1:
            state, tally = learn_resident(state, lesson, batch_size, rate, step, c, L)
        else:
            tally = learn_blocked(home, lesson, _nth(scratch, member, spare, L), batch_size, rate, step, c, L)
        step += tl.cdiv(count, batch_size)
        _report(scores + 2 * at, tally, count)
        if epoch + kept >= epochs:
            slot = _nth(history, (member + 1) * kept + epoch - epochs, cells, L)
            if L.rows == 1:
                store(slot, state[0], L)
            else:
                _copy(slot, home[0], cells)

    if L.rows == 1:
        for i in tl.static_range(1, 3 if L.adam else 2):
            store(home[i], state[i], L)


@kernel
def score(
    packed: Tile, scratch: Tile, scores: Tile, cells: Tile, spare: Tile, x: Tile, targets: Tile, weights: Tile,
    labels: Tile, origin: Tile, table: Tile, longest: Tile, lists: Tile, L: tl.constexpr,
) -> None:  # fmt: skip
    member = tl.program_id(0).to(tl.int64)
    rows, count, _bits = _own_rows(table, lists, longest, member)
    lesson = ((x, targets, weights, labels, origin), rows, count, count)
    if L.rows == 1:
        tally = score_resident(load(_nth(packed, member, cells, L), L), lesson, L)
    else:
        tally = score_blocked(_nth(packed, member, cells, L), lesson, _nth(scratch, member, spare, L), L)
    _report(scores + 2 * member, tally, count)
