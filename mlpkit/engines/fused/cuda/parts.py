"""The pieces that both ways of holding a network use: losses, scores, dropout and updates.

`L` is the `Layout`. A level's values, held whole, are a tuple with a tile a chunk. Loops over tuples are unrolled
when a kernel compiles.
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
def exp(x: Tile) -> Tile:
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
    plain_rules, triton.jit, tl=tl, Tile=Tile, exp=exp, log=_log, sqrt=_sqrt, where=_where, **_KINDS
)
chance = plain_rules.rebind(plain_chance, triton.jit, tl=tl, Integers=Tile)
# Triton's cache notices a change only in functions that a kernel names directly.
activate, back, binary_cross_entropy = rules.activate, rules.back, rules.binary_cross_entropy
sgd_start, sgd_step, adam_moments, adam_step = (
    rules.sgd_start,
    rules.sgd_step,
    rules.adam_moments,
    rules.adam_step,
)
draw, shuffled = chance.draw, chance.shuffled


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
        y += (real(exp(z[j] - top) if L.output == SOFTMAX else activate(z[j], L.output), 0.0, L, level, j),)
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
def dropped(
    values: Tile, key: Tile, position: Tile, unit: Tile, L: tl.constexpr, layer: tl.constexpr
) -> Tile:
    if L.drop_below[layer] > 0:
        values = tl.where(
            draw(key, layer, position, unit) >= L.drop_below[layer], values * L.keep_scale[layer], 0.0
        )
    return values


@triton.jit
def wanted(data: Tiles, row: Tile, counts: Tile, L: tl.constexpr) -> Tiles:
    """The rows' targets, weights and labels. A row that does not count has no weight, and a label never named."""
    _, targets, weights, labels, _origin = data
    return (
        gather(targets, row, L, L.layers),
        tl.where(counts, tl.load(weights + row), 0.0),
        tl.where(counts, tl.load(labels + row), -1),
    )


@triton.jit
def empty_tally(L: tl.constexpr) -> Tiles:
    """Sums of the loss, for each output, and of right answers."""
    losses: Tiles = ()
    for j in tl.static_range(L.chunks[L.layers]):
        losses += ((tl.zeros((L.rows, 1), tl.int32) * units(L, L.layers, j)).to(tl.float64),)
    return losses, tl.zeros((L.rows, 1), tl.int32)


@triton.jit
def tallied(tally: Tiles, z: Tiles, losses: Tiles, weight: Tile, label: Tile, L: tl.constexpr) -> Tiles:
    sums: Tiles = ()
    for j in tl.static_range(L.chunks[L.layers]):
        sums += (tally[0][j] + (losses[j] * weight).to(tl.float64),)
    return sums, tally[1] + (answer(z, L) == label).to(tl.int32)


@triton.jit
def opening(w: Tile, m: Tile, c: Tiles, decays: tl.constexpr, L: tl.constexpr) -> Tile:
    """What a batch's gradient is summed onto. `c` is the member's coefficients."""
    momentum, penalty = c[0], c[1]
    if L.adam:
        g = penalty * w if decays and L.penalty else tl.zeros_like(w)
    else:
        g = sgd_start(w, m, momentum, penalty) if decays and L.penalty else momentum * m
    return g


@triton.jit
def pace(rate: Tile, step: Tile, c: Tiles) -> Tiles:
    """The rate, and Adam's shrink, size and floor at this step."""
    decay, log_beta1, log_beta2, epsilon = c[2], c[6], c[7], c[8]
    root = tl.sqrt(1.0 - exp(step.to(rate.dtype) * log_beta2))
    return (
        rate,
        1.0 - rate * decay,
        rate * root / (1.0 - exp(step.to(rate.dtype) * log_beta1)),
        epsilon * root,
    )


@triton.jit
def reached(g: Tile, places: Tile, exist: Tile, c: Tiles) -> Tile:
    """A tile of the first layer's gradient, with 0 outside the receptive fields, which end `c`."""
    return tl.where(tl.load(c[9] + places, exist, 0.0) != 0.0, g, 0.0)


@triton.jit
def stepped(
    w: Tile, m: Tile, v: Tile, g: Tile, paced: Tiles, c: Tiles, decays: tl.constexpr, L: tl.constexpr
) -> Tiles:
    """New weights and moments, from the sum `g` that `opening` began."""
    rate, shrink, size, floor = paced
    if L.adam:
        m, v = adam_moments(g, m, v, c[0], c[3], c[4], c[5])
        w = adam_step(w, m, v, shrink if decays else 1.0, size, floor)
    else:
        w, m = sgd_step(w, g, rate), g
    return w, m, v
