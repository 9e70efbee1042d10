"""The forward and backward passes in Triton, over tuples of tiles.

`L` is the `Layout`, `w` is every weight tile, and a level's values are a tuple with a tile a chunk. Every loop
here is unrolled when the kernel compiles, so all tiles stay in registers.
"""

import triton
import triton.language as tl
from triton.language import tensor as Tile
from triton.language import tuple as Tiles

from mlpkit.engines import chance as plain_chance
from mlpkit.engines.fused import rules as plain_rules

_KINDS = {name.upper(): tl.constexpr(kind) for name, kind in plain_rules.KINDS.items()}
SOFTMAX, LINEAR = _KINDS["SOFTMAX"], _KINDS["LINEAR"]


# The interpreter swaps what `tl` holds while a kernel runs, so these look their function up when called.
@triton.jit
def _exp(x: Tile) -> Tile:
    return tl.exp2(x * 1.4426950408889634)  # One instruction, where `tl.exp` also guards tiny results.


@triton.jit
def _log(x: Tile) -> Tile:
    return tl.log(x)


@triton.jit
def _sqrt(x: Tile) -> Tile:
    return tl.sqrt(x)


@triton.jit
def _where(condition: Tile, x: Tile, y: Tile) -> Tile:
    return tl.where(condition, x, y)


rules = plain_rules.rebind(
    plain_rules, triton.jit, tl=tl, Tile=Tile, exp=_exp, log=_log, sqrt=_sqrt, where=_where, **_KINDS
)
chance = plain_rules.rebind(plain_chance, triton.jit, tl=tl, Integers=Tile)
# Triton's cache notices a change only in functions that a kernel names directly.
activate, back, binary_cross_entropy, draw = (
    rules.activate,
    rules.back,
    rules.binary_cross_entropy,
    chance.draw,
)


@triton.jit
def units(L: tl.constexpr, level: tl.constexpr, chunk: tl.constexpr) -> Tile:
    """A chunk's unit numbers."""
    return tl.expand_dims(L.starts[level][chunk] + tl.arange(0, L.widths[level][chunk]), 1 - L.axes[level])


@triton.jit
def real(
    values: Tile, padding: tl.constexpr, L: tl.constexpr, level: tl.constexpr, chunk: tl.constexpr
) -> Tile:
    """`values`, with `padding` where the chunk reaches past the level's last unit."""
    if L.starts[level][chunk] + L.widths[level][chunk] > L.sizes[level]:
        values = tl.where(units(L, level, chunk) < L.sizes[level], values, padding)
    return values


@triton.jit
def gather(table: Tile, row: Tile, L: tl.constexpr, level: tl.constexpr) -> Tiles:
    """Rows of a matrix that has a column for each unit of `level`."""
    start = table + row.to(tl.int64) * L.sizes[level]
    values: Tiles = ()
    for i in tl.static_range(L.chunks[level]):
        values += (tl.load(start + units(L, level, i), units(L, level, i) < L.sizes[level], 0.0),)
    return values


@triton.jit
def across(values: Tiles, how: tl.constexpr, L: tl.constexpr, level: tl.constexpr) -> Tile:
    """Each row's "sum" or "max" over a level's units. Chunks of one width are joined before threads talk."""
    if L.widths[level][0] == L.widths[level][L.chunks[level] - 1]:
        joined = values[0]
        for i in tl.static_range(1, L.chunks[level]):
            joined = _join(joined, values[i], how)
        total = _reduce(joined, how, L.axes[level])
    else:
        total = _reduce(values[0], how, L.axes[level])
        for i in tl.static_range(1, L.chunks[level]):
            total = _join(total, _reduce(values[i], how, L.axes[level]), how)
    return total


@triton.jit
def _join(a: Tile, b: Tile, how: tl.constexpr) -> Tile:
    return a + b if how == "sum" else tl.maximum(a, b)


@triton.jit
def _reduce(values: Tile, how: tl.constexpr, axis: tl.constexpr) -> Tile:
    return tl.sum(values, axis, keep_dims=True) if how == "sum" else tl.max(values, axis, keep_dims=True)


@triton.jit
def _dot(a: Tile, b: Tile, onto: Tile, L: tl.constexpr) -> Tile:
    if L.axes[0] == 0:
        a2, b2 = b, a
    else:
        a2, b2 = a, b
    return tl.dot(a2, b2, onto, input_precision=L.precision, out_dtype=a.dtype)


@triton.jit
def _over_rows(values: Tile, L: tl.constexpr) -> Tile:
    if L.rows > 1:
        values = tl.sum(values, 1 - L.axes[0], keep_dims=True)
    return values


@triton.jit
def _facing(
    w: Tiles, L: tl.constexpr, source: tl.constexpr, i: tl.constexpr, goal: tl.constexpr, j: tl.constexpr
) -> Tile:
    """The weights from chunk i of level `source` to chunk j of level `goal`, which may be the earlier one."""
    if source < goal:
        tile = w[L.first[source] + i * L.chunks[goal] + j]
    else:
        tile = w[L.first[goal] + j * L.chunks[source] + i]
        if L.rows > 1:
            tile = tl.trans(tile)
    return tile


@triton.jit
def spread(values: Tiles, w: Tiles, L: tl.constexpr, source: tl.constexpr, goal: tl.constexpr) -> Tiles:
    """The weighted sums that a level's `values` give in the next level, or in the one before."""
    totals: Tiles = ()
    for j in tl.static_range(L.chunks[goal]):
        if L.rows == 1:
            terms: Tiles = ()
            for i in tl.static_range(L.chunks[source]):
                terms += (values[i] * _facing(w, L, source, i, goal, j),)
            total = across(terms, "sum", L, source)
        else:
            total = _dot(values[0], _facing(w, L, source, 0, goal, j), None, L)
            for i in tl.static_range(1, L.chunks[source]):
                total = _dot(values[i], _facing(w, L, source, i, goal, j), total, L)
        totals += (total,)
    return totals


@triton.jit
def dropped(
    values: Tile, key: Tile, position: Tile, L: tl.constexpr, layer: tl.constexpr, chunk: tl.constexpr
) -> Tile:
    if L.drop_below[layer] > 0:
        keep = draw(key, layer, position, units(L, layer, chunk)) >= L.drop_below[layer]
        values = tl.where(keep, values * L.keep_scale[layer], 0.0)
    return values


@triton.jit
def squared_distances(x: Tiles, w: Tiles, L: tl.constexpr) -> Tiles:
    """|x - centre|² for each RBF unit. With `tl.dot` it is expanded to |x|² - 2 x·centre + |centre|²."""
    if L.rows > 1:
        products = spread(x, w, L, 0, 1)
    totals: Tiles = ()
    for j in tl.static_range(L.chunks[1]):
        squares: Tiles = ()
        for i in tl.static_range(L.chunks[0]):
            offset = x[i] - _facing(w, L, 0, i, 1, j) if L.rows == 1 else x[i]
            squares += (offset * offset,)
        total = across(squares, "sum", L, 0)
        if L.rows > 1:
            total -= 2.0 * products[j]
            for i in tl.static_range(L.chunks[0]):
                total += _over_rows(_facing(w, L, 0, i, 1, j) * _facing(w, L, 0, i, 1, j), L)
        totals += (total,)
    return totals


@triton.jit
def forward(x: Tiles, w: Tiles, key: Tile, position: Tile, L: tl.constexpr) -> Tiles:
    """By level: the units' values, what each layer receives of them, and the net inputs of all but level 0."""
    values: Tiles = (x,)
    inputs: Tiles = ()
    nets: Tiles = ()
    for layer in tl.static_range(L.layers):
        received: Tiles = ()
        for i in tl.static_range(L.chunks[layer]):
            received += (dropped(values[layer][i], key, position, L, layer, i),)
        sums = (
            squared_distances(x, w, L) if L.rbf and layer == 0 else spread(received, w, L, layer, layer + 1)
        )
        net: Tiles = ()
        value: Tiles = ()
        for j in tl.static_range(L.chunks[layer + 1]):
            if L.rbf and layer == 0:
                net += (sums[j] * _exp(-2.0 * w[L.first_bias[0] + j]),)
                value += (real(_exp(-0.5 * net[j]), 0.0, L, 1, j),)
            else:
                net += (sums[j] + w[L.first_bias[layer] + j],)
                value += (real(activate(net[j], L.activation), 0.0, L, layer + 1, j),)
        values, inputs, nets = values + (value,), inputs + (received,), nets + (net,)
    return values, inputs, nets


@triton.jit
def _largest(z: Tiles, L: tl.constexpr) -> Tile:
    padded: Tiles = ()
    for j in tl.static_range(L.chunks[L.layers]):
        padded += (real(z[j], float("-inf"), L, L.layers, j),)
    return across(padded, "max", L, L.layers)


@triton.jit
def answer(z: Tiles, L: tl.constexpr) -> Tile:
    """The class that each row's logits name."""
    top = _largest(z, L)
    if L.sizes[L.layers] == 1:
        named = (top > (0.5 if L.output == LINEAR else 0.0)).to(tl.int32)
    else:
        ties: Tiles = ()
        for j in tl.static_range(L.chunks[L.layers]):
            ties += (tl.where(z[j] == top, -units(L, L.layers, j), -L.sizes[L.layers]),)
        named = -across(ties, "max", L, L.layers)
    return named


@triton.jit
def output_errors(z: Tiles, target: Tiles, L: tl.constexpr) -> Tiles:
    """Each output's part of the loss, and the loss's derivative by its net input."""
    level: tl.constexpr = L.layers
    top = _largest(z, L) if L.output == SOFTMAX else 0.0
    y: Tiles = ()
    for j in tl.static_range(L.chunks[level]):
        y += (real(_exp(z[j] - top) if L.output == SOFTMAX else activate(z[j], L.output), 0.0, L, level, j),)
    if L.output == SOFTMAX:
        total = across(y, "sum", L, level)
        powers, y = y, ()
        pulls: Tiles = ()
        for j in tl.static_range(L.chunks[level]):
            y += (powers[j] / total,)
            pulls += (target[j] if L.cross_entropy else (y[j] - target[j]) * y[j],)
        pull = across(pulls, "sum", L, level)
    losses: Tiles = ()
    deltas: Tiles = ()
    for j in tl.static_range(L.chunks[level]):
        error = y[j] - target[j]
        if L.cross_entropy and L.output == SOFTMAX:
            losses += (target[j] * (tl.log(total) - (z[j] - top)),)
            deltas += (y[j] * pull - target[j],)
        elif L.cross_entropy:
            losses += (real(binary_cross_entropy(z[j], target[j]), 0.0, L, level, j),)
            deltas += (error,)
        else:
            losses += (0.5 * error * error,)
            deltas += (y[j] * (error - pull) if L.output == SOFTMAX else back(error, y[j], L.output),)
    return losses, deltas


@triton.jit
def backward(delta: Tiles, values: Tiles, w: Tiles, key: Tile, position: Tile, L: tl.constexpr) -> Tiles:
    """By layer, the loss's derivative by its units' net inputs; for RBF units, by their values' logarithms."""
    deltas: Tiles = (delta,)
    for layer in tl.static_range(L.layers - 1, 0, -1):
        errors = spread(deltas[0], w, L, layer + 1, layer)
        earlier: Tiles = ()
        for i in tl.static_range(L.chunks[layer]):
            error = dropped(errors[i], key, position, L, layer, i)
            earlier += (error * values[layer][i] if L.rbf else back(error, values[layer][i], L.activation),)
        deltas = (earlier,) + deltas
    return deltas


@triton.jit
def _outer(onto: Tile, inputs: Tile, delta: Tile, L: tl.constexpr) -> Tile:
    return tl.fma(inputs, delta, onto) if L.rows == 1 else _dot(tl.trans(inputs), delta, onto, L)


@triton.jit
def add_gradient(g: Tiles, w: Tiles, inputs: Tiles, nets: Tiles, deltas: Tiles, L: tl.constexpr) -> Tiles:
    sums: Tiles = ()
    for layer in tl.static_range(L.layers):
        for i in tl.static_range(L.chunks[layer]):
            for j in tl.static_range(L.chunks[layer + 1]):
                onto, delta = g[len(sums)], deltas[layer][j]
                if L.rbf and layer == 0:
                    delta = delta * _exp(-2.0 * w[L.first_bias[0] + j])
                    onto = onto - w[len(sums)] * _over_rows(delta, L)
                sums += (_outer(onto, inputs[layer][i], delta, L),)
        for j in tl.static_range(L.chunks[layer + 1]):
            delta = deltas[layer][j] * nets[0][j] if L.rbf and layer == 0 else deltas[layer][j]
            sums += (g[len(sums)] + _over_rows(delta, L),)
    return sums
