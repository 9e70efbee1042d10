_target_: mlpkit.data.vowels.vowels
formants: [1, 2]
split_seed: 0
