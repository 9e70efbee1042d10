"""How much an engine is asked to do at once. Time and memory decide, and no result depends on it."""

from dataclasses import replace

import torch
from torch import Tensor

from mlpkit.engines import Job, estimates
from mlpkit.engines.memory import empty, free_bytes

SPAN_SECONDS = 1.0  # Long enough to hide the cost of a call, short enough for progress to show.
FIRST_SPAN_WORK = 5e8  # Weights × rows shown, by an engine whose speed is not yet known.
MAX_SPAN_SCORES = 2**22
HOST_BUFFER_BYTES = 2**26
DEVICE_BUFFER_BYTES = 2**32
FREE_SHARE = 0.125  # Of a card's free memory, which other populations and the engine's temporaries also need.
MEMBERS_TO_FILL = {"cpu": 4, "cuda": 1024}  # For each thread, and for a card.


class Pacing:
    """Cuts a span into parts whose weights, one copy an epoch, fit one reused buffer."""

    def __init__(self, weights: Tensor, job: Job, engine: str, keeps_history: bool) -> None:
        self.size = weights.shape[1]
        self.keeps_history = keeps_history
        if weights.is_cuda:
            room = min(DEVICE_BUFFER_BYTES, int(free_bytes(weights.device) * FREE_SHARE))
            self.full = MEMBERS_TO_FILL["cuda"]
        else:
            room = HOST_BUFFER_BYTES
            self.full = MEMBERS_TO_FILL["cpu"] * torch.get_num_threads()
        self.copies = max(1, room // (self.size * weights.element_size()))
        self.member_epochs = (
            FIRST_SPAN_WORK / (job.rows * max(self.size, 300)) * (100 if weights.is_cuda else 1)
        )
        if engine == "fused" and weights.is_cpu:  # Only this engine's estimate rests on enough measurements.
            self.took(estimates.fused_cpu(replace(job, epochs=1), torch.get_num_threads()), job.members, 1)
        self.buffer = weights.new_empty(0)

    def epochs(self, members: int) -> int:
        """The longest span worth running now."""
        longest = min(self.member_epochs, MAX_SPAN_SCORES) / members
        if self.keeps_history:
            longest = min(longest, self.copies / min(members, self.full))
        return max(1, int(longest))

    def parts(self, members: int, epochs: int) -> int:
        most = max(1, self.copies // epochs) if self.keeps_history else max(self.copies, self.full)
        return -(-members // most)

    def history(self, members: int, epochs: int) -> Tensor | None:
        if not self.keeps_history:
            return None
        wanted = members * epochs * self.size
        if len(self.buffer) < wanted:
            self.buffer = self.buffer.new_empty(0)  # Free the old one first.
            self.buffer = empty([wanted], self.buffer.dtype, self.buffer.device)
        return self.buffer[:wanted].view(members, epochs, self.size)

    def took(self, seconds: float, members: int, epochs: int) -> None:
        self.member_epochs = members * epochs * SPAN_SECONDS / max(seconds, 1e-6)
