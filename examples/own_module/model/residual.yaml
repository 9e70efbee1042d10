_target_: residual.Residual
width: 64
blocks: 2
