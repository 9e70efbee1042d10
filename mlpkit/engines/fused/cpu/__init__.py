"""The fused engine for CPUs.

`engine` shares members among threads, `layout` plans a thread's memory, and `kernel` loops over epochs and
batches in Numba. The work on a batch is in `passes`, `products` and `units`, in the vector language of `staging`.
"""

from mlpkit.engines.fused.cpu.engine import CpuEngine

__all__ = ["CpuEngine"]
