"""Share work among the cores by the piece, since a piece that fits the cache is too small to split."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import torch

MAX_THREADS = 8  # Each may hold a whole pyramid, and more would only queue for the interpreter.

Piece = TypeVar("Piece")
Done = TypeVar("Done")


def across(work: Callable[[Piece], Done], pieces: Iterable[Piece]) -> Iterator[Done]:
    """Like `map`, on PyTorch's number of threads. `pieces` is drawn in the caller's thread, a few ahead.

    Within `work` PyTorch has one thread, so a nested call runs in turn.
    """
    threads, pieces = torch.get_num_threads(), iter(pieces)
    first = list(islice(pieces, min(threads, 2)))
    if len(first) < 2:
        yield from map(work, chain(first, pieces))
        return
    workers = min(threads, MAX_THREADS)
    pool = ThreadPoolExecutor(workers, "mlpkit", _use_one_thread)
    running: deque[Future[Done]] = deque()
    try:
        for piece in chain(first, pieces):
            running.append(pool.submit(work, piece))
            if len(running) > 3 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # The workers changed the number that new threads start with.


def _use_one_thread() -> None:
    torch.get_num_threads()  # A thread's first use takes the shared number, and would undo the next line.
    torch.set_num_threads(1)
