# @package _global_
# 9×9 bits of warped digits: five networks, each of which holds out a fifth of the non-test rows.
defaults:
  - override /task: optdigits
  - override /optim: adam

augment: {shift: 0.03, rotate: 8, scale: 0.08, bend: 0.08}
model: {hidden: [128, 128], activation: relu, output: softmax, input_dropout: 0.0}
optim: {lr: 0.005, weight_decay: 0.1}
train: {epochs: 200, batch_size: 64, loss: cross_entropy, targets: [0.01, 0.91], inner_folds: 5}
