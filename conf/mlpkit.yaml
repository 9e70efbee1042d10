# docs/config.md explains every key. A value of `auto` is filled in from defaults.yaml.
defaults:
  - _self_
  - model: mlp
  - optim: sgd
  - task: digits
  - experiment: null
  - override hydra/sweeper: population
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

task:
  folds: null
  fold: null

model:
  init: null

train:
  epochs: auto
  batch_size: auto
  loss: auto
  targets: auto
  class_weight: null
  patience: auto
  threshold: null
  shuffle: true
  inner_folds: auto

augment:
  shift: null
  rotate: null
  scale: null
  bend: null
  mirror: null

ensemble: auto
seed: 0
engine: auto
device: auto
select: auto
save: best
tensorboard: settings
report: true
out: null
callbacks: {}
logger: {}

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${out}
