_target_: mlpkit.MLP
hidden: auto
activation: auto
output: auto
dropout: auto
input_dropout: auto
fields: null
