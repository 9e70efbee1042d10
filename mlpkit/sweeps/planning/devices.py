"""The devices that there are, the room on them, and which job goes to which."""

from collections.abc import Sequence

import torch

from mlpkit.engines.memory import free_bytes

JOB_SHARE = 0.1  # Of a card's free memory, for a job's members. Spans and other streams need the rest.
SMALL_BYTES = 2**26  # Any card has room for this, so there is no need to wake it and ask.


def named(device: str) -> list[str]:
    """The devices that a name stands for. PyTorch numbers the GPUs in CUDA_VISIBLE_DEVICES from 0."""
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())] if device == "cuda" else [device]


def room(device: str, wanted: int) -> int:
    """How many bytes one job may take, on whichever of these GPUs it comes to."""
    if wanted <= SMALL_BYTES:
        return SMALL_BYTES
    return int(JOB_SHARE * min(free_bytes(torch.device(name)) for name in named(device)))


def share_out(costs: Sequence[float], devices: Sequence[str]) -> dict[str, list[int]]:
    """Each device's jobs, by position: the costliest first, each to the device that has least so far."""
    shares: dict[str, list[int]] = {device: [] for device in devices}
    loads = dict.fromkeys(devices, 0.0)
    for job in sorted(range(len(costs)), key=lambda job: -costs[job]):
        device = min(devices, key=lambda name: (loads[name], len(shares[name])))
        shares[device].append(job)
        loads[device] += costs[job]
    return {device: jobs for device, jobs in shares.items() if jobs}
