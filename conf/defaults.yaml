# What `auto` stands for. Rules are read from the top, and a later one wins. A rule acts when all of its `when`
# holds, given your own values and the rules above it; a list there means any of these. It never changes a value
# that you set. `when` takes any config key, and:
#   task    a file's name in task/, or own                 model    mlp, rbf, or own
#   kind    classification (of any labels) or regression   optim    sgd or adam

# 1. The network and its loss.
- when: {}
  then:
    model.hidden: 64
    model.activation: tanh
    model.output: softmax
    model.dropout: 0.0
    model.input_dropout: 0.0
    model.width: 0.5
    model.ridge: 0.01
    train.loss: cross_entropy
    train.targets: null
    train.batch_size: 32
    train.epochs: 200
    train.patience: 30
    optim.momentum: 0.9
    optim.weight_decay: 0.0
    optim.schedule: constant
- when: {model: mlp, task: [digits, optdigits, faces, vowels]}
  then: {model.activation: sigmoid, model.output: sigmoid, train.loss: sse}
- when: {model: mlp, task: [digits, optdigits]}
  then: {model.hidden: 120, model.input_dropout: 0.05}
- when: {model: mlp, task: faces}
  then: {model.hidden: 3}
- when: {model: mlp, task: faces, task.target: [person, expression]}
  then: {model.hidden: 20}
- when: {task: vowels}
  then: {model.hidden: 32}
- when: {model: mlp, task: nettalk}
  then: {model.hidden: 80, model.activation: sigmoid, model.output: sigmoid, train.loss: sse}
- when: {model: mlp, task: nettalk, task.code: phonemes}
  then: {model.activation: relu, model.output: softmax, train.loss: cross_entropy}
- when: {model: own, task: nettalk, task.code: features}
  then: {train.loss: sse}
- when: {model: mlp, task: weather}
  then: {model.hidden: 42, model.activation: sigmoid}
- when: {model: rbf}
  then: {model.output: linear, train.loss: sse}
- when: {model: rbf, task: [digits, optdigits, faces, nettalk]}
  then: {model.hidden: 256}
- when: {model: rbf, task: weather}
  then: {model.hidden: 128, model.width: 2.0}
- when: {model: rbf, task: vowels}
  then: {model.hidden: 64}
- when: {model: rbf, task: [digits, optdigits, vowels]}
  then: {model.width: 0.35}
- when: {model: rbf, task: faces}
  then: {model.width: 0.7}

# 2. The output units and the loss follow each other.
- when: {model.output: softmax}
  then: {train.loss: cross_entropy}
- when: {model.output: [linear, tanh]}
  then: {train.loss: sse}
- when: {train.loss: cross_entropy}
  then: {model.output: softmax}
- when: {model: mlp, train.loss: sse}
  then: {model.output: sigmoid}
- when: {task: nettalk, task.code: features, train.loss: cross_entropy}
  then: {model.output: sigmoid}
- when: {kind: regression}
  then: {model.output: linear, train.loss: sse}
- when: {kind: classification, model.output: sigmoid, train.loss: sse}
  then: {train.targets: [0.1, 0.9]}
- when: {kind: classification, model.output: tanh}
  then: {train.targets: [-0.8, 0.8]}
- when: {task: nettalk}  # Its patterns hold their own levels.
  then: {train.targets: null}

# 3. How to learn, and for how long. The lectures' networks learn online. The built-in tasks have too few
# validation rows to pick an epoch well, so their MLPs lower the rate to 0 and keep the last.
- when: {task: [digits, optdigits, faces, vowels]}
  then: {optim.schedule: cosine}
- when: {model: mlp, task: [digits, optdigits, faces, vowels]}
  then: {train.epochs: 300, train.patience: null}
- when: {model: mlp, task: [digits, optdigits]}
  then: {train.epochs: 150}
- when: {model: mlp, task: [digits, optdigits, faces], optim: sgd}
  then: {train.batch_size: 1}
- when: {model: mlp, task: [digits, optdigits], train.batch_size: 1}
  then: {train.epochs: 60}
- when: {model: mlp, task: faces, optim: sgd}
  then: {optim.weight_decay: 0.0001}
- when: {model: mlp, task: faces, optim: adam}
  then: {optim.weight_decay: 0.1, train.epochs: 400}
- when: {model: mlp, task: vowels, optim: sgd}
  then: {train.epochs: 1200}
# Expressions barely show at 32×30 pixels. A network that goes on learns only which ones it has seen of each
# person and pose, and so does worse than chance on the others.
- when: {task: faces, task.target: expression}
  then: {train.patience: 30, model.ridge: 100.0}
- when: {task: nettalk}
  then: {optim.schedule: cosine, train.epochs: 50, train.patience: null}
- when: {model: mlp, task: nettalk, optim: sgd}
  then: {train.batch_size: 1}
- when: {task: nettalk, task.split: dictionary}
  then: {train.epochs: 10}
- when: {task: weather}
  then: {optim.schedule: cosine, train.epochs: 15, train.patience: null, select: r2}  # Its targets' units differ.
- when: {model: mlp, task: weather, optim: sgd}
  then: {optim.weight_decay: 0.001}
- when: {model: mlp, task: weather, optim: adam}
  then: {optim.weight_decay: 0.3}
- when: {train.batch_size: 1}
  then: {optim.momentum: 0.3}
- when: {train.batch_size: full}
  then: {train.epochs: 2000, train.patience: 200}
- when: {model: rbf}
  then: {train.epochs: 30, train.patience: 10}
- when: {model: rbf, task: weather}
  then: {train.epochs: 3, train.patience: 3}

# 4. The rate, which depends on all of the above.
- when: {optim: adam}
  then: {optim.lr: 0.01}
- when: {optim: adam, task: faces}
  then: {optim.lr: 0.003}
- when: {optim: adam, task: faces, task.target: pose, model.activation: sigmoid}
  then: {optim.lr: 0.03}
- when: {optim: adam, task: vowels, model.activation: sigmoid}
  then: {optim.lr: 0.03}
- when: {optim: adam, train.batch_size: 1}
  then: {optim.lr: 0.001}
- when: {optim: sgd}
  then: {optim.lr: 0.03}
- when: {optim: sgd, train.batch_size: 1}
  then: {optim.lr: 0.01}
- when: {optim: sgd, model.activation: sigmoid, model.output: sigmoid, train.loss: sse}
  then: {optim.lr: 0.3}
- when: {optim: sgd, model.activation: sigmoid, model.output: sigmoid, train.loss: sse, train.batch_size: 1}
  then: {optim.lr: 0.5}
- when: {task: nettalk, optim: sgd, model.activation: sigmoid, train.loss: sse}
  then: {optim.lr: 0.8}
- when: {optim: sgd, kind: regression}
  then: {optim.lr: 0.01}
- when: {optim: adam, task: nettalk, model.activation: relu, train.batch_size: 32}
  then: {optim.lr: 0.005}
- when: {optim: adam, task: weather}
  then: {optim.lr: 0.003}
- when: {model: rbf}
  then: {optim.lr: 0.0001}
- when: {model: rbf, task: weather, optim: sgd}
  then: {optim.lr: 0.00001}
- when: {model: rbf, task: [digits, optdigits, faces, vowels]}
  then: {optim.lr: 0.001}
- when: {model: rbf, task: [digits, optdigits], optim: adam, train.batch_size: 32}
  then: {optim.lr: 0.01}
