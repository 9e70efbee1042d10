# @package _global_
# Ten vowels from two formants: MLP against RBF.
defaults:
  - override /task: vowels

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: mlp,rbf
      model.hidden: 8,32,128
      seed: range(10)
