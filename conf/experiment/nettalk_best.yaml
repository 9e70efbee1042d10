# @package _global_
# The most accurate pronunciation of new words: nine tenths of the dictionary, a wide window, two hidden layers
# and a unit for each phoneme. docs/nettalk.md has its scores.
defaults:
  - override /task: nettalk
  - override /optim: adam

task:
  split: dictionary
  window: 15
  code: phonemes
  validation: 0.01

model:
  hidden: [640, 384]
  activation: relu
  output: softmax
  dropout: 0.25

optim:
  lr: 0.005
  weight_decay: 0.25
  schedule: cosine

train:
  epochs: 20
  batch_size: 256
  loss: cross_entropy
  patience: null
