"""Replaying a step as a CUDA graph, which launches all its kernels in one call."""

import functools
import logging
import threading
from collections.abc import Callable

import torch

WARM_UP = 2  # Eager calls before capture, which let libraries allocate their workspaces.
# Held to capture, and to use the global generators. PyTorch allows a process one capture at a time, and every
# capture takes over the card's generator.
generators = threading.RLock()
log = logging.getLogger("mlpkit")


class Replayed:
    """Calls `step`, from a graph once it has warmed up. `step` must work in place on tensors that outlive it."""

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self.step = step
        self.device = device
        self.calls = 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        self.calls += 1
        if self.calls == WARM_UP + 1:
            self.graph = _capture(self.step, self.device)
        if self.graph is None:
            self.step()
        else:
            self.graph.replay()


@functools.cache
def _spare_stream(device: torch.device) -> torch.cuda.Stream:
    """PyTorch hands streams out of a small pool for each priority, so this one is nobody else's."""
    return torch.cuda.Stream(device, priority=-1)


def _capture(step: Callable[[], None], device: torch.device) -> torch.cuda.CUDAGraph | None:
    """None if `step` needs the host, as a user's module may. Capturing runs nothing, so no update is lost."""
    stream = own = torch.cuda.current_stream(device)
    if stream == torch.cuda.default_stream(device):  # Which cannot be captured.
        stream = _spare_stream(device)
    # `torch.cuda.graph` would first wait for the whole card, and so for other populations' streams.
    with generators, torch.cuda.device(device), torch.cuda.stream(stream):
        graph = torch.cuda.CUDAGraph()
        stream.wait_stream(own)
        try:
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                step()
            finally:
                graph.capture_end()
            # A capture begins by writing the generator's seed and offset on its stream, and a replay writes
            # them on its own. If the first came late, a module's dropout would draw from the wrong place.
            own.wait_stream(stream)
        except RuntimeError as error:
            log.warning("Training without CUDA graphs, which is slower: %s", str(error).partition("\n")[0])
            return None
    return graph
