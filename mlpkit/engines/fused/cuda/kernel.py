"""The two Triton kernels. Each program takes one member, and keeps it in registers from start to end."""

from typing import Any

import triton
import triton.language as tl

from mlpkit.engines.fused.cuda.layout import Layout
from mlpkit.engines.fused.cuda.passes import (
    Tile,
    Tiles,
    add_gradient,
    answer,
    backward,
    chance,
    forward,
    gather,
    output_errors,
    rules,
    units,
)

shuffled, sgd_start, sgd_step = chance.shuffled, rules.sgd_start, rules.sgd_step
adam_moments, adam_step = rules.adam_moments, rules.adam_step

COEFFICIENTS = tl.constexpr(9)
ALIGNED = ("packed", "history", "x")


def constant(layout: Layout) -> Layout:
    """`layout` with each of its numbers marked as known when a kernel compiles. The interpreter needs no marks."""
    if triton.knobs.runtime.interpret:
        return layout

    def marked(value: Any) -> Any:
        return tuple(map(marked, value)) if isinstance(value, tuple) else tl.constexpr(value)

    return Layout(**{name: marked(value) for name, value in vars(layout).items()})


def options(warps: int) -> dict[str, int]:
    """Told its limit of registers, the assembler spills only the excess; otherwise it may give up on them all."""
    return {"num_warps": warps, "num_stages": 1, "maxnreg": min(255, 2048 // warps)}


def kernel(function: Any) -> Any:
    """Compiled once for a layout, whatever the other arguments. `packed`, `history` and `x` are always aligned."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    free = [name for name in names if name not in (*ALIGNED, "L")]
    return triton.jit(function, do_not_specialize=free, do_not_specialize_on_alignment=free)


@triton.jit
def _cells(L: tl.constexpr, tile: tl.constexpr) -> Tiles:
    """A tile's row numbers, column numbers, and places in a packed member."""
    rows, columns = tl.arange(0, L.shapes[tile][0])[:, None], tl.arange(0, L.shapes[tile][1])[None, :]
    return rows, columns, L.offsets[tile] + rows * L.shapes[tile][1] + columns


@triton.jit
def _member(packed: Tile, number: Tile, cells: Tile, L: tl.constexpr) -> Tile:
    """Triton gives a thread as many neighbouring cells as it can prove aligned, so this sets that number."""
    return packed + tl.multiple_of(number * cells, L.vector)


@triton.jit
def load(source: Tile, L: tl.constexpr) -> Tiles:
    tiles: Tiles = ()
    for t in tl.static_range(L.tiles):
        tile = tl.load(source + _cells(L, t)[2])
        tiles += (tl.sum(tile, L.folded[t], keep_dims=True) if L.folded[t] >= 0 else tile,)
    return tiles


@triton.jit
def store(target: Tile, tiles: Tiles, L: tl.constexpr) -> None:
    for t in tl.static_range(L.tiles):
        cells = _cells(L, t)
        tl.store(
            target + cells[2],
            tl.where(cells[L.folded[t]] == 0, tiles[t], 0.0) if L.folded[t] >= 0 else tiles[t],
        )


@triton.jit
def _positions(start: Tile, L: tl.constexpr, level: tl.constexpr) -> Tile:
    if L.rows > 1:
        start = start + tl.expand_dims(tl.arange(0, L.rows), L.axes[level])
    return start


@triton.jit
def _row(order: Tile, start: Tile, count: Tile, L: tl.constexpr) -> Tile:
    """Past the end, the last row again: it is given no weight."""
    return tl.load(order + tl.minimum(_positions(start, L, 0), count - 1))


@triton.jit
def _centred(x: Tiles, w: Tiles, origin: Tile, L: tl.constexpr) -> Tiles:
    """RBF inputs and centres measured from the data's middle, which keeps |x|² - 2xc + |c|² precise."""
    if L.rbf:
        middle = gather(origin, tl.zeros((), tl.int32), L, 0)
        inputs: Tiles = ()
        tiles: Tiles = ()
        for i in tl.static_range(L.chunks[0]):
            inputs += (x[i] - middle[i],)
            for _ in tl.static_range(L.chunks[1]):
                tiles += (w[len(tiles)] - (middle[i] if L.rows == 1 else tl.trans(middle[i])),)
        for tile in tl.static_range(L.first_bias[0], L.tiles):
            tiles += (w[tile],)
        x, w = inputs, tiles
    return x, w


@triton.jit
def present(
    w: Tiles, g: Tiles, tally: Tiles, ahead: Tiles, data: Tiles, order: Tile, count: Tile, start: Tile, end: Tile,
    share: Tile, key: Tile, L: tl.constexpr, learn: tl.constexpr,
) -> Tiles:  # fmt: skip
    """Show the rows from `start`, short of `end`. Adds `share` of their gradient to `g`, and their scores to `tally`.

    `ahead` was read a step early, so as not to wait for memory: these rows' numbers or, where the layout
    `reads_ahead`, this row's number, its inputs and the next row's number.
    """
    x_table, target_table, weights, labels, origin = data
    if L.reads_ahead:
        row, x, following = ahead
        ahead = (following, gather(x_table, following, L, 0), _row(order, start + 2, count, L))
    else:
        row, x = ahead, gather(x_table, ahead, L, 0)
        ahead = _row(order, tl.minimum(start + L.rows, end), count, L)
    position = _positions(start, L, 0)
    target, label = gather(target_table, row, L, L.layers), tl.load(labels + row)
    weight = tl.where(position < end, tl.load(weights + row), 0.0)

    x, w = _centred(x, w, origin, L)
    values, inputs, nets = forward(x, w, key, position, L)
    losses, errors = output_errors(nets[L.layers - 1], target, L)
    summed: Tiles = ()
    delta: Tiles = ()
    for j in tl.static_range(L.chunks[L.layers]):
        summed += (tally[0][j] + (losses[j] * weight).to(tl.float64),)
        delta += (errors[j] * (weight * share),)
    if learn:
        g = add_gradient(g, w, inputs, nets, backward(delta, values, w, key, position, L), L)
    hit = (answer(nets[L.layers - 1], L) == label) & (position < end)  # Last, where it holds nothing up.
    return g, (summed, tally[1] + hit.to(tl.int32)), ahead


@triton.jit
def _begin(data: Tiles, order: Tile, count: Tile, L: tl.constexpr) -> Tiles:
    """An empty tally, and what is read ahead of the first row."""
    zero = tl.zeros((), tl.int32)
    nothing = _positions(zero, L, 0) * 0
    losses: Tiles = ()
    for j in tl.static_range(L.chunks[L.layers]):
        losses += ((nothing * units(L, L.layers, j)).to(tl.float64),)
    row = _row(order, zero, count, L)
    ahead = (row, gather(data[0], row, L, 0), _row(order, zero + 1, count, L)) if L.reads_ahead else row
    return (losses, nothing + tl.zeros((1, 1), tl.int32)), ahead


@triton.jit
def _report(scores: Tile, tally: Tiles, count: Tile) -> None:
    loss = tl.sum(tl.sum(tally[0][0], 1), 0)
    for j in tl.static_range(1, len(tally[0])):
        loss += tl.sum(tl.sum(tally[0][j], 1), 0)
    tl.store(scores, loss / count)
    tl.store(scores + 1, tl.sum(tl.sum(tally[1], 1), 0).to(tl.float64) / count)


@triton.jit
def _shuffle(order: Tile, rows: Tile, count: Tile, key: Tile, bits: Tile, shuffle: Tile) -> None:
    tl.debug_barrier()  # No thread still reads the last epoch's order.
    for start in range(0, count, 256):
        position = start + tl.arange(0, 256)
        place = tl.where(shuffle != 0, shuffled(position, count, key, bits), position)
        tl.store(order + position, tl.load(rows + place, position < count), position < count)
    tl.debug_barrier()


@triton.jit
def _update(
    w: Tiles, m: Tiles, v: Tiles, g: Tiles, rate: Tile, step: Tile, c: Tiles, L: tl.constexpr
) -> Tiles:
    new_w: Tiles = ()
    if L.adam:
        beta1, _, decay, beta2, rest1, rest2, log1, log2, epsilon = c
        root = tl.sqrt(1.0 - tl.exp(step.to(rate.dtype) * log2))
        size = rate * root / (1.0 - tl.exp(step.to(rate.dtype) * log1))
        new_m: Tiles = ()
        new_v: Tiles = ()
        for t in tl.static_range(L.tiles):
            mean, square = adam_moments(g[t], m[t], v[t], beta1, beta2, rest1, rest2)
            shrink = 1.0 - rate * decay if L.decays[t] else 1.0
            new_w += (adam_step(w[t], mean, square, shrink, size, epsilon * root),)
            new_m, new_v = new_m + (mean,), new_v + (square,)
    else:
        for t in tl.static_range(L.tiles):
            new_w += (sgd_step(w[t], g[t], rate),)
        new_m, new_v = g, v
    return new_w, new_m, new_v


@triton.jit
def _opening(w: Tiles, m: Tiles, c: Tiles, L: tl.constexpr) -> Tiles:
    """What a batch's gradient is summed onto."""
    g: Tiles = ()
    for t in tl.static_range(L.tiles):
        if L.adam:
            g += (c[1] * w[t] if L.decays[t] and L.penalty else tl.zeros_like(w[t]),)
        else:
            g += (sgd_start(w[t], m[t], c[0], c[1]) if L.decays[t] and L.penalty else c[0] * m[t],)
    return g


@kernel
def train(
    packed: Tile, history: Tile, scores: Tile, cells: Tile, x: Tile, targets: Tile,
    row_weights: Tile, labels: Tile, origin: Tile, table: Tile, orders: Tile, lists: Tile, steps: Tile, keys: Tile,
    rates: Tile, coefficients: Tile, longest: Tile, epochs: Tile, batch_size: Tile, shuffle: Tile,
    kept: Tile, L: tl.constexpr,
) -> None:  # fmt: skip
    """packed: (members, weights and moments, cells). history: (members, kept, cells) gets the last epochs' weights.

    `lists` gives each member's row of `table`, its count and that count's bits. `orders` is scratch.
    """
    member = tl.program_id(0).to(tl.int64)
    data = (x, targets, row_weights, labels, origin)
    rows = table + tl.load(lists + 3 * member).to(tl.int64) * longest
    count, bits = tl.load(lists + 3 * member + 1), tl.load(lists + 3 * member + 2)
    order = orders + member * longest
    step = tl.load(steps + member)
    c: Tiles = ()
    for i in tl.static_range(COEFFICIENTS):
        c += (tl.load(coefficients + member * COEFFICIENTS + i),)
    own = member * (3 if L.adam else 2)
    w, m = load(_member(packed, own, cells, L), L), load(_member(packed, own + 1, cells, L), L)
    v = load(_member(packed, own + 2, cells, L), L) if L.adam else step

    for epoch in range(epochs):
        at = member * epochs + epoch
        key, rate = tl.load(keys + at), tl.load(rates + at)
        _shuffle(order, rows, count, key, bits, shuffle)
        tally, ahead = _begin(data, order, count, L)
        for first in range(0, count, batch_size):
            end = tl.minimum(first + batch_size, count)
            share = 1.0 / (end - first).to(rate.dtype) if L.accumulates or L.rows > 1 else 1.0
            g = _opening(w, m, c, L)
            if L.accumulates:
                for start in range(first, end, L.rows):
                    g, tally, ahead = present(
                        w, g, tally, ahead, data, order, count, start, end, share, key, L, True
                    )
            else:
                g, tally, ahead = present(
                    w, g, tally, ahead, data, order, count, first, end, share, key, L, True
                )
            step += 1
            w, m, v = _update(w, m, v, g, rate, step, c, L)
        _report(scores + 2 * at, tally, count)
        if epoch + kept >= epochs:
            store(_member(history, (member + 1) * kept + epoch - epochs, cells, L), w, L)

    store(_member(packed, own + 1, cells, L), m, L)
    if L.adam:
        store(_member(packed, own + 2, cells, L), v, L)


@kernel
def score(
    packed: Tile, scores: Tile, cells: Tile, x: Tile, targets: Tile, row_weights: Tile, labels: Tile, origin: Tile,
    table: Tile, lists: Tile, longest: Tile, L: tl.constexpr,
) -> None:  # fmt: skip
    member = tl.program_id(0).to(tl.int64)
    data = (x, targets, row_weights, labels, origin)
    rows = table + tl.load(lists + 3 * member).to(tl.int64) * longest
    count = tl.load(lists + 3 * member + 1)
    w = load(_member(packed, member, cells, L), L)
    tally, ahead = _begin(data, rows, count, L)
    for start in range(0, count, L.rows):
        _, tally, ahead = present(
            w, count, tally, ahead, data, rows, count, start, count, 1.0, count, L, False
        )
    _report(scores + 2 * member, tally, count)
