# @package _global_
defaults:
  - override /task: moons

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: mlp,rbf
      model.hidden: 4,16
      seed: range(3)
