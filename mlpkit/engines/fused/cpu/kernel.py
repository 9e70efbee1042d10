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
from mlpkit.engines.fused.cpu import lookahead, moving, online, passes, team, updates
from mlpkit.engines.fused.cpu.records import GATHER, GRADIENT, REACH, WINDOW, job_type, layer_type
from mlpkit.engines.fused.cpu.staging import staged
from mlpkit.engines.fused.cpu.values import REGISTERS, VECTOR_BYTES

log = logging.getLogger("mlpkit")
Array = np.ndarray
stopped, count_step = staged(team.stopped), staged(updates.count_step)


def _define(version: str) -> Callable[..., None]:
    def work(
        jobs: Array, layers: Array, memory: Array, order: Array, part: int, counter: Array,
        weights: Array, table: Array, counts: Array, chosen: Array, scores: Array,
        moments: Array, steps: Array, keys: Array, rates: Array, settings: Array, history: Array,
        reach: Array,
    ) -> None:  # fmt: skip
        """Take members until none is left or the signal to stop is set. Scoring is one epoch without learning.

        Any `part` but 0 only helps that thread of its team.
        """
        version  # noqa: B018 (Numba's cache is keyed by what a function captures.)
        job, inputs = jobs[0], layers[0]
        if part:
            passes.assist(job, inputs, order, part)
            return
        if job.fields:
            moving.load(job, inputs, REACH, reach)
        while True:
            member = moving.claim(job, counter)
            if member >= len(weights):
                return
            rows, count = table[chosen[member]], counts[chosen[member]]
            # Any recipe becomes online when no member has a second row. Neighbours must not matter.
            in_runs = job.run > 0 and count > 1
            momentum = decay = 0.0
            step = steps[member] if job.learning else 0
            if job.learning:
                for at in range(GRADIENT * job.plane):
                    memory[np.uint64(at)] = 0  # The last member may have left NaN in the padding.
                for moment in range(moments.shape[1]):
                    moving.load(job, inputs, 1 + moment, moments[member, moment])
                momentum, job.penalty, decay = settings[member, 0], settings[member, 1], settings[member, 2]
                job.momentum, job.exact_momentum, job.rest1 = momentum, momentum, 1 - momentum
            moving.load(job, inputs, 0, weights[member])

            for epoch in range(scores.shape[1]):
                if job.learning:
                    rate, job.key = rates[member, epoch], keys[member, epoch]
                    job.rate, job.exact_rate, job.shrink = rate, rate, 1 - rate * decay
                    job.power1, job.power2 = momentum ** float(step), job.exact_beta2 ** float(step)
                    step += (count + job.batch_size - 1) // job.batch_size
                if in_runs and job.looking_ahead:
                    lookahead.prepare(job)
                job.loss = job.right = 0
                position = batch_end = window = window_end = 0
                while position < count:
                    if stopped(job):
                        return
                    job.carried = position < batch_end
                    if not job.carried:
                        batch_end = min(position + job.batch_size, count)
                        job.share = 1 / (batch_end - position)
                    if in_runs:
                        end = min(position + job.run, count)
                    else:
                        end = min(position + job.tile, batch_end)
                        if not job.carried:
                            count_step(job)
                    if end > window_end:
                        window, window_end = position, min(position + WINDOW, count)
                        moving.arrange(job, order, rows, count, window, window_end - window)
                    job.action = job.optimizer if end >= batch_end else GATHER
                    job.at, job.position, job.rows = position - window, position, end - position
                    if in_runs:
                        online.present(job, inputs, order)
                    else:
                        passes.present(job, inputs, order)
                    position = end
                scores[member, epoch, 0], scores[member, epoch, 1] = job.loss / count, job.right / count
                if len(history):
                    moving.save(job, inputs, 0, history[member, epoch])

            if job.learning:
                steps[member] = step
                moving.save(job, inputs, 0, weights[member])
                for moment in range(moments.shape[1]):
                    moving.save(job, inputs, 1 + moment, moments[member, moment])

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

    own = array(job_type(real)), array(layer_type(real)), array(real), array("i4")
    common = numba.int64, array("i8")
    scoring = array(real, 2), array("i4", 2), array("i4"), array("i4"), array(real, 3)
    learning = array(real, 3), array("i8"), array("i4", 2), array("f8", 2), array("f8", 2), array(real, 3)
    with event.install_listener("numba:compile", _Announcer()):
        kernel.compile((*own, *common, *scoring, *learning, array(real)))
    kernel.disable_compile()
    return kernel
