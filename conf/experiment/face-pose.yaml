# @package _global_
# Which way is a face turned? MLP against RBF, from the lecture's three hidden units up.
defaults:
  - override /task: faces

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: mlp,rbf
      model.hidden: 3,30,120
      seed: range(5)
