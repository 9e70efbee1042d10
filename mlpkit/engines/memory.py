"""A card's memory: sending to it, and how much can still be had."""

import numpy as np
import torch
from torch import Tensor


def send(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """Copy without waiting for the device's earlier work. CUDA has read the host's memory when this returns."""
    return torch.as_tensor(values).to(device, non_blocking=True)


def free_bytes(device: torch.device) -> int:
    """What the card has free, with what PyTorch holds in reserve, within any limit set on this process."""
    free, total = torch.cuda.mem_get_info(device)
    held = torch.cuda.memory_stats_as_nested_dict(device)
    reserved, used = (held[kind]["all"]["current"] for kind in ("reserved_bytes", "allocated_bytes"))
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
    return min(free + reserved, allowed) - used
