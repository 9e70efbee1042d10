name: adam
lr: auto
betas: [0.9, 0.999]
weight_decay: auto
schedule: auto
