"""The fused engine for CPUs.

`engine` shares members among `threads`, `layout` plans a thread's memory and fills in its `records`, and `kernel`
loops over epochs and batches in Numba, with `moving` to bring them in. `passes` takes a batch through the
layers, by way of `products`, `units`, `outputs`, `updates` and `sparse`; `online` does so for single examples,
with `steps`, `twos` and `lookahead`. Spare cores join in as a `team`, or on `halves`. All that the kernel calls is
written in the small vector language of `values`, `functions` and `staging`, and `tailoring` compiles it again for a
shape that trains for long.
"""

from mlpkit.engines.fused.cpu.engine import CpuEngine

__all__ = ["CpuEngine"]
