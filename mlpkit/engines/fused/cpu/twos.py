"""Online SGD that visits a first layer of a few long rows once for two examples, with the same result.

Single steps on such a layer are limited by storing it, and `lookahead` by the products of its examples. A visit
takes two steps. For the next two examples, a and b, it leaves W a and W' b in `job.by_weights`, where W' is W after
a step with no gradient, and a · b in `job.overlaps`. The sums for b are W' b - rate (a · b) δ, where δ is a's deltas.
"""

from mlpkit.engines.fused.cpu.functions import rules
from mlpkit.engines.fused.cpu.products import LONG_SIDE, new_sum, store_sums
from mlpkit.engines.fused.cpu.staging import Record, blocks, either, loop, subroutine
from mlpkit.engines.fused.cpu.updates import sgd_starts
from mlpkit.engines.fused.cpu.values import Matrix, Value, now


def weigh(job: Record, layer: Record, second: Value) -> None:
    """Put the sums for the first example of two, or the `second`, in the layer's `values`."""
    factor = job.rate * job.overlaps[0][0]
    for at in loop(layer.length, now.lanes):
        for late in either(second):
            sums = (job.by_weights[int(late)] + at).load(now.lanes)
            layer.values[0][at] = sums - factor * (job.past[0] + at).load(now.lanes) if late else sums


@subroutine
def visit(job: Record, inputs: Record, shown: Matrix, steps: int, coming: Matrix) -> None:
    """Take `steps` steps, from the rows `shown` and their deltas in `job.past`. Then weigh two that are `coming`."""
    layer, plane, rate = inputs + 1, job.plane, job.rate
    places = [*(shown[step] for step in range(steps)), coming[0], coming[1]]
    for start in sgd_starts(job, True):
        for i, height in blocks(layer.units, LONG_SIDE):
            rows = [layer.weights[i + row] for row in range(height)]
            deltas = [[job.past[step][i + row] for step in range(steps)] for row in range(height)]
            sums, overlap = [[new_sum() for _ in rows] for _ in range(3)], new_sum()
            for k in loop(inputs.length, now.lanes):
                *x, a, b = [(place + k).load(now.lanes) for place in places]
                overlap.add(a * b)
                for row, own, wa, wb, mb in zip(rows, deltas, *sums, strict=True):
                    w, m = (row + k).load(now.lanes), (row + k + plane).load(now.lanes)
                    old, moves = w, []
                    for delta, vector in zip(own, x, strict=True):
                        moves.append(m := start(w, m) + delta * vector)
                        # One step by both momenta. Without a penalty, nothing needs the weights in between.
                        w = rules.sgd_step(old, sum(moves[1:], moves[0]), rate)
                    if steps:
                        row[k + plane], row[k] = m, w
                    wa.add(w * a)
                    wb.add(w * b)
                    mb.add(m * b)
            for wb, mb in zip(*sums[1:], strict=True):
                wb.set(rules.sgd_step(wb.get(), start(wb.get(), mb.get()), rate))
            store_sums([job.by_weights[row] + i for row in range(2)], sums[:2], whole=True)
            job.overlaps[0][0] = overlap.get().sum()
