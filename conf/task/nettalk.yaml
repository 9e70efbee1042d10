_target_: mlpkit.data.nettalk.nettalk
split: common
window: 7
code: features
validation: 0.05
split_seed: 0
