"""The `mlpkit` command. Each subcommand imports what it needs, so that help and mistakes answer at once."""

import argparse
import sys
from collections.abc import Sequence

from mlpkit.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130

TRAIN_HELP = """\
usage: mlpkit train [-m] [FLAG...] [CONFIG.yaml] [key=value...]

Train one network or, with -m, every combination of the values given.

  mlpkit train task=digits model=rbf
  mlpkit train -m task=faces model.hidden=3,6,12 optim.lr=0.1,0.3 'seed=range(16)' out=runs/faces
  mlpkit train experiment=vowels
  mlpkit train runs/faces/config.yaml

common keys:
  task=digits|optdigits|faces|vowels  task.target  task.split  task.split_seed
  model=mlp|rbf   model.hidden=30|[64,32]|0  model.activation  model.output  model.dropout
  optim=sgd|adam  optim.lr  optim.momentum  optim.weight_decay  optim.schedule
  train.epochs  train.batch_size  train.loss  train.targets=[0.1,0.9]  train.patience
  experiment=digits|face-pose|vowels  seed  engine  device  select  save  out

flags:
  -m, --multirun    sweep: values are a,b,c or range(start,stop,step)
  --cfg job         print every key and its value, and train nothing
  --config-dir DIR  look in DIR for your own tasks, models and experiments
  --hydra-help      Hydra's other flags
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 for success, 1 if a trial failed, 2 for bad input and 130 after Ctrl-C."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        if words[:1] == ["train"]:  # Hydra's own parser reads the rest.
            return _train(words[1:])
        args = _parser().parse_args(words or ["--help"])
        return args.run(args)
    except InputError as error:
        print(f"mlpkit: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("mlpkit: interrupted", file=sys.stderr)
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mlpkit", description="Train multilayer perceptrons and RBF networks, a whole sweep at a time."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("train", help="train one network, or a sweep of them")
    about = "fetch tasks' data ahead of time, for machines with no network"
    download = commands.add_parser("download", help=about, description=about)
    download.add_argument("tasks", nargs="*", metavar="TASK", help="by default, all")
    download.set_defaults(run=_download)
    return parser


def _train(words: list[str]) -> int:
    if "--help" in words or "-h" in words:
        print(TRAIN_HELP, end="")
        return 0
    from mlpkit.sweeps.app import train

    return train(words)


def _download(args: argparse.Namespace) -> int:
    from mlpkit.data.downloads import download

    for task, path in download(args.tasks).items():
        print(f"{task}: {path}")
    return 0
