"""A network that stays in the card's cache, and is shown a batch at a time through `tl.dot`.

Each pass walks over a layer's weights a tile at a time, so registers and compile time do not grow with the
network. A batch's values and deltas pass between layers through `scratch`, and a barrier follows each pass,
because other threads read what it wrote.

`batch` is the lesson, the batch's first position and its end, and the member's scratch.
"""

import triton
import triton.language as tl

from mlpkit.engines.fused.cuda.parts import (
    Tile,
    Tiles,
    activate,
    back,
    dropped,
    empty_tally,
    exp,
    opening,
    output_errors,
    pace,
    reached,
    stepped,
    tallied,
    wanted,
)


@triton.jit
def _dot(a: Tile, b: Tile, onto: Tile, L: tl.constexpr) -> Tile:
    return tl.dot(a, b, onto, input_precision=L.precision, out_dtype=onto.dtype)


@triton.jit
def _span(start: Tile, L: tl.constexpr, layer: tl.constexpr, side: tl.constexpr) -> Tile:
    """The unit numbers of a weight tile's outputs (side 0) or inputs (side 1)."""
    return start + tl.arange(0, L.blocks[layer][side])


@triton.jit
def _matrix(outputs: Tile, inputs: Tile, L: tl.constexpr, layer: tl.constexpr) -> Tiles:
    """A weight tile's places in a packed member, and which of them exist."""
    places = L.matrices[layer] + outputs[:, None] * L.strides[layer] + inputs[None, :]
    return places, (outputs[:, None] < L.sizes[layer + 1]) & (inputs[None, :] < L.strides[layer])


@triton.jit
def _bias(w: Tile, outputs: Tile, L: tl.constexpr, layer: tl.constexpr) -> Tile:
    return tl.load(w + L.biases[layer] + outputs, outputs < L.strides[layer + 1], 0.0)


@triton.jit
def _rows(batch: Tiles, start: Tile, L: tl.constexpr) -> Tiles:
    """Positions in the epoch, and their rows of the data. Past the batch's end its last row comes again."""
    lesson, first, end, _scratch = batch
    position = first + start + tl.arange(0, L.rows)[:, None]
    return position, tl.load(lesson[1] + tl.minimum(position, end - 1))


@triton.jit
def _kept(
    batch: Tiles, start: Tile, unit: Tile, L: tl.constexpr, level: tl.constexpr, deltas: tl.constexpr
) -> Tiles:
    """Where a level's values or deltas are in scratch, and which of those places exist."""
    line = (start + tl.arange(0, L.rows)[:, None]) * (2 * L.deltas)
    return batch[3] + line + (unit[None, :] + L.columns[level] + deltas * L.deltas), unit[
        None, :
    ] < L.strides[level]


@triton.jit
def _recall(
    batch: Tiles, start: Tile, unit: Tile, L: tl.constexpr, level: tl.constexpr, deltas: tl.constexpr
) -> Tile:
    places, exist = _kept(batch, start, unit, L, level, deltas)
    return tl.load(places, exist, 0.0)


@triton.jit
def _keep(
    batch: Tiles,
    start: Tile,
    unit: Tile,
    tile: Tile,
    L: tl.constexpr,
    level: tl.constexpr,
    deltas: tl.constexpr,
) -> None:
    places, exist = _kept(batch, start, unit, L, level, deltas)
    tl.store(places, tl.where(unit[None, :] < L.sizes[level], tile, 0.0), exist)


@triton.jit
def _origin(batch: Tiles, unit: Tile, L: tl.constexpr) -> Tile:
    """The data's middle. RBF inputs and centres are measured from it, to keep |x|² - 2xc + |c|² precise."""
    return tl.load(batch[0][0][4] + unit[None, :], unit[None, :] < L.sizes[0], 0.0)


@triton.jit
def _received(
    batch: Tiles, start: Tile, rows: Tiles, unit: Tile, L: tl.constexpr, layer: tl.constexpr
) -> Tile:
    """A tile of a layer's inputs: (rows, units)."""
    data, _order, _count, key = batch[0]
    if layer == 0:
        values = tl.load(
            data[0] + rows[1].to(tl.int64) * L.sizes[0] + unit[None, :], unit[None, :] < L.sizes[0], 0.0
        )
        if L.rbf:
            values -= _origin(batch, unit, L)
    else:
        values = _recall(batch, start, unit, L, layer, 0)
    return dropped(values, key, rows[0], unit[None, :], L, layer)


@triton.jit
def _net(
    w: Tile, batch: Tiles, start: Tile, rows: Tiles, outputs: Tile, L: tl.constexpr, layer: tl.constexpr
) -> Tile:
    """Net inputs: (rows, outputs). For RBF units, |x - centre|² / width²."""
    bias = _bias(w, outputs, L, layer)[None, :]
    total = tl.zeros((L.rows, L.blocks[layer][0]), bias.dtype)
    squares = total
    for k in tl.range(0, L.sizes[layer], L.blocks[layer][1], num_stages=L.stages):
        inputs = _span(k, L, layer, 1)
        places, exist = _matrix(outputs, inputs, L, layer)
        values, tile = _received(batch, start, rows, inputs, L, layer), tl.load(w + places, exist, 0.0)
        if L.rbf and layer == 0:
            tile -= _origin(batch, inputs, L)
            squares += tl.sum(values * values, 1)[:, None] + tl.sum(tile * tile, 1)[None, :]
        total = _dot(values, tl.trans(tile), total, L)
    return (squares - 2.0 * total) * exp(-2.0 * bias) if L.rbf and layer == 0 else total + bias


@triton.jit
def _present(w: Tile, tally: Tiles, batch: Tiles, start: Tile, L: tl.constexpr, learn: tl.constexpr) -> Tiles:
    """Show the batch's rows from `start`: keep their values and deltas, and add their scores to `tally`."""
    lesson, first, end, _scratch = batch
    rows = _rows(batch, start, L)
    target, weight, label = wanted(lesson[0], rows[1], rows[0] < end, L)
    for layer in tl.static_range(L.layers - 1):
        for j in range(0, L.sizes[layer + 1], L.blocks[layer][0]):
            hidden = _span(j, L, layer, 0)
            net = _net(w, batch, start, rows, hidden, L, layer)
            _keep(
                batch,
                start,
                hidden,
                exp(-0.5 * net) if L.rbf else activate(net, L.activation),
                L,
                layer + 1,
                0,
            )
        tl.debug_barrier()
    outputs = _span(0, L, L.layers - 1, 0)
    z = (_net(w, batch, start, rows, outputs, L, L.layers - 1),)
    losses, errors = output_errors(z, target, L)
    if learn:
        _keep(batch, start, outputs, errors[0] * (weight / (end - first).to(weight.dtype)), L, L.layers, 1)
    tally = tallied(tally, z, losses, weight, label, L)
    tl.debug_barrier()
    if learn:
        for layer in tl.static_range(L.layers - 1, 0, -1):
            _pass_back(w, batch, start, rows, L, layer)
            tl.debug_barrier()
    return tally


@triton.jit
def _pass_back(w: Tile, batch: Tiles, start: Tile, rows: Tiles, L: tl.constexpr, layer: tl.constexpr) -> None:
    """From the deltas of a layer's outputs to those of its inputs. An RBF unit's is by its value's logarithm."""
    for k in range(0, L.sizes[layer], L.blocks[layer][1]):
        inputs = _span(k, L, layer, 1)
        values = _recall(batch, start, inputs, L, layer, 0)
        error = tl.zeros_like(values)
        for j in tl.range(0, L.sizes[layer + 1], L.blocks[layer][0], num_stages=L.stages):
            outputs = _span(j, L, layer, 0)
            places, exist = _matrix(outputs, inputs, L, layer)
            error = _dot(
                _recall(batch, start, outputs, L, layer + 1, 1), tl.load(w + places, exist, 0.0), error, L
            )
        error = dropped(error, batch[0][3], rows[0], inputs[None, :], L, layer)
        _keep(
            batch, start, inputs, error * values if L.rbf else back(error, values, L.activation), L, layer, 1
        )


@triton.jit
def _fetch(state: Tiles, places: Tile, exist: Tile, L: tl.constexpr) -> Tiles:
    m = tl.load(state[1] + places, exist, 0.0)
    return tl.load(state[0] + places, exist, 0.0), m, tl.load(state[2] + places, exist, 0.0) if L.adam else m


@triton.jit
def _put(state: Tiles, places: Tile, exist: Tile, new: Tiles, L: tl.constexpr) -> None:
    for i in tl.static_range(3 if L.adam else 2):
        tl.store(state[i] + places, new[i], exist)


@triton.jit
def _pulls(
    batch: Tiles, start: Tile, outputs: Tile, bias: Tile, L: tl.constexpr, layer: tl.constexpr
) -> Tile:
    """What multiplies a layer's inputs in its gradient: (outputs, rows)."""
    pulls = tl.trans(_recall(batch, start, outputs, L, layer + 1, 1))
    return pulls * exp(-2.0 * bias)[:, None] if L.rbf and layer == 0 else pulls


@triton.jit
def _update(
    state: Tiles, batch: Tiles, j: Tile, paced: Tiles, c: Tiles, L: tl.constexpr, layer: tl.constexpr
) -> None:
    """Sum the batch's gradient for a tile's worth of a layer's outputs, from `j`, and step their weights."""
    radial: tl.constexpr = L.rbf and layer == 0
    size = batch[2] - batch[1] if L.accumulates else 1
    outputs = _span(j, L, layer, 0)
    at_bias, biased = L.biases[layer] + outputs, outputs < L.strides[layer + 1]
    b = _fetch(state, at_bias, biased, L)
    rows, pulls = _rows(batch, 0, L), _pulls(batch, 0, outputs, b[0], L, layer)
    for k in tl.range(0, L.sizes[layer], L.blocks[layer][1], num_stages=L.stages):
        inputs = _span(k, L, layer, 1)
        places, exist = _matrix(outputs, inputs, L, layer)
        w, m, v = _fetch(state, places, exist, L)
        g = _dot(pulls, _received(batch, 0, rows, inputs, L, layer), tl.zeros_like(w), L)
        pulled = tl.sum(pulls, 1)
        if L.accumulates:
            for start in range(L.rows, size, L.rows):
                more = _pulls(batch, start, outputs, b[0], L, layer)
                g = _dot(more, _received(batch, start, _rows(batch, start, L), inputs, L, layer), g, L)
                pulled += tl.sum(more, 1)
        if L.fields and layer == 0:
            g = reached(g, places, exist, c)
        if radial:
            g -= (w - _origin(batch, inputs, L)) * pulled[:, None]
        g = tl.fma(g, tl.full((1, 1), 1.0, g.dtype), opening(w, m, c, not radial, L))
        _put(state, places, exist, stepped(w, m, v, g, paced, c, not radial, L), L)

    total = opening(b[0], b[1], c, False, L)
    for start in range(0, size, L.rows):
        deltas = _recall(batch, start, outputs, L, layer + 1, 1)
        if radial:  # d(log h)/d(log width) = -2 log h
            hidden = _recall(batch, start, outputs, L, 1, 0)
            deltas *= -2.0 * tl.log(tl.where(hidden > 0.0, hidden, 1.0))
        total += tl.sum(deltas, 0)
    if radial:
        tl.debug_barrier()  # Every thread has read the old widths.
    _put(state, at_bias, biased, stepped(b[0], b[1], b[2], total, paced, c, False, L), L)


@triton.jit
def score(w: Tile, lesson: Tiles, scratch: Tile, L: tl.constexpr) -> Tiles:
    tally = empty_tally(L)
    for first in range(0, lesson[2], L.rows):
        tally = _present(w, tally, (lesson, first, lesson[2], scratch), 0, L, False)
    return tally


@triton.jit
def learn(
    state: Tiles,
    lesson: Tiles,
    scratch: Tile,
    batch_size: Tile,
    rate: Tile,
    step: Tile,
    c: Tiles,
    L: tl.constexpr,
) -> Tiles:
    """One epoch. `state` points to the weights and two moments, and `step` is the updates before it."""
    tally = empty_tally(L)
    for first in range(0, lesson[2], batch_size):
        batch = (lesson, first, tl.minimum(first + batch_size, lesson[2]), scratch)
        for start in range(0, batch[2] - first if L.accumulates else 1, L.rows):
            tally = _present(state[0], tally, batch, start, L, True)
        step += 1
        paced = pace(rate, step, c)
        for layer in tl.static_range(L.layers):
            for j in range(0, L.sizes[layer + 1], L.blocks[layer][0]):
                _update(state, batch, j, paced, c, L, layer)
        tl.debug_barrier()
    return tally
