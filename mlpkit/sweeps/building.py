"""From a trial's config to its task, its network and the options of `Training`."""

import hashlib
import inspect
import pkgutil
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from mlpkit.data.augmentation import Warps, warps_for
from mlpkit.data.crossing import Folds
from mlpkit.data.recoding import Recoder
from mlpkit.data.task import Task
from mlpkit.errors import InputError
from mlpkit.networks import MLP, RBF, Network
from mlpkit.networks.fields import tiles
from mlpkit.predictor import Part, Predictor
from mlpkit.sweeps.config import ALL_ROWS, AUTO, Config, choices, section, spell, suggest
from mlpkit.sweeps.starting import Saved
from mlpkit.sweeps.variants import PART, Shape
from mlpkit.training.options import settle_loss

T = TypeVar("T")

KEPT_TASK_BYTES = 2**28
FOLD_KEYS = ("folds", "fold")  # Every task has these, and no task's function takes them.
# Config key -> option of `Training`. Members of a population may differ in the first kind alone.
MEMBER_OPTIONS = {
    "seed": "seed",
    "optim.lr": "lr",
    "optim.momentum": "momentum",
    "optim.weight_decay": "weight_decay",
    "train.epochs": "epochs",
    "train.patience": "patience",
    "train.threshold": "threshold",
}
RBF_MEMBER_KEYS = ("model.width", "model.ridge")
SHARED_OPTIONS = {
    "optim.name": "optimizer",
    "optim.betas": "betas",
    "optim.schedule": "schedule",
    "train.batch_size": "batch_size",
    "train.loss": "loss",
    "train.targets": "targets",
    "train.class_weight": "class_weight",
    "train.shuffle": "shuffle",
    "engine": "engine",
}

_global_generator = threading.Lock()


class Tasks:
    """Loads the task of a config, and keeps the latest for as long as they fit in `KEPT_TASK_BYTES`."""

    def __init__(self) -> None:
        self.kept: dict[tuple[str, str], Any] = {}
        self.counted: set[int] = set()
        self.size = 0
        self.lock = threading.RLock()

    def __call__(self, config: Config) -> Task:
        if config["task.fold"] is None:
            return self._unfolded(config)
        return self._keep("fold", task_key(config), lambda: self._fold(config))

    def folds(self, config: Config) -> Folds:
        def deal() -> Folds:
            seed = config.get("task.split_seed", 0)
            task = self._unfolded(config | ({"task.omit": None} if _omitted(config) else {}))
            return Folds(task, config["task.folds"], seed, relearn=not config["model.init"])

        return self._keep("folds", task_key(config | {"task.fold": None}), deal)

    def saved(self, config: Config) -> Saved | None:
        """The model in `model.init`. A user's own module is built for the task as it comes."""
        if not (path := config["model.init"]):
            return None
        if choices(config)["model"] != "own":
            return self._keep("saved", path, lambda: Saved.read(path, None))
        key = repr(section(config, "model"))
        return self._keep("saved", key, lambda: Saved.read(path, build_network(config, self._loaded(config))))

    def shape(self, config: Config) -> Shape:
        """The same for every test fold, so that all get the same defaults."""
        task, saved = self._unfolded(config), self.saved(config)
        rows = len(task.train) + len(task.validation)
        if config["task.folds"]:
            folds = self.folds(config)
            rows = len(folds.rows) - len(folds.rows) // len(folds)
        numbers = len(getattr(task.encoding, "numeric", ()))
        return Shape(
            task.kind != "regression",
            rows,
            task.inputs,
            numbers,
            saved.forms() if saved else (),
            task.image_shape,
        )

    def _fold(self, config: Config) -> Task:
        """The folds are dealt as if no row were omitted, and so each is tested as it would have been."""
        folds = self.folds(config)
        task = folds.whole() if config["task.fold"] == ALL_ROWS else folds[config["task.fold"]]
        if not (lines := _omitted(config)) or not task.origin:
            return task
        kept = torch.from_numpy(~np.isin(task.origin.rows, lines))
        return replace(
            task, train=task.train[kept[task.train]], validation=task.validation[kept[task.validation]]
        )

    def _unfolded(self, config: Config) -> Task:
        if not (saved := self.saved(config)):
            return self._loaded(config)
        key = task_key(config | {"task.fold": None})
        return self._keep(
            "recoded", key, lambda: Recoder(self._loaded(config)).encoded_as(saved.encoding, saved.decoding)
        )

    def _loaded(self, config: Config) -> Task:
        node, recoded = _task_arguments(config), bool(config["task.folds"] or config["model.init"])

        def load() -> Task:
            if not isinstance(task := instantiate("task", node), Task):
                raise InputError(
                    f"{node['_target_']} must return a Task, as Task.from_arrays does, got {task!r:.40}."
                )
            return task if recoded else replace(task, raw=None, values=None)

        return self._keep("loaded", repr([node, recoded]), load)

    def _keep(self, kind: str, key: str, make: Callable[[], T]) -> T:
        with self.lock:
            if (kind, key) not in self.kept:
                made = make()
                if isinstance(made, Task):
                    self._make_room(made, kind)
                self.kept[kind, key] = made
            return self.kept[kind, key]

    def _make_room(self, task: Task, kind: str) -> None:
        """A fold displaces only other folds, as it is made from the rest."""
        if self.size > KEPT_TASK_BYTES:
            self.kept = {key: one for key, one in self.kept.items() if kind == "fold" != key[0]}
            self.counted, self.size = set(), 0
        self.size += 8 * len(task.x) + task.x.nbytes * (task.x.data_ptr() not in self.counted)
        self.counted.add(task.x.data_ptr())

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process loads its own."""
        return Tasks, ()


def _omitted(config: Config) -> int | list[int] | None:
    return config["task.omit"] if choices(config)["task"] == "table" else None


def task_key(config: Config) -> str:
    """Equal for configs that give the same rows, encoded and split in the same way."""
    node = section(config, "task") | {"model.init": config["model.init"]}
    return repr(sorted(item for item in node.items() if item[1] is not None))


def describe_data(config: Config, tasks: Tasks) -> dict[str, Any]:
    """The `hash` covers the encoded rows, their split, and the scales and names that encoding takes away."""
    task, saved = tasks(config), tasks.saved(config)
    parts = (task.train, task.validation, task.test)
    digest = hashlib.sha256(
        repr(
            [task.content_hash, vars(task.decoding), _scales(task), task.input_names, *map(len, parts)]
        ).encode()
    )
    for rows in parts:
        digest.update(rows.numpy().tobytes())
    name = config.get("task.path") or config["task._target_"].rpartition(".")[2]
    sizes = {"rows": len(task.x), "inputs": task.inputs, "outputs": task.outputs}
    sizes |= {
        key: value for key in ("split_seed", "fold") if (value := config.get(f"task.{key}")) is not None
    }
    return {"task": str(name), **sizes, "hash": digest.hexdigest()} | (
        {"init": saved.digest} if saved else {}
    )


def _scales(task: Task) -> list[Any]:
    owners = getattr(task.encoding, "codes", [task.encoding])
    return [getattr(owner, name, None) for owner in owners for name in ("mean", "centre", "scale")]


def _task_arguments(config: Config) -> dict[str, Any]:
    """A built-in task chooses an `auto` validation share itself. Types may come as `name:type` texts."""
    node = {key: value for key, value in section(config, "task").items() if key not in FOLD_KEYS}
    if choices(config)["task"] == "own":
        return node
    if isinstance(types := node.get("types"), str | list):
        pairs = [pair.rpartition(":") for pair in ([types] if isinstance(types, str) else types)]
        if not all(name for name, _, _ in pairs):
            raise InputError(f"task.types must be like {{zip:category}}, got {spell(types)}.")
        node["types"] = {name.strip(" '\""): kind.strip() for name, _, kind in pairs}
    return {key: value for key, value in node.items() if value != AUTO or key != "validation"}


def locate(
    name: str, node: Mapping[str, Any], offered: Sequence[str] = ()
) -> tuple[Callable[..., Any], list[str]]:
    """What `node`'s `_target_` names, if it takes the node's keys, and which of `offered` it takes."""
    target = node["_target_"]
    try:
        function = pkgutil.resolve_name(target)
        signature = inspect.signature(function)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot load {target}, the _target_ of {name}: {error}. Write it as module.name, "
            f"with the file in the config folder or the current one."
        ) from error
    given = [key for key in node if not key.startswith("_")]
    taken = [key for key in offered if key in signature.parameters and key not in given]
    try:
        signature.bind(*node.get("_args_", ()), **dict.fromkeys([*given, *taken]))
    except TypeError as error:
        hints = "".join(
            suggest(key, signature.parameters) for key in given if key not in signature.parameters
        )
        raise InputError(f"The keys of {name} do not fit {target}: {error}.{hints}") from None
    return function, taken


def instantiate(name: str, node: Mapping[str, Any], **offered: Any) -> Any:
    """Call `node`'s `_target_`. Hydra is needed only where its own features, such as nesting, are used."""
    function, taken = locate(name, node, list(offered))
    arguments = {key: value for key, value in node.items() if key != "_target_"}
    arguments |= {key: offered[key] for key in taken}
    if "'_target_'" in repr(arguments) or any(key.startswith("_") for key in arguments):
        import hydra.utils

        return hydra.utils.instantiate({"_convert_": "all", **node, **arguments})
    return function(**arguments)


def build_network(config: Config, task: Task, inputs: int | None = None) -> nn.Module:
    kind, node = choices(config)["model"], section(config, "model")
    del node["init"]
    if kind == "own":
        with _global_generator, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config["seed"])
            network = instantiate(
                "model", node, inputs=task.inputs, outputs=task.outputs, seed=config["seed"]
            )
        if not isinstance(network, nn.Module):
            raise InputError(f"{node['_target_']} must give a torch.nn.Module, got {type(network).__name__}.")
        return network
    del node["_target_"]
    hidden = node.pop("hidden")
    layers = hidden if isinstance(hidden, list) else [hidden] if hidden else []
    sizes = [inputs or task.inputs, *layers, task.outputs]
    if node["output"] == "softmax" and task.outputs == 1 and task.classification:
        node["output"] = "sigmoid"  # The same function, as two classes take one output.
    if node.get("fields"):
        node["fields"] = _fields(node["fields"], task, layers[0] if layers else 0)
    return (MLP if kind == "mlp" else RBF)(sizes, seed=config["seed"], **node)


def _fields(sizes: Sequence[Sequence[int]], task: Task, units: int) -> list[list[int]]:
    """The picture is tiled at each size, and the tiles are dealt out to the units in turn."""
    if not task.image_shape:
        raise InputError("model.fields divides a picture, and this task has none. Leave it out.")
    fields = [field for size in sizes for field in tiles(task.image_shape, size)]
    if units < len(fields):
        raise InputError(
            f"model.fields={spell(sizes)} makes {len(fields)} fields, which need a hidden unit each, got {units}. "
            "Raise model.hidden, or leave it out."
        )
    return [fields[unit % len(fields)] for unit in range(units)]


def build_warps(config: Config, task: Task) -> Warps | None:
    return warps_for(task, **{key: value for key, value in section(config, "augment").items() if value})


def starting_network(config: Config, task: Task, saved: Saved | None, inputs: int | None = None) -> nn.Module:
    network = build_network(config, task, inputs)
    if saved:
        earlier = saved.networks[config.get(PART, 0)]
        if type(earlier) is type(network) is MLP and earlier.fields:
            network = MLP(**network.arguments(), fields=earlier.fields)
        network.load_state_dict(earlier.state_dict())
    return network


def training_options(configs: Sequence[Config]) -> dict[str, Any]:
    first = configs[0]
    shared = {option: first[key] for key, option in SHARED_OPTIONS.items() if key in first}
    own = {
        option: [config[key] for config in configs] for key, option in MEMBER_OPTIONS.items() if key in first
    }
    return shared | own


def shared_by_members(config: Config) -> str:
    """All of a config, but for its task, that the members of a population must have in common."""
    own = (*MEMBER_OPTIONS, *(RBF_MEMBER_KEYS if choices(config)["model"] == "rbf" else ()), "select", "save")
    own += (PART,)
    return repr(
        sorted((key, value) for key, value in config.items() if key not in own and key[:5] != "task.")
    )


def build_part(config: Config, task: Task, network: nn.Module) -> Part:
    output = (
        "" if isinstance(network, Network) else settle_loss(network, task.outputs, config["train.loss"])[0]
    )
    return Part(task.encoding, network, output)


def build_model(config: Config, task: Task, network: nn.Module) -> Predictor:
    return Predictor([build_part(config, task, network)], task.decoding)
