"""The fused engine on CUDA: one Triton program trains one network through a whole span.

`resident` keeps a network in registers and takes a row at a time. `blocked` keeps it in the card's cache and
takes a batch at a time, with `tl.dot`. `cuts` chooses between them, and `kernel` holds the loop around both.
"""
