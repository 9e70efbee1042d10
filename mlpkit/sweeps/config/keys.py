"""What each key of a config may hold, and what its values choose."""

import difflib
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from mlpkit.errors import InputError
from mlpkit.overrides import spell
from mlpkit.sweeps.config.flat import ALL_ROWS, AUTO, SECTIONS, Config, listed

PATH_KEYS = ("task.path", "task.validation", "task.test", "model.init")
LECTURE_SETS = ("digits", "optdigits", "faces", "vowels")
MODELS = {"mlpkit.MLP": "mlp", "mlpkit.RBF": "rbf"}


@dataclass(frozen=True)
class Type:
    wanted: str
    accepts: Callable[[Any], bool]
    words: tuple[str, ...] = ()

    def __or__(self, other: "Type") -> "Type":
        return Type(
            f"{self.wanted} or {other.wanted}",
            lambda value: self.accepts(value) or other.accepts(value),
            self.words + other.words,
        )


def one_of(*words: str) -> Type:
    return Type(f"one of {', '.join(words)}" if words[1:] else words[0], words.__contains__, words)


def whole(least: int) -> Type:
    return Type(f"a whole number of at least {least}", lambda n: type(n) is int and least <= n < 2**62)


def number(wanted: str, within: Callable[[float], bool]) -> Type:
    return Type(wanted, lambda x: type(x) in (int, float) and abs(x) < 1e18 and within(x))


def list_of(item: Type, wanted: str, lengths: Collection[int] = range(1, 10**6)) -> Type:
    return Type(wanted, lambda v: isinstance(v, list) and len(v) in lengths and all(map(item.accepts, v)))


NULL = Type("null", lambda value: value is None)
TEXT = Type("text", lambda value: isinstance(value, str) and bool(value))
POSITIVE = number("a number above 0", lambda x: x > 0)
SIZE = number("a number of at least 0", lambda x: x >= 0)
SHARE = number("a number of at least 0 and below 1", lambda x: 0 <= x < 1)
TRUTH = Type("true or false", lambda value: isinstance(value, bool))
COLUMN = Type("a column's name or number", lambda value: TEXT.accepts(value) or type(value) is int)
COLUMNS = COLUMN | list_of(COLUMN, "a list of them such as [a,b]", range(10**6))
MARK = Type("a mark such as -999", lambda value: type(value) in (str, int, float))
TYPES = Type("columns' types such as {zip:category}", lambda value: isinstance(value, dict | str))
HELD = SHARE | Type("a path", TEXT.accepts)
OUTPUT = one_of("sigmoid", "tanh", "linear", "softmax")
OBJECTS = Type("objects, each with a _target_", lambda value: all(map(_has_target, listed(value))))
DEVICE = Type(
    "auto, cpu, cuda or cuda:N",
    lambda name: name in (AUTO, "cpu", "cuda") or (str(name)[:5] == "cuda:" and name[5:].isdecimal()),
)

COMMON = {
    "task._target_": TEXT,
    "task.folds": whole(2) | one_of("loo") | NULL,
    "task.fold": whole(0) | one_of(ALL_ROWS) | NULL,
    "model._target_": TEXT,
    "model.init": Type("a run's folder or its model file", TEXT.accepts) | NULL,
    "optim.name": one_of("sgd", "adam"),
    "optim.lr": SIZE,
    "optim.weight_decay": SIZE,
    "optim.schedule": one_of("constant", "cosine"),
    "train.epochs": Type("a whole number from 0 to 10,000,000", lambda n: type(n) is int and 0 <= n <= 10**7),
    "train.batch_size": whole(1) | one_of("full"),
    "train.loss": one_of("sse", "cross_entropy"),
    "train.targets": list_of(number("", math.isfinite), "a pair such as [0.1,0.9]", [2]) | NULL,
    "train.class_weight": list_of(SIZE, "a list with a weight for each class") | one_of("balanced") | NULL,
    "train.patience": whole(1) | NULL,
    "train.threshold": SIZE | NULL,
    "train.shuffle": TRUTH,
    "train.inner_folds": Type("a whole number from 1 to 100", lambda n: type(n) is int and 1 <= n <= 100)
    | one_of(AUTO),
    **dict.fromkeys(("augment.shift", "augment.rotate", "augment.scale", "augment.bend"), SIZE | NULL),
    "augment.mirror": TRUTH | list_of(MARK, "the classes that swap, such as [left,right]") | NULL,
    "ensemble": Type("a number of networks up to 1,000", lambda n: type(n) is int and 1 <= n <= 1000)
    | TRUTH
    | one_of(AUTO),
    "seed": whole(0),
    "engine": one_of(AUTO, "fused", "autograd", "reference"),
    "device": DEVICE,
    "select": one_of(AUTO, "accuracy", "loss", "rmse", "r2"),
    "save": one_of("best", "all"),
    "tensorboard": one_of("settings", "seeds", "none"),
    "report": TRUTH,
    "out": TEXT | NULL,
    "callbacks": OBJECTS,
    "logger": OBJECTS,
}
SPLIT = {"task.split_seed": whole(0)}
TABLE = {
    "task.path": Type("a table's file, as in task.path=houses.csv", TEXT.accepts),
    "task.columns": COLUMNS | NULL,
    "task.drop": COLUMNS | NULL,
    "task.types": TYPES | list_of(TEXT, "[zip:category]") | NULL,
    "task.sheet": Type("a sheet's name or number", COLUMN.accepts) | NULL,
    "task.header": TRUTH | whole(1) | NULL,
    "task.separator": TEXT | NULL,
    "task.encoding": TEXT | NULL,
    "task.decimal": one_of("point", "comma") | NULL,
    "task.date_order": one_of("dmy", "mdy") | NULL,
    "task.missing": MARK | list_of(MARK, "a list of them", range(1000)),
}
# The further keys of each built-in choice. A user's own task or model takes whatever its `_target_` takes.
CHOICES: dict[str, dict[str, dict[str, Type]]] = {
    "task": {
        "digits": SPLIT,
        "optdigits": SPLIT,
        "faces": SPLIT
        | {
            "task.target": one_of("pose", "person", "expression", "sunglasses"),
            "task.split": one_of("lists", "people"),
        },
        "vowels": SPLIT | {"task.formants": list_of(whole(0), "a list such as [1,2]") | one_of("all")},
        "nettalk": SPLIT
        | {
            "task.split": one_of("common", "dictionary"),
            "task.window": whole(1),
            "task.code": one_of("features", "phonemes"),
            "task.validation": SHARE,
        },
        "weather": {},
        "table": SPLIT
        | TABLE
        | {
            "task.target": COLUMNS | NULL,
            "task.omit": whole(1) | list_of(whole(1), "a list of lines such as [7,26]") | NULL,
            "task.regression": TRUTH | NULL,
            "task.group": COLUMN | NULL,
            "task.time": COLUMN | NULL,
            "task.validation": HELD,
            "task.test": HELD,
        },
        "series": TABLE
        | {
            "task.target": COLUMN | NULL,
            "task.time": COLUMN | Type("false", lambda value: value is False) | NULL,
            "task.window": whole(1) | NULL,
            "task.horizon": whole(1),
            "task.repeats": one_of("mean", "sum") | NULL,
            "task.validation": SHARE,
            "task.test": SHARE,
        },
        "images": SPLIT
        | {
            "task.path": Type("a folder with a folder for each class, as in task.path=photos", TEXT.accepts),
            "task.size": whole(1) | list_of(whole(1), "a height and a width such as [24,32]", [2]),
            "task.colour": TRUTH | NULL,
            "task.validation": SHARE | one_of(AUTO),
            "task.test": SHARE,
        },
    },
    "model": {
        "mlp": {
            "model.hidden": whole(0) | list_of(whole(1), "a list of widths such as [64,32]", range(1000)),
            "model.activation": one_of("sigmoid", "tanh", "relu"),
            "model.output": OUTPUT,
            "model.dropout": SHARE,
            "model.input_dropout": SHARE,
            "model.fields": list_of(
                list_of(whole(1), "", [2]), "heights and widths such as [[10,10],[5,5]]", range(1, 100)
            )
            | NULL,
        },
        "rbf": {
            "model.hidden": Type(
                "one number of at least 1 for model=rbf",
                (whole(1) | list_of(whole(1), "", [1])).accepts,
            ),
            "model.output": OUTPUT,
            "model.width": POSITIVE,
            "model.ridge": POSITIVE,
        },
    },
    "optim": {
        "sgd": {"optim.momentum": SHARE},
        "adam": {"optim.betas": list_of(SHARE, "a pair such as [0.9,0.999]", [2])},
    },
}
# The built-in choices that take each such key.
OWNERS = {
    key: [f"{section}={name}" for name in options if key in options[name]]
    for section, options in CHOICES.items()
    for keys in options.values()
    for key in keys
}


def choices(config: Config) -> dict[str, str]:
    """The built-in task, model and optimiser that `config` names, or "own"."""
    home, _, function = str(config.get("task._target_")).rpartition(".")
    return {
        "task": function if home.startswith("mlpkit.") and function in CHOICES["task"] else "own",
        "model": MODELS.get(str(config.get("model._target_")), "own"),
        "optim": str(config.get("optim.name")),
    }


def deals_folds(config: Config) -> bool:
    """Whether inner folds may each validate on other rows, as neither the user nor the task has fixed them."""
    return config.get("task.validation") == AUTO or choices(config)["task"] in LECTURE_SETS


def seeds(config: Config) -> int:
    """How many networks, alike but for their seeds, a trial trains of each variant on each inner fold."""
    return config["ensemble"] if type(config["ensemble"]) is int else 1


def copies(config: Config) -> int:
    """How many networks a trial trains of each variant."""
    return seeds(config) * config["train.inner_folds"]


def code_named(configs: Iterable[Config]) -> set[str]:
    """The keys of tasks and models that have Hydra run code which is not mlpkit's own, each with its value."""
    found = set()
    for config in configs:
        chosen = choices(config)
        for key, value in config.items():
            group, _, name = key.partition(".")
            if group not in ("task", "model") or (name == "_target_" and chosen[group] != "own"):
                continue
            if (
                name[:1] == "_"
                or "_target_" in name
                or (isinstance(value, list | dict) and "_target_" in repr(value))
            ):
                found.add(f"{key}={value}")
    return found


def checked(config: Config, automatic: Collection[str] = ()) -> Config:
    """`config` without the keys of other choices than its own. Keys in `automatic` may still be `auto`."""
    chosen, types = choices(config), dict(COMMON)
    for name, choice in chosen.items():
        types |= CHOICES[name].get(choice, {})
    own = [name for name, choice in chosen.items() if choice == "own"]
    kept = {}
    for key, value in config.items():
        if key in types:
            if not (types[key].accepts(value) or (value == AUTO and key in automatic)):
                hint = suggest(value, types[key].words) if isinstance(value, str) else ""
                raise InputError(f"{key} must be {types[key].wanted}, got {spell(value) or 'nothing'}.{hint}")
        elif key in SECTIONS:
            raise InputError(f"{key} must hold keys, got {spell(value)}.")
        elif key.partition(".")[0] not in own:
            if key in OWNERS:
                continue
            raise unknown_key(key, types)
        kept[key] = value
    for key in types.keys() - kept.keys():
        raise InputError(f"The config lacks {key}. Give it a value: {types[key].wanted}.")
    if kept["train.loss"] == "cross_entropy" and kept.get("model.output") in ("linear", "tanh"):
        raise InputError(
            f"train.loss=cross_entropy needs model.output=softmax or sigmoid, got {kept['model.output']}."
        )
    return kept


def unknown_key(key: str, known: Iterable[str]) -> InputError:
    if key in OWNERS:
        return InputError(f"{key} applies to none of these trials. It is for {' or '.join(OWNERS[key])}.")
    names = [name for name in dict.fromkeys([*known, *OWNERS]) if not name.endswith("_target_")]
    last = key.rpartition(".")[2]
    moved = [name for name in names if name.rpartition(".")[2] == last]
    hint = f" Did you mean {' or '.join(moved)}?" if moved else suggest(key, names)
    return InputError(f"There is no key {key}.{hint or ' `mlpkit train --cfg job` lists the keys.'}")


def suggest(word: str, words: Iterable[str]) -> str:
    likeness = {name: difflib.SequenceMatcher(None, word.lower(), name).ratio() for name in words}
    least = max(0.6, max(likeness.values(), default=0) - 0.05)
    near = [name for name, ratio in likeness.items() if ratio >= least][:3]
    return f" Did you mean {' or '.join(near)}?" if near else ""


def _has_target(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("_target_"), str)
