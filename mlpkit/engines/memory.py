"""How much of a card's memory can still be had."""

import torch


def free_bytes(device: torch.device) -> int:
    """What the card has free, with what PyTorch holds in reserve, within any limit set on this process."""
    free, total = torch.cuda.mem_get_info(device)
    held = torch.cuda.memory_stats_as_nested_dict(device)
    reserved, used = (held[kind]["all"]["current"] for kind in ("reserved_bytes", "allocated_bytes"))
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
    return min(free + reserved, allowed) - used
