# The networks that tables and folders of pictures get. Each variant fills in the keys that are still `auto`, and
# defaults.yaml the rest. An ensemble takes every variant in the list, and `ensemble=false` the first.
# Epochs, batch size and decay are for 1,000 rows: mlpkit/sweeps/config/variants.py scales them. `bins` is how many
# pieces each number is cut into, for a network whose shape you left open.

table:
  mlp:
    shared: {model.activation: relu}
    variants:
      - {model.hidden: [64, 64], bins: 0, model.dropout: 0.0, model.input_dropout: 0.0,
         optim.lr: 0.01, optim.weight_decay: 1.0, train.epochs: 100}
      - {model.hidden: [64, 64], bins: 4, model.dropout: 0.1, model.input_dropout: 0.0,
         optim.lr: 0.01, optim.weight_decay: 3.0, train.epochs: 60}
      - {model.hidden: [128, 128], bins: 16, model.dropout: 0.1, model.input_dropout: 0.1,
         optim.lr: 0.003, optim.weight_decay: 0.1, train.epochs: 100}
      - {model.hidden: 128, bins: 4, model.dropout: 0.3, model.input_dropout: 0.1,
         optim.lr: 0.003, optim.weight_decay: 1.0, train.epochs: 15}
      - {model.hidden: [64, 64], bins: 8, model.dropout: 0.0, model.input_dropout: 0.0,
         optim.lr: 0.02, optim.weight_decay: 0.3, train.epochs: 100}
  rbf: &rbf
    shared: {model.hidden: 128, optim.lr: 0.001, optim.weight_decay: 0.0, train.epochs: 20}
    variants:
      - {model.width: 1.0, model.ridge: 0.01}
      - {model.width: 0.5, model.ridge: 0.1}
      - {model.width: 2.0, model.ridge: 0.01}
  own: &own
    shared: {}
    variants:
      - {optim.lr: 0.003, optim.weight_decay: 0.1, train.epochs: 60}

images:
  mlp:
    shared: {model.activation: relu}
    variants:
      - {model.hidden: 128, model.dropout: 0.2, model.input_dropout: 0.2,
         optim.lr: 0.002, optim.weight_decay: 0.1, train.epochs: 40}
      - {model.hidden: [64, 64], model.dropout: 0.0, model.input_dropout: 0.1,
         optim.lr: 0.003, optim.weight_decay: 0.5, train.epochs: 40}
  rbf: *rbf
  own: *own

# These learn what ridge regression leaves, which is often little but noise, so they are held back firmly.
series:
  mlp:
    shared: {model.input_dropout: 0.0}
    variants:
      - {model.hidden: 32, model.activation: relu, model.dropout: 0.0,
         optim.lr: 0.003, optim.weight_decay: 0.3, train.epochs: 15}
      - {model.hidden: [64, 64], model.activation: relu, model.dropout: 0.0,
         optim.lr: 0.005, optim.weight_decay: 0.3, train.epochs: 100}
      - {model.hidden: 16, model.activation: tanh, model.dropout: 0.0,
         optim.lr: 0.01, optim.weight_decay: 30.0, train.epochs: 20}
  rbf:
    shared: {model.hidden: 64, optim.lr: 0.0001, optim.weight_decay: 0.0, train.epochs: 5}
    variants:
      - {model.width: 1.0, model.ridge: 1.0}
      - {model.width: 0.5, model.ridge: 0.1}
      - {model.width: 1.0, model.ridge: 100.0}
  own: *own
