"""Wall time and peak memory, of a call or of a whole process."""

import contextlib
import ctypes
import gc
import json
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

TRAIN = ("-m", "mlpkit", "train")


class Cost(NamedTuple):
    seconds: float
    peak: int | None  # Resident bytes.
    cpu_seconds: float | None = None
    printed: str = ""


def timed(call: Callable[..., object], *values: object) -> float:
    started = time.perf_counter()
    call(*values)
    return time.perf_counter() - started


def watch_memory() -> Callable[[], int | None]:
    """A function that gives how far this process has since risen above what it holds now. It needs Linux."""

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    gc.collect(1)
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # Memory that is free but still held would hide new use.
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again.
        held = peak()
        return lambda: peak() - held
    return lambda: None


def call_cost(call: Callable[[], object], repeats: int) -> Cost:
    """The best time of `repeats` calls, and the memory that they add."""
    risen = watch_memory()
    return Cost(min(timed(call) for _ in range(repeats)), risen())


def python(
    *arguments: str, status: int = 0, cwd: Path | None = None, wrapper: Sequence[str] = (), **environment: str
) -> Cost:
    """Run a Python process that should end with `status`. The peak is that of it or of its largest child."""
    # Linux starts a child's peak at its parent's, so the parent is this file, run as a small program.
    command = [sys.executable, "-IS", __file__, *wrapper, sys.executable, *arguments]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | environment)
    if ran.returncode != status or not ran.stdout:
        sys.exit(f"python {' '.join(arguments)} ended with {ran.returncode}, not {status}:\n{ran.stderr}")
    return Cost(*json.loads(ran.stdout), ran.stderr)


def _launch(command: list[str]) -> int:
    started = time.perf_counter()
    status = subprocess.call(command, stdout=sys.stderr)
    seconds, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps([seconds, peak, usage.ru_utime + usage.ru_stime]))
    return status


if __name__ == "__main__":
    raise SystemExit(_launch(sys.argv[1:]))
