"""Wall time and peak memory, of a call or of a whole process."""

import contextlib
import ctypes
import gc
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    peak: int | None  # Resident bytes.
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


def python(*arguments: str, status: int = 0, cwd: Path | None = None, **environment: str) -> Cost:
    """Run a Python process that should end with `status`. The peak is that of it or its largest child.

    Linux starts a child's peak at its parent's, so call this from a process that is still small.
    """
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, *arguments], stdout=output, stderr=output, cwd=cwd, env=os.environ | environment
        ) as process:
            _, ended, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        if (code := os.waitstatus_to_exitcode(ended)) != status:
            sys.exit(f"python {' '.join(arguments)} ended with {code}, not {status}:\n{output.read()}")
        return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output.read())
