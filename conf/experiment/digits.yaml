# @package _global_
# Handwritten digits as 9×9 bits: MLP against RBF. Needs no download.
defaults:
  - override /task: digits

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: mlp,rbf
      model.hidden: 30,120,256
      seed: range(3)
