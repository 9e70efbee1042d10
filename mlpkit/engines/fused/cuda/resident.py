"""A network held in registers, and shown one row at a time.

A level's values are a row vector on even levels and a column on odd ones. Each product is then a sum along one
side of a weight tile, and no value moves between threads to change its shape. `w` is every weight tile.
"""

import triton
import triton.language as tl

from mlpkit.engines.fused.cuda.parts import (
    Tile,
    Tiles,
    across,
    activate,
    back,
    dropped,
    empty_tally,
    exp,
    gather,
    opening,
    output_errors,
    pace,
    reached,
    real,
    stepped,
    tallied,
    units,
    wanted,
)


@triton.jit
def _cells(L: tl.constexpr, tile: tl.constexpr) -> Tiles:
    """A tile's row numbers, column numbers, and places in a packed member."""
    rows, columns = tl.arange(0, L.shapes[tile][0])[:, None], tl.arange(0, L.shapes[tile][1])[None, :]
    return rows, columns, L.offsets[tile] + rows * L.shapes[tile][1] + columns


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
        tile = tl.where(cells[L.folded[t]] == 0, tiles[t], 0.0) if L.folded[t] >= 0 else tiles[t]
        tl.store(target + cells[2], tile)


@triton.jit
def _forward(x: Tiles, w: Tiles, key: Tile, position: Tile, L: tl.constexpr) -> Tiles:
    """By level, the units' values; and by layer, what it receives of them and its net inputs."""
    values: Tiles = (x,)
    inputs: Tiles = ()
    nets: Tiles = ()
    for layer in tl.static_range(L.layers):
        received: Tiles = ()
        for i in tl.static_range(L.chunks[layer]):
            received += (dropped(values[layer][i], key, position, units(L, layer, i), L, layer),)
        net: Tiles = ()
        value: Tiles = ()
        for j in tl.static_range(L.chunks[layer + 1]):
            terms: Tiles = ()
            for i in tl.static_range(L.chunks[layer]):
                a, b = received[i], w[L.first[layer] + i * L.chunks[layer + 1] + j]
                terms += ((a - b) * (a - b) if L.rbf and layer == 0 else a * b,)
            total, bias = across(terms, "sum", L, layer), w[L.first_bias[layer] + j]
            if L.rbf and layer == 0:  # The net input is |x - centre|² / width², and the bias is log(width).
                net += (total * exp(-2.0 * bias),)
                value += (real(exp(-0.5 * net[j]), 0.0, L, 1, j),)
            else:
                net += (total + bias,)
                value += (real(activate(net[j], L.activation), 0.0, L, layer + 1, j),)
        values, inputs, nets = values + (value,), inputs + (received,), nets + (net,)
    return values, inputs, nets


@triton.jit
def _backward(delta: Tiles, values: Tiles, w: Tiles, key: Tile, position: Tile, L: tl.constexpr) -> Tiles:
    """By layer, the loss's derivative by its units' net inputs; for RBF units, by their values' logarithms."""
    deltas: Tiles = (delta,)
    for layer in tl.static_range(L.layers - 1, 0, -1):
        earlier: Tiles = ()
        for i in tl.static_range(L.chunks[layer]):
            terms: Tiles = ()
            for j in tl.static_range(L.chunks[layer + 1]):
                terms += (deltas[0][j] * w[L.first[layer] + i * L.chunks[layer + 1] + j],)
            error = dropped(across(terms, "sum", L, layer + 1), key, position, units(L, layer, i), L, layer)
            earlier += (error * values[layer][i] if L.rbf else back(error, values[layer][i], L.activation),)
        deltas = (earlier,) + deltas
    return deltas


@triton.jit
def _add_gradient(g: Tiles, w: Tiles, inputs: Tiles, nets: Tiles, deltas: Tiles, L: tl.constexpr) -> Tiles:
    sums: Tiles = ()
    for layer in tl.static_range(L.layers):
        for i in tl.static_range(L.chunks[layer]):
            for j in tl.static_range(L.chunks[layer + 1]):
                if L.rbf and layer == 0:
                    pull = deltas[0][j] * exp(-2.0 * w[L.first_bias[0] + j])
                    sums += (tl.fma(inputs[0][i] - w[len(sums)], pull, g[len(sums)]),)
                else:
                    sums += (tl.fma(inputs[layer][i], deltas[layer][j], g[len(sums)]),)
        for j in tl.static_range(L.chunks[layer + 1]):
            factor = nets[0][j] if L.rbf and layer == 0 else tl.full((1, 1), 1.0, nets[0][0].dtype)
            sums += (tl.fma(deltas[layer][j], factor, g[len(sums)]),)
    return sums


@triton.jit
def _read_ahead(lesson: Tiles, row: Tile, position: Tile, L: tl.constexpr) -> Tiles:
    """What is read a step early, so that no step waits for memory: row numbers and, if there is room, inputs."""
    data, order, count, _key = lesson
    following = tl.load(order + tl.minimum(position + 1, count - 1))
    return row, following, gather(data[0], row, L, 0) if L.reads_ahead else row


@triton.jit
def _present(
    w: Tiles, g: Tiles, tally: Tiles, ahead: Tiles, lesson: Tiles, position: Tile, share: Tile, L: tl.constexpr,
    learn: tl.constexpr,
) -> Tiles:  # fmt: skip
    """Show one row. Adds `share` of its gradient to `g`, and its scores to `tally`."""
    data, key, row = lesson[0], lesson[3], ahead[0]
    x = ahead[2] if L.reads_ahead else gather(data[0], row, L, 0)
    ahead = _read_ahead(lesson, ahead[1], position + 1, L)
    target, weight, label = wanted(data, row, True, L)
    values, inputs, nets = _forward(x, w, key, position, L)
    losses, errors = output_errors(nets[L.layers - 1], target, L)
    if learn:
        delta: Tiles = ()
        for j in tl.static_range(L.chunks[L.layers]):
            delta += (errors[j] * (weight * share),)
        g = _add_gradient(g, w, inputs, nets, _backward(delta, values, w, key, position, L), L)
    return g, tallied(tally, nets[L.layers - 1], losses, weight, label, L), ahead  # Last, holding nothing up.


@triton.jit
def score(w: Tiles, lesson: Tiles, L: tl.constexpr) -> Tiles:
    tally, ahead = empty_tally(L), _read_ahead(lesson, tl.load(lesson[1]), 0, L)
    for position in range(lesson[2]):
        _, tally, ahead = _present(w, w, tally, ahead, lesson, position, 1.0, L, False)
    return tally


@triton.jit
def learn(
    state: Tiles, lesson: Tiles, batch_size: Tile, rate: Tile, step: Tile, c: Tiles, L: tl.constexpr
) -> Tiles:
    """One epoch. `state` is the tiles of the weights and of two moments, and `step` the updates before it."""
    w, m, v = state
    count = lesson[2]
    tally, ahead = empty_tally(L), _read_ahead(lesson, tl.load(lesson[1]), 0, L)
    for first in range(0, count, batch_size):
        g: Tiles = ()
        for t in tl.static_range(L.tiles):
            g += (opening(w[t], m[t], c, L.decays[t], L),)
        if L.accumulates:
            end = tl.minimum(first + batch_size, count)
            share = 1.0 / (end - first).to(rate.dtype)
            for position in range(first, end):
                g, tally, ahead = _present(w, g, tally, ahead, lesson, position, share, L, True)
        else:
            g, tally, ahead = _present(w, g, tally, ahead, lesson, first, 1.0, L, True)
        step += 1
        w, m, v = _update(w, m, v, g, pace(rate, step, c), c, L)
    return (w, m, v), tally


@triton.jit
def _update(w: Tiles, m: Tiles, v: Tiles, g: Tiles, paced: Tiles, c: Tiles, L: tl.constexpr) -> Tiles:
    state: Tiles = (), (), ()
    for t in tl.static_range(L.tiles):
        gradient = g[t]
        if L.fields and t < L.first_bias[0]:
            places = _cells(L, t)[2]
            gradient = reached(gradient, places, places >= 0, c)
        new = stepped(w[t], m[t], v[t], gradient, paced, c, L.decays[t], L)
        state = state[0] + (new[0],), state[1] + (new[1],), state[2] + (new[2],)
    return state
