"""The fused engine: Numba on CPUs, Triton on CUDA."""
