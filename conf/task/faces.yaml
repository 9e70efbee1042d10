_target_: mlpkit.data.faces.faces
target: pose
split: lists
split_seed: 0
