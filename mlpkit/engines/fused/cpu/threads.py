"""Running the kernel on several threads."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from mlpkit.engines.fused.cpu import tailoring, team
from mlpkit.engines.fused.cpu.layout import Layout, Memory, alone, apart

# Threads that share a member give up once they are this many seconds short of that share of their cores.
GRACE, LEAST_BUSY = 0.02, 0.75
# Whether one thread can read another's CPU clock. If not, a crowded process looks like a busy pair.
OWN_CLOCKS = hasattr(time, "pthread_getcpuclockid")


class Work(NamedTuple):
    """The kernel's arguments that all threads share, in its order."""

    weights: np.ndarray
    table: np.ndarray
    counts: np.ndarray
    chosen: np.ndarray
    scores: np.ndarray
    moments: np.ndarray
    steps: np.ndarray
    keys: np.ndarray
    rates: np.ndarray
    settings: np.ndarray
    history: np.ndarray
    reach: np.ndarray


class _Worker(NamedTuple):
    memory: Memory
    part: int  # In its team.
    counter: np.ndarray  # The next member to take.
    work: Work


class Threads:
    """The threads of one call. Add them, then `run`."""

    def __init__(self, kernel: Callable[..., None], examples: Sequence[np.ndarray], work: Work) -> None:
        self.kernel, self.examples, self.work = kernel, examples, work
        self.stop = alone(1, np.int64)
        self.workers: list[_Worker] = []
        self.codes: list[tailoring.Code] = []  # Kept until the threads are done with them.

    def add_teams(self, layout: Layout, teams: int, parts: int) -> None:
        """Each team takes whichever member is next."""
        counter = alone(1, np.int64)
        for memory in self._allocate(layout, teams, parts):
            self.workers += [_Worker(memory, part, counter, self.work) for part in range(parts)]

    def add_pairs(self, sides: Sequence[Layout]) -> None:
        """One for each member."""
        halves = [self._allocate(side, len(self.work.weights), 1) for side in sides]
        for member, pair in enumerate(zip(*halves, strict=True)):
            no_further = self.work._replace(weights=self.work.weights[: member + 1])
            for own, other in (pair, pair[::-1]):
                own.jobs["partner"], own.layers["inbox"] = other.jobs["signals"], other.layers["outbox"]
                self.workers.append(_Worker(own, 0, np.array([member], np.int64), no_further))

    def _allocate(self, layout: Layout, teams: int, parts: int) -> list[Memory]:
        job, rows, (members, epochs, _) = layout.job[0], self.work.counts.max(), self.work.scores.shape
        job["usual_rows"] = min(job["run"] or job["tile"], rows)
        job["penalised"] = self.work.settings[:, 1:2].any()
        held, code = 1 + (layout.abreast and members >= 2 * teams), tailoring.Code()
        if parts == 1 and job["usual_rows"] > 1:
            code = tailoring.code_for(layout, held, epochs * rows * members / teams)
        self.codes.append(code)
        memories = [
            layout.allocate(self.examples, self.stop, parts, held if code.address else 1)
            for _ in range(teams)
        ]
        for memory in memories:
            memory.jobs["tailored"] = code.address
        return memories

    def run(self) -> bool:
        """Whether they finished. Threads that wait for each other need a core each, or they are slower than one."""
        sharing = any(worker.part or worker.memory.jobs[0]["paired"] for worker in self.workers)
        clocks: dict[int, Callable[[], float]] = {}

        def work(number: int) -> None:
            clocks[number] = _cpu_clock(len(self.workers))
            self._work(*self.workers[number])

        # Even one member gets a thread, so that this one is free to hear Ctrl-C.
        with ThreadPoolExecutor(len(self.workers), "mlpkit") as pool:
            try:
                started = time.perf_counter()
                going = {pool.submit(work, number): number for number in range(len(self.workers))}
                while going:
                    for future in wait(going, GRACE if sharing else None, FIRST_EXCEPTION).done:
                        future.result()
                        del going[future]
                    if sharing and going:
                        busy = sum(clocks[n]() for n in going.values() if n in clocks) / len(going)
                        if busy + GRACE < LEAST_BUSY * (time.perf_counter() - started):
                            return False
                return True
            finally:
                self.stop[0] = 1

    def _work(self, own: Memory, part: int, counter: np.ndarray, work: Work) -> None:
        # Momentum decays through the denormals, which are slow. This setting is the thread's own.
        torch.set_flush_denormal(True)
        try:
            self.kernel(own.jobs, apart(own.layers), own.reals, own.order, part, counter, *work)
        finally:
            if not part and own.jobs[0]["parts"] > 1:
                own.posts[0] = team.OVER


def _cpu_clock(threads: int) -> Callable[[], float]:
    """The calling thread's CPU seconds, for another to read. Where none can, its share of the process's."""
    if OWN_CLOCKS:
        return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    spent = time.process_time()
    return lambda: (time.process_time() - spent) / threads
