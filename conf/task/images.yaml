# docs/images.md explains each key.
defaults:
  - override /optim@_global_.optim: adam

_target_: mlpkit.data.images.images
path: null
size: 32
colour: null
validation: auto
test: 0.2
split_seed: 0
