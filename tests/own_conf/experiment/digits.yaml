# @package _global_
# It has the name of a built-in experiment, which it must hide.
model:
  hidden: 5
  activation: relu
train:
  epochs: 2
callbacks:
  note:
    _target_: own_parts.Note
    folder: notes

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: mlp,rbf
      model.width: 0.4,0.6
      seed: range(2)
