_target_: own_parts.points
rows: 120
kind: values
split_seed: 0
