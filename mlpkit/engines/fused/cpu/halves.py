"""Two threads on one member, each holding half the units of one layer, and the weights into and out of them.

Each is then a narrower network, whose weights never leave its core. A sum over the halved layer is the only
thing that they swap, and both work out the other layers alike. One thread sums the halves apart too, so its
bits are those of a pair. Unlike a `team`, a pair suits small batches, and stalls if either loses its core.
"""

from collections.abc import Callable

from mlpkit.engines.fused.cpu import team
from mlpkit.engines.fused.cpu.records import POSTS
from mlpkit.engines.fused.cpu.staging import Count, Record, either, loop, repeat
from mlpkit.engines.fused.cpu.values import INT64, Address, Matrix, Value, now, value

Product = Callable[[Matrix, Value, Value], None]  # Fills a matrix with the sums from one unit up to another.


def summed(job: Record, over: Record, to: Record, sums: Matrix, rows: Count, product: Product) -> None:
    """Fill `sums`, a matrix of the layer `to`, with the `product` over all units of the layer `over`."""
    for halved in either(over.half != 0):
        if not halved:
            product(sums, value(0), over.units)
            continue
        turn = (job.swaps & job.paired) * job.tile  # The partner may still be reading the last.
        length = to.length
        outbox, inbox = to.outbox + turn, to.inbox + turn
        product(outbox, value(0), over.half)
        for paired in either(job.paired != 0):
            if paired:
                _swap(job, inbox[0], length)
            else:
                product(inbox, over.half, over.units)
        for row in loop(rows):
            total, own, other = sums[row], outbox[row], inbox[row]
            for at in loop(length, now.lanes):
                total[at] = (own + at).load(now.lanes) + (other + at).load(now.lanes)


def _swap(job: Record, awaited: Address, length: Value) -> None:
    """Say that the outbox is full, and wait until the inbox is. Its first row is fetched along with the news."""
    job.swaps = swaps = job.swaps + 1
    team.write(job.signals[POSTS].view(INT64), swaps)
    posted = job.partner[POSTS].view(INT64)

    def waiting() -> Value:
        awaited.prefetch()
        (awaited + (length - 1)).prefetch()
        return (team.read(posted) < swaps) & (team.stopped(job) == 0)

    for _ in repeat(waiting):
        pass
