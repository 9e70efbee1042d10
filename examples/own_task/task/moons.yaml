_target_: moons.moons
noise: 0.15
split_seed: 0
