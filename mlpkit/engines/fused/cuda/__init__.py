"""The fused engine on CUDA: one Triton program trains one network, its weights in registers."""
