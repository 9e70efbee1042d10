"""What a job tells the driver while it trains."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Progress(NamedTuple):
    """JSON can hold it. A job that has saved its record reports once more, with `done` at 1."""

    job: int
    done: float  # From 0 to 1.
    engine: str = ""
    device: str = ""
    lost: Sequence[tuple[int, str, str]] = ()  # Trials that just failed or diverged: number, status, reason.


OnProgress = Callable[[Progress], None]
