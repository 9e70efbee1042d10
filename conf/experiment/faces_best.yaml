# @package _global_
# Face pose from warped and mirrored pictures: five networks, each of which holds out a fifth of the non-test rows.
defaults:
  - override /task: faces
  - override /optim: adam

augment: {shift: 0.04, scale: 0.15, bend: 0.05, mirror: [left, right]}
model: {hidden: [48, 48], activation: relu, output: softmax, dropout: 0.1}
optim: {lr: 0.0015, weight_decay: 0.1}
train: {epochs: 500, batch_size: 32, loss: cross_entropy, targets: [0.025, 0.925], inner_folds: 5}
