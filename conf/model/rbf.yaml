_target_: mlpkit.RBF
hidden: auto
output: auto
width: auto
ridge: auto
