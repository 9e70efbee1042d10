"""Running the kernel on several threads."""

import math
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
# A speed is judged from that many marks, which for a sample are these seconds apart.
MARKS, SAMPLE = 3, 0.0015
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
    """The threads of one call. Add them, then `run` them or, if they are to be `brief`, take a `sample`."""

    def __init__(
        self, kernel: Callable[..., None], examples: Sequence[np.ndarray], work: Work, brief: bool = False
    ) -> None:
        self.kernel, self.examples, self.work, self.brief = kernel, examples, work, brief
        self.stop = alone(1, np.int64)
        self.workers: list[_Worker] = []
        self.marks: list[tuple[float, float]] = []  # Seconds, and the share done by then.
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
        rounds = math.ceil(members / teams / layout.abreast) or 1
        held, code = math.ceil(members / teams / rounds), tailoring.Code()
        if parts == 1 and members and job["usual_rows"] > 1:
            code = tailoring.code_for(layout, held, 0 if self.brief else epochs * rows * members / teams)
        self.codes.append(code)
        address = code.address  # Read once, as another thread may be compiling it.
        held = held if address else 1
        memories = [layout.allocate(self.examples, self.stop, parts, held) for _ in range(teams)]
        for memory in memories:
            memory.jobs["tailored"] = address
        return memories

    def run(self, rival: float = math.inf) -> bool:
        """Whether they finished. Threads that wait for each other need a core each, or they are slower than one.

        So they are on cores that lie far apart, which shows beside the `rival` seconds that one would take.
        """
        if not any(worker.part or worker.memory.jobs[0]["paired"] for worker in self.workers):
            return self._run(None, lambda seconds, busy: False)

        def beaten(seconds: float, busy: float) -> bool:
            slower = len(self.marks) >= MARKS and rival < self._pace() * (1 - self.marks[-1][1]) < math.inf
            return slower or busy + GRACE < LEAST_BUSY * seconds

        return self._run(GRACE, beaten)

    def sample(self) -> float:
        """The seconds that they would take, judged from the first few ms."""
        finished = self._run(SAMPLE, lambda seconds, busy: len(self.marks) >= MARKS)
        return math.inf if finished else self._pace()

    def _pace(self) -> float:
        """Seconds for the whole work, at the speed since the first mark. The start is slower."""
        seconds, done = np.subtract(self.marks[-1], self.marks[0])
        return seconds / done if done > 0 else math.inf

    def _done(self) -> float:
        """With a member a team: the share of its work that the slowest has done."""
        jobs = np.concatenate([worker.memory.jobs[:1] for worker in self.workers])
        epochs = jobs["epoch"] + jobs["position"] / jobs["count"].clip(1)
        return np.where(jobs["finished"], 1, epochs / self.work.scores.shape[1]).min()

    def _run(self, pause: float | None, enough: Callable[[float, float], bool]) -> bool:
        """After each `pause`, `enough` is told the seconds that have passed, and that a thread has run."""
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
                    for future in wait(going, pause, FIRST_EXCEPTION).done:
                        future.result()
                        del going[future]
                    if going:
                        self.marks.append((seconds := time.perf_counter() - started, self._done()))
                        busy = sum(clocks[n]() for n in going.values() if n in clocks) / len(going)
                        if enough(seconds, busy):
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
