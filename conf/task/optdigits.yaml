_target_: mlpkit.data.optdigits.optdigits
split_seed: 0
