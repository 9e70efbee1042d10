"""Run jobs on this machine's GPUs: a worker process for each, and several jobs at once on it, a stream each."""

import multiprocessing
import multiprocessing.connection
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

import torch

from mlpkit.sweeps.planning.devices import share_out

Job = TypeVar("Job")
OnNews = Callable[[Any], None]
STREAMS = 4  # Jobs at once on one GPU.


def spread(
    work: Callable[[Job, str, OnNews], None],
    jobs: Sequence[Job],
    costs: Sequence[float],
    devices: Sequence[str],
    report: OnNews,
    streams: int = STREAMS,
    context: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> None:
    """Call `work(job, device, report)` for every job, `streams` at a time on each device.

    With several devices busy, each has a spawned process that works inside `context()`, so `work` and the
    jobs must pickle. Reports still reach `report` here. A worker that dies leaves its jobs undone.
    """
    shares = {device: [jobs[i] for i in own] for device, own in share_out(costs, devices).items()}
    if len(shares) == 1:
        ((device, own),) = shares.items()
        overlap(work, own, device, report, streams)
        return
    spawn = multiprocessing.get_context("spawn")
    threads = max(1, torch.get_num_threads() // max(1, len(shares)))
    workers, pipes = [], []
    try:
        for device in shares:
            ours, theirs = spawn.Pipe()
            worker = spawn.Process(target=_serve, args=(theirs,), name=f"mlpkit {device}")
            worker.start()
            theirs.close()
            workers.append(worker)
            pipes.append(ours)
        # Sent once all have started, as a large message waits for its reader's imports.
        for pipe, (device, own) in zip(pipes, shares.items(), strict=True):
            with suppress(ConnectionError):
                pipe.send((partial(overlap, work, own, device, streams=streams), threads, context))
        while pipes:
            ready = multiprocessing.connection.wait(pipes)
            for pipe in [pipe for pipe in pipes if pipe in ready]:
                try:
                    report(pipe.recv())
                except (EOFError, ConnectionError):
                    pipes.remove(pipe)
                    pipe.close()
    finally:
        for worker in workers:
            worker.kill()
            worker.join()


def overlap(
    work: Callable[[Job, str, OnNews], None], jobs: Sequence[Job], device: str, report: OnNews, streams: int
) -> None:
    """Run `jobs` in this process. After an interruption, the threads stop at their next report."""
    stopping, one_at_a_time, own = threading.Event(), threading.Lock(), threading.local()

    def tell(news: Any) -> None:
        if stopping.is_set():
            raise KeyboardInterrupt
        with one_at_a_time:
            report(news)

    def run(job: Job) -> None:
        if not device.startswith("cuda"):
            return work(job, device, tell)
        # PyTorch has few streams and hands them out in turn, so a new one a job would soon be a running job's.
        if not hasattr(own, "stream"):
            own.stream = torch.cuda.Stream(device)
        with torch.cuda.device(device), torch.cuda.stream(own.stream):
            return work(job, device, tell)

    if min(streams, len(jobs)) == 1:
        for job in jobs:
            run(job)
        return
    pool = ThreadPoolExecutor(streams)
    try:
        for future in as_completed([pool.submit(run, job) for job in jobs]):
            future.result()
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)


def _serve(pipe: multiprocessing.connection.Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The driver ends its workers.
    run, threads, context = pipe.recv()
    torch.set_num_threads(threads)
    with context():
        run(report=pipe.send)
    pipe.close()
