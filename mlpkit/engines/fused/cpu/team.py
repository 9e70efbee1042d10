"""Several threads on one member, when there are fewer members than cores.

The leader posts each phase of a tile, in parts. A helper takes its own part unless the leader, having finished
sooner, got there first: so a helper that is not running delays nobody. No sum is ever split, and so the bits
are those of one thread.
"""

from collections.abc import Callable

from mlpkit.engines.fused.cpu.records import POSTS, STOP
from mlpkit.engines.fused.cpu.staging import Count, Record, Variable, loop, repeat, when
from mlpkit.engines.fused.cpu.values import INT64, Address, Value, now, value

APART = 32  # Signals are this many numbers apart, so that no two share a cache line.
OVER = -1


def _posts(job: Record, part: Count) -> tuple[Address, Address]:
    """The last phases in which a part was taken and done. Part 0 is the leader's, and `taken` is its post."""
    taken = job.signals[POSTS].view(INT64) + part * (2 * APART)
    return taken, taken + APART


def read(place: Address) -> Value:
    return Value(now.builder.load_atomic(place.ir, "acquire", 8, typ=INT64))


def write(place: Address, number: Value) -> None:
    now.builder.store_atomic(number.ir, place.ir, "release", 8)


def stopped(job: Record) -> Value:
    return read(job.signals[STOP].view(INT64))


def _try(job: Record, part: Count, phase: Value, work: Callable[[Count], None]) -> None:
    taken, done = _posts(job, part)
    for _ in when(Value(now.builder.atomic_rmw("max", taken.ir, phase.ir, "acq_rel")) < phase):
        work(part)
        write(done, phase)


def lead(job: Record, work: Callable[[Count], None]) -> None:
    """Return once `work` is done for each part. What `job` holds must not change meanwhile."""
    parts, post = job.parts, _posts(job, 0)[0]
    phase = post[0] + 1
    for _ in when(parts > 1):
        write(post, phase)
    work(value(0))
    for part in loop(parts, first=1):
        _try(job, part, phase, work)
    for part in loop(parts, first=1):
        for _ in repeat(lambda part=part: read(_posts(job, part)[1]) < phase):  # type: ignore[misc]
            pass


def follow(job: Record, part: Value, work: Callable[[Count], None]) -> None:
    """Do `work` in each phase, until the leader's post is OVER."""
    seen = Variable(value(0))
    for _ in repeat(lambda: seen.get() != OVER):
        posted = read(_posts(job, 0)[0])
        for _ in when(posted > seen.get()):
            _try(job, part, posted, work)
        seen.set(posted)
