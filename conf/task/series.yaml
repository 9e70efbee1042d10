# docs/series.md explains each key.
defaults:
  - override /optim@_global_.optim: adam

_target_: mlpkit.data.series.series
path: null
target: null
time: null
window: null
horizon: 1
columns: null
drop: null
types: null
repeats: null
validation: 0.15
test: 0.2
sheet: null
header: null
separator: null
encoding: null
decimal: null
date_order: null
missing: []
