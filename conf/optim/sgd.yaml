name: sgd
lr: auto
momentum: auto
weight_decay: auto
schedule: auto
