"""Memory for large tensors, sending to a card, and how much a card still has."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

LINE = 64  # Bytes in a cache line.
HUGE = 2**22  # From this many bytes, NumPy asks for huge pages. PyTorch's small ones are slow to touch first.


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return _allocate("empty", shape, dtype, device)


def zeros(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """On the host, many zeros most often take neither time nor memory until they are touched."""
    return _allocate("zeros", shape, dtype, device)


def _allocate(function: str, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < HUGE:
        return getattr(torch, function)(shape, dtype=dtype, device=device)
    return torch.from_numpy(aligned(size, function)).view(dtype).view(shape)


def aligned(size: int, function: str = "zeros", margin: int = 0) -> np.ndarray:
    """Bytes that start on a cache line, with at least `margin` unused on each side."""
    memory = getattr(np, function)(size + 2 * margin + LINE, np.uint8)
    return memory[margin + -memory.ctypes.data % LINE :][:size]


def dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor`, contiguous and in `dtype`. That takes one copy at most."""
    if tensor.dtype == dtype and tensor.is_contiguous():
        return tensor
    return empty(tensor.shape, dtype, tensor.device).copy_(tensor)


def places(numbers: np.ndarray, device: torch.device) -> slice | Tensor:
    """An index for some rising `numbers`. With no gap among them it is a slice, which gives views."""
    first, last = int(numbers[0]), int(numbers[-1])
    return slice(first, last + 1) if last - first < len(numbers) else send(numbers, device)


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
