# @package _global_
# The mean of eight wide networks under dropout and strong decay, chosen on the validation year.
defaults:
  - override /task: weather
  - override /optim: adam

ensemble: 8
model:
  hidden: 256
  activation: relu
  dropout: 0.3
optim:
  lr: 0.002
  weight_decay: 0.8
  schedule: cosine
train:
  epochs: 10
  batch_size: 32
  patience: null
