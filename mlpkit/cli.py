"""The `mlpkit` command. Each subcommand imports what it needs, so that help and mistakes answer at once."""

import argparse
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path

from mlpkit.data.tables.options import FileOptions
from mlpkit.errors import InputError
from mlpkit.importing import lasting_imports

Parser = argparse.ArgumentParser

BAD_INPUT = 2
INTERRUPTED = 130
TERMINATED = 143
CLOSED_PIPE = 141  # As a shell reports SIGPIPE.

# Commands that read their own arguments: the module with a function of that name, and a line of help.
OWN_PARSERS = {
    "reproduce": (
        "mlpkit.reproduce.command",
        "compute the lectures' figures and numbers, and check their claims",
    ),
    "diagnose": ("mlpkit.sweeps.commands.diagnose", "find what holds a run's model back, and what to try"),
    "detect": ("mlpkit.detection.command", "find faces in photographs"),
}

TRAIN_HELP = """\
usage: mlpkit train [-m] [FLAG...] [CONFIG.yaml] [key=value...]

Train one model or, with -m, every combination of the values given.
The same command with the same out= goes on where it stopped.

  mlpkit train task=table task.path=houses.xlsx task.target=price out=runs/houses
  mlpkit train task=images task.path=photos
  mlpkit train task=digits model=rbf
  mlpkit train -m task=faces model.hidden=3,6,12 optim.lr=0.1,0.3 'seed=range(16)' out=runs/faces
  mlpkit train experiment=vowels
  mlpkit train runs/faces/config.yaml

common keys:
  task=table|images|series|digits|optdigits|faces|vowels|nettalk|weather
  task.path  task.target  task.split  task.split_seed  task.window  task.horizon
  task.drop=[a,b]  task.types={zip:category}  task.group  task.time  task.validation  task.test  task.size
  task.folds=5|loo  ensemble=true|false|N  train.inner_folds  augment.shift  augment.mirror
  model=mlp|rbf   model.hidden=30|[64,32]|0  model.activation  model.output  model.dropout  model.init
  optim=sgd|adam  optim.lr  optim.momentum  optim.weight_decay  optim.schedule
  train.epochs  train.batch_size  train.loss  train.targets=[0.1,0.9]  train.patience
  experiment=digits|face-pose|vowels|faces_best|optdigits_best|images_best|nettalk_best|weather_best
  seed  engine  device  select  save  out

flags:
  -m, --multirun    sweep: values are a,b,c or range(start,stop,step)
  --cfg job         print every key and its value, and train nothing
  --config-dir DIR  look in DIR for your own tasks, models and experiments
  --hydra-help      Hydra's other flags
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 for success, 1 if a trial failed, 2 for bad input, 130 after Ctrl-C and 143 after SIGTERM."""
    with _logging_to_terminal():
        return _run(list(sys.argv[1:] if arguments is None else arguments))


@contextmanager
def _logging_to_terminal() -> Iterator[None]:
    """A library prints nothing unasked, but a command says why it keeps its user waiting."""
    log, handler = logging.getLogger("mlpkit"), logging.StreamHandler()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _run(words: list[str]) -> int:
    terminated = threading.Event()
    try:
        if words[:1] == ["train"]:  # Hydra's own parser reads the rest.
            with _interrupted_by_sigterm(terminated):
                return _train(words[1:])
        if words and words[0] in OWN_PARSERS:
            with _interrupted_by_sigterm(terminated):
                return getattr(import_module(OWN_PARSERS[words[0]][0]), words[0])(words[1:])
        args = _parser().parse_args(words or ["--help"])
        with _interrupted_by_sigterm(terminated):
            return args.run(args)
    except InputError as error:
        print(f"mlpkit: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("mlpkit: interrupted", file=sys.stderr)
        return TERMINATED if terminated.is_set() else INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CLOSED_PIPE


@contextmanager
def _interrupted_by_sigterm(terminated: threading.Event) -> Iterator[None]:
    """So that a scheduler's request to stop leaves files as tidy as Ctrl-C does."""

    def stop(*_: object) -> None:
        terminated.set()
        raise KeyboardInterrupt

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _parser() -> Parser:
    parser = Parser(
        prog="mlpkit", description="Train multilayer perceptrons and RBF networks, a whole sweep at a time."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("train", help="train one model, or a sweep of them")
    for name, (_, about) in OWN_PARSERS.items():
        commands.add_parser(name, help=about)

    def command(run: Callable[[argparse.Namespace], int], about: str, model: bool = True) -> Parser:
        own = commands.add_parser(run.__name__.lstrip("_"), help=about, description=about)
        own.set_defaults(run=run)
        if model:
            own.add_argument("model", type=_path, metavar="MODEL", help="a run's folder, or its model file")
        return own

    rerun = command(_rerun, "train one trial of a run again, in a new folder", model=False)
    rerun.add_argument("folder", type=_path, metavar="RUN", help="the run's folder")
    rerun.add_argument("trial", type=int, metavar="TRIAL", help="its number in results.csv")
    rerun.add_argument("--out", type=_path, metavar="FOLDER", help="by default a new one under runs/")
    rerun.add_argument("--device", help="by default the trial's own")
    rerun.add_argument("--trust", action="store_true", help="let it run your own task or model's code")
    predict = command(_predict, "write a model's answer for each row or picture, as CSV")
    predict.add_argument(
        "inputs", type=_path, nargs="+", metavar="INPUT", help="a table, picture, folder or text"
    )
    predict.add_argument(
        "--keep", action="append", default=[], metavar="COLUMN", help="copy this column through; repeatable"
    )
    predict.add_argument("--out", type=_path, metavar="FILE", help="write here, not to standard output")
    predict.add_argument("--steps", type=int, metavar="N", help="for a series: how far to continue it")
    _add_file_options(predict)
    evaluate = command(_evaluate, "judge a model on labelled data")
    evaluate.add_argument("file", type=_path, metavar="FILE", help="a table, or a folder of class folders")
    evaluate.add_argument("--target", metavar="COLUMN", help="for a model not trained on a table")
    _add_file_options(evaluate)
    export = command(_export, "write a model as ONNX")
    export.add_argument("file", type=_path, metavar="FILE")
    download = command(
        _download, "fetch tasks' data ahead of time, for machines with no network", model=False
    )
    download.add_argument("tasks", nargs="*", metavar="TASK", help="by default, all")
    return parser


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111  Path's own raises for a name such as ~notes.


def _add_file_options(parser: Parser) -> None:
    group = parser.add_argument_group("for a table that leaves a doubt")
    group.add_argument("--sheet", help="a name, or a number from 1")
    group.add_argument("--header", type=_header, help="true, false or its line number")
    group.add_argument("--separator", help="comma, semicolon, tab, bar, space or one character")
    group.add_argument("--encoding")
    group.add_argument("--decimal", help="point or comma")
    group.add_argument("--date-order", "--date_order", help="dmy or mdy")
    group.add_argument("--missing", action="append", default=[], metavar="MARK", help="repeatable")


def _header(text: str) -> bool | int:
    if text.lower() not in ("true", "false") and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be true, false or a line number, got {text!r}")
    return int(text) if text.isdecimal() else text.lower() == "true"


def _file_options(args: argparse.Namespace) -> FileOptions:
    return FileOptions(**{field.name: getattr(args, field.name) for field in fields(FileOptions)})


def _train(words: list[str]) -> int:
    if "--help" in words or "-h" in words:
        print(TRAIN_HELP, end="")
        return 0
    from mlpkit.sweeps.commands.train import train

    return train(words)


def _rerun(args: argparse.Namespace) -> int:
    with lasting_imports():
        from mlpkit.sweeps.commands.rerun import rerun

    return int(rerun(args.folder, args.trial, args.out, args.device, args.trust).failed)


def _predict(args: argparse.Namespace) -> int:
    with lasting_imports():
        from mlpkit.answering import predict

    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    predict(args.model, args.inputs, args.keep, args.out, _file_options(args), args.steps)
    return 0


def _evaluate(args: argparse.Namespace) -> int:
    with lasting_imports():
        from mlpkit.answering import evaluate

    print(evaluate(args.model, args.file, args.target, _file_options(args)), flush=True)
    return 0


def _export(args: argparse.Namespace) -> int:
    with lasting_imports():
        from mlpkit.answering import check_spared
        from mlpkit.export import export
        from mlpkit.predictor import load

    check_spared(args.file, args.model, [])
    export(load(args.model), args.file)
    return 0


def _download(args: argparse.Namespace) -> int:
    from mlpkit.data.downloads import download

    for task, path in download(args.tasks).items():
        print(f"{task}: {path}")
    return 0
