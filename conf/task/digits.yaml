_target_: mlpkit.data.digits.digits
split_seed: 0
