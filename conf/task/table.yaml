# docs/tables.md explains each key.
defaults:
  - override /optim@_global_.optim: adam

_target_: mlpkit.data.table.table
path: null
target: null
regression: null
columns: null
drop: null
omit: null
types: null
group: null
time: null
validation: auto
test: 0.2
split_seed: 0
sheet: null
header: null
separator: null
encoding: null
decimal: null
date_order: null
missing: []
