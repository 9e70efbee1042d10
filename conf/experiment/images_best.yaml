# @package _global_
# A folder of pictures, warped, for five networks. Only you know whether a mirror keeps a class: see augment.mirror.
defaults:
  - override /task: images

augment: {shift: 0.04, rotate: 5, scale: 0.15, bend: 0.05}
model: {hidden: [64, 64], dropout: 0.1, input_dropout: 0.0}
optim: {lr: 0.0015, weight_decay: 0.1}
train: {epochs: 400, inner_folds: 5}
ensemble: false
