"""The fused engine for CPUs.

`engine` shares members among threads, `layout` plans a thread's memory, and `kernel` loops over epochs and
batches in Numba. `passes` takes a batch through the layers, by way of `products`, `units`, `updates`,
`lookahead` and `sparse`, with the help of a `team` if cores are to spare. Those are written in
the small vector language of `values`, `functions` and `staging`.
"""

from mlpkit.engines.fused.cpu.engine import CpuEngine

__all__ = ["CpuEngine"]
