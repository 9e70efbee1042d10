"""Replaying a step as a CUDA graph, which launches all its kernels in one call."""

import threading
from collections.abc import Callable

import torch

WARM_UP = 2  # Eager calls before capture, which let libraries allocate their workspaces.
_capturing = threading.Lock()  # CUDA allows a process one capture at a time.


class Replayed:
    """Calls `step`, from a graph once it has warmed up. `step` must work in place on tensors that outlive it."""

    def __init__(self, step: Callable[[], None]) -> None:
        self.step = step
        self.calls = 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        self.calls += 1
        if self.calls == WARM_UP + 1:
            self.graph = _capture(self.step)
        if self.graph is None:
            self.step()
        else:
            self.graph.replay()


def _capture(step: Callable[[], None]) -> torch.cuda.CUDAGraph | None:
    """None if `step` needs the host, as a user's module may. Capturing runs nothing, so no update is lost."""
    graph = torch.cuda.CUDAGraph()
    # `torch.cuda.graph` would first wait for the whole card, and so for other populations' streams.
    with _capturing, torch.cuda.stream(torch.cuda.Stream()):
        try:
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                step()
            finally:
                graph.capture_end()
        except RuntimeError:
            return None
    return graph
