"""The loops over members, epochs and batches, and their compilation."""

import functools
import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event

from mlpkit.engines import chance
from mlpkit.engines.fused import rules
from mlpkit.engines.fused.cpu import lookahead, moving, online, passes, tailoring, team, updates
from mlpkit.engines.fused.cpu.records import AHEAD, GATHER, GRADIENT, REACH, WINDOW, job_type, layer_type
from mlpkit.engines.fused.cpu.staging import staged
from mlpkit.engines.fused.cpu.values import REGISTERS, VECTOR_BYTES

log = logging.getLogger("mlpkit")
Array = np.ndarray
stopped, count_step = staged(team.stopped), staged(updates.count_step)
present_run, present_batch = staged(online.present), staged(passes.present)


def _define(version: str) -> Callable[..., None]:
    def work(
        jobs: Array, layers: Array, memory: Array, order: Array, part: int, counter: Array,
        weights: Array, table: Array, counts: Array, chosen: Array, scores: Array,
        moments: Array, steps: Array, keys: Array, rates: Array, settings: Array, history: Array,
        reach: Array,
    ) -> None:  # fmt: skip
        """Take members until none is left or the signal to stop is set. Scoring is one epoch without learning.

        The thread holds a member for each of its `jobs`. Any `part` but 0 only helps that thread of
        its team.
        """
        version  # noqa: B018 (Numba's cache is keyed by what a function captures.)
        members, epochs = len(weights), scores.shape[1]

        def take_member(job: Any, inputs: Any, reals: Array, member: int) -> None:
            job.count = counts[chosen[member]]
            if job.learning:
                for at in range(GRADIENT * job.plane):
                    reals[np.uint64(at)] = 0  # The last member may have left NaN in the padding.
                for moment in range(moments.shape[1]):
                    moving.load(job, inputs, 1 + moment, moments[member, moment])
                momentum, job.penalty, job.step = settings[member, 0], settings[member, 1], steps[member]
                job.momentum, job.exact_momentum, job.rest1 = momentum, momentum, 1 - momentum
            if job.fields:
                moving.load(job, inputs, REACH, reach)
            moving.load(job, inputs, 0, weights[member])

        def begin_epoch(job: Any, member: int) -> None:
            if job.learning:
                rate, job.key = rates[member, job.epoch], keys[member, job.epoch]
                job.rate, job.exact_rate, job.shrink = rate, rate, 1 - rate * settings[member, 2]
                job.power1 = job.exact_momentum ** float(job.step)
                job.power2 = job.exact_beta2 ** float(job.step)
                job.step += (job.count + job.batch_size - 1) // job.batch_size
            if job.online == AHEAD:
                lookahead.prepare(job)
            job.loss = job.right = job.position = job.rows = job.batch_end = job.window_end = 0

        def end_epoch(job: Any, inputs: Any, member: int) -> None:
            scores[member, job.epoch, 0] = job.loss / job.count
            scores[member, job.epoch, 1] = job.right / job.count
            if len(history):
                moving.save(job, inputs, 0, history[member, job.epoch])
            job.epoch += 1
            if job.epoch == epochs and job.learning:
                steps[member] = job.step
                moving.save(job, inputs, 0, weights[member])
                for moment in range(moments.shape[1]):
                    moving.save(job, inputs, 1 + moment, moments[member, moment])

        def next_tile(job: Any, own_order: Array) -> None:
            position, count = job.position, job.count
            job.carried = position < job.batch_end
            if not job.carried:
                job.batch_end = min(position + job.batch_size, count)
                job.share = 1 / (job.batch_end - position)
            # Any recipe becomes online when no member has a second row. Neighbours must not matter.
            job.in_runs = job.run > 0 and count > 1
            end = min(position + job.run, count) if job.in_runs else min(position + job.tile, job.batch_end)
            if not job.in_runs and not job.carried:
                count_step(job)
            if end > job.window_end:
                job.window, job.window_end = position, min(position + WINDOW, count)
                rows = table[chosen[job.member]]
                moving.arrange(job, own_order, rows, count, position, job.window_end - position)
            job.action = job.optimizer if end >= job.batch_end else GATHER
            job.at, job.rows = position - job.window, end - position

        def own(n: int) -> tuple[Any, Any, Array, Array]:
            n = min(n, len(jobs) - 1)
            return jobs[n], layers[n, 0], order[n], memory[n]

        if part:
            passes.assist(jobs[0], layers[0, 0], order[0], part)
            return
        busy = True
        while busy and not stopped(jobs[0]):
            busy, usual = False, True
            for n in range(len(jobs)):
                job, inputs = jobs[n], layers[n, 0]
                job.position += job.rows
                job.at = job.rows = 0
                while job.position == job.count and not job.finished:
                    if job.member >= 0:
                        end_epoch(job, inputs, job.member)
                    if job.member < 0 or job.epoch == epochs:
                        job.member, job.epoch = moving.claim(job, counter), 0
                        job.finished = job.member >= members or not epochs
                        if job.finished:
                            break
                        take_member(job, inputs, memory[n], job.member)
                    begin_epoch(job, job.member)
                if not job.finished:
                    next_tile(job, order[n])
                    busy, usual = True, usual and job.rows == job.usual_rows
            # In tailored code a finished job goes through the motions, and nothing reads the result.
            if busy and usual and jobs[0].tailored:
                tailoring.present(*(own(0) + own(1) + own(2) + own(3)))
                continue
            for n in range(len(jobs)):
                if jobs[n].rows and jobs[n].in_runs:
                    present_run(jobs[n], layers[n, 0], order[n])
                elif jobs[n].rows:
                    present_batch(jobs[n], layers[n, 0], order[n])

    return work


class _Announcer(event.Listener):
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__name__ == "work":
            log.info("Compiling the CPU kernel. This takes a few seconds, once.")

    def on_end(self, ended: Any) -> None:
        pass


@functools.cache
def compiled(real: np.dtype) -> Callable[..., None]:
    """The kernel for all networks and recipes in one type of weight, from the disk if it is there."""
    # Numba watches only the file that defines a function.
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(rules.__file__), Path(chance.__file__)]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    # Counting references to the arrays would cost more than a small network's step.
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
    kernel = numba.njit(**options)(_define(f"{digest} {VECTOR_BYTES} {REGISTERS}"))
    with suppress(RuntimeError):  # Neither the package's folder nor the user's cache can be written.
        kernel.enable_caching()

    def array(kind: Any, dimensions: int = 1) -> numba.types.Array:
        return numba.types.Array(numba.from_dtype(np.dtype(kind)), dimensions, "C")

    own = array(job_type(real)), array(layer_type(real), 2), array(real, 2), array("i4", 2)
    common = numba.int64, array("i8")
    scoring = array(real, 2), array("i4", 2), array("i4"), array("i4"), array(real, 3)
    learning = array(real, 3), array("i8"), array("i4", 2), array("f8", 2), array("f8", 2), array(real, 3)
    with event.install_listener("numba:compile", _Announcer()):
        kernel.compile((*own, *common, *scoring, *learning, array(real)))
    kernel.disable_compile()
    return kernel
