"""Online SGD that visits a large first layer's weights once for a run of examples, with the same result.

A step is linear in the weights W, their momentum M and the gradient δ xᵀ. So t steps into a run

    W_t = W + by_weight[t] W + by_momentum[t] M + Σ_{s<t} by_gradient[t - 1 - s] δ_s x_sᵀ

and likewise M_t. The layer's sums W_t x_t then need only W x_t, M x_t and x_s · x_t, which are known when the
run starts. Those, and the W and M that it ends with, are matrix products: limited by arithmetic, where single
updates are limited by the cache.
"""

from mlpkit.engines.fused.cpu import sparse
from mlpkit.engines.fused.cpu.functions import rules
from mlpkit.engines.fused.cpu.products import (
    ONE_ROW,
    SHORT_SIDE,
    Shapes,
    along,
    cells,
    cover,
    dot_product,
    down,
    multiply,
    new_block,
    prefetch,
    terms,
)
from mlpkit.engines.fused.cpu.staging import Count, Record, either, loop, staged, strips, subroutine, when
from mlpkit.engines.fused.cpu.values import REGISTERS, Matrix, Value, minimum, now, value, where

# A row of `job.responses` has the weight's response to each of these, and then the momentum's.
BY_WEIGHT, BY_MOMENTUM, BY_GRADIENT, OF_MOMENTUM = range(4)
# Each weight of a block has two sums.
BLOCKS: Shapes = {width: (3, 2, 1) if 6 * width <= REGISTERS - 4 else (2, 1) for width in SHORT_SIDE}
SPARSE_BLOCKS: Shapes = dict.fromkeys((4, 2, 1), (1,))


@staged
def prepare(job: Record) -> None:
    """Fill `job.responses` for the current rate, by taking steps from each cause alone."""
    zero, one, responses = value(0.0, now.real), value(1.0, now.real), job.responses
    # To the change in a weight of 1, the penalty on that 1 is a steady gradient.
    causes = (zero, zero, job.penalty), (zero, one, zero), (rules.sgd_step(zero, one, job.rate), one, zero)
    for cause, (w, m, g) in enumerate(causes):
        responses[0][cause], responses[0][OF_MOMENTUM + cause] = w, m
        for t in loop(job.run):
            before, after = responses[t] + cause, responses[t + 1] + cause
            m = g + rules.sgd_start(before[0], before[OF_MOMENTUM], job.momentum, job.penalty)
            after[0], after[OF_MOMENTUM] = rules.sgd_step(before[0], m, job.rate), m


def overlap(job: Record, inputs: Record, rows: Value) -> None:
    """job.overlaps[t, s] = x_s · x_t, wherever s < t."""
    x, strip = inputs.passed, SHORT_SIDE[0]
    for start in loop(rows + (strip - 2), strip):
        height = minimum(rows - 1 - start, strip)
        dot_product(
            job.overlaps + (start + 1), x + (start + 1), x, height, start + height, value(0), inputs.units
        )


@subroutine
def weigh(job: Record, layer: Record, t: Value) -> None:
    """Put W_t x_t in the layer's `values`."""
    responses, overlaps = job.responses, job.overlaps[t]
    for s in loop(t):
        overlaps[s] *= responses[t - 1 - s][BY_GRADIENT]
    by_weight, by_momentum = responses[t][BY_WEIGHT], responses[t][BY_MOMENTUM]
    sums, by_weights, past = layer.values[0], job.by_weights[t], job.past
    # Without momentum its factor is 0, and `by_momenta` was not worked out.
    by_momenta = where(job.momentum != 0.0, job.by_momenta[t], by_weights)
    for j, width in strips(layer.length, now.lanes, *ONE_ROW):
        (block,) = multiply(along(job.overlaps, t), 1, past, j, width, loop(t))
        for index, correction in enumerate(block):
            at = j + index * now.lanes
            wx, mx = (by_weights + at).load(now.lanes), (by_momenta + at).load(now.lanes)
            sums[at] = wx + by_weight * wx + by_momentum * mx + correction


def remember(job: Record, layer: Record, t: Count) -> None:
    deltas, past = layer.deltas[0], job.past[t]
    for at in loop(layer.length, now.lanes):
        past[at] = (deltas + at).load(now.lanes)


@subroutine
def catch_up(
    job: Record,
    weights: Matrix,
    a: Matrix,
    b: Matrix,
    rows: Value,
    length: Value,
    steps: Value,
    skipping: bool,
) -> None:
    """Take `steps` steps at once, whose gradients are g_s[i, :] = a[s, i] b[s, :]. It is `skipping` the zeros of a."""
    responses, plane, scaled = job.responses, job.plane, job.scaled
    padded = (rows + (now.lanes - 1)) & -now.lanes
    for s in loop(steps):
        response, source, target = responses[steps - 1 - s] + BY_GRADIENT, a[s], scaled[s]
        to_weight, to_momentum = response[0], response[OF_MOMENTUM]
        for at in loop(padded, now.lanes):  # Each number's two multiples go side by side.
            numbers = (source + at).load(now.lanes)
            lanes = [lane + side for lane in range(now.lanes) for side in (0, now.lanes)]
            target[2 * at] = (numbers * to_weight).pick(lanes, numbers * to_momentum)

    last = responses[steps]
    for i, height, j, width in cover(0, rows, length, SPARSE_BLOCKS if skipping else BLOCKS, band=6):
        for _ in when(job.bulky != 0):
            prefetch(weights + i, height, j + width, width, (0, plane))
        block = new_block(2 * height, width)
        momenta = [one for row in block[1::2] for one in row]
        for penalised in either(job.penalised != 0):
            ww, wm, mw, mm = (last[of + by] for of in (0, OF_MOMENTUM) for by in (BY_WEIGHT, BY_MOMENTUM))
            for (place, weight), momentum in zip(cells(weights + i, j, block[::2]), momenta, strict=True):
                w, m = place.load(now.lanes), (place + plane).load(now.lanes)
                weight.set((w + ww * w if penalised else w) + wm * m)
                momentum.set(mm * m + mw * w if penalised else mm * m)
        shown = sparse.rows_with(job, i) if skipping else terms(steps, 2 * height, width)
        multiply(down(scaled, 2 * i), 2 * height, b, j, width, shown, onto=block)
        for (place, weight), momentum in zip(cells(weights + i, j, block[::2]), momenta, strict=True):
            place[0], place[plane] = weight.get(), momentum.get()
