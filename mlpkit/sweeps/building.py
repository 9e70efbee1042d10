"""From a trial's config to its task, its network and the options of `Training`."""

import inspect
import pkgutil
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from mlpkit.data.task import Task
from mlpkit.errors import InputError
from mlpkit.networks import MLP, RBF, Network
from mlpkit.predictor import Part, Predictor
from mlpkit.sweeps.config import AUTO, Config, choices, section, spell, suggest
from mlpkit.sweeps.variants import Shape
from mlpkit.training.options import settle_loss

KEPT_TASK_BYTES = 2**28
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
        self.kept: dict[str, Task] = {}
        self.sizes: dict[int, int] = {}
        self.lock = threading.Lock()

    def __call__(self, config: Config) -> Task:
        node = section(config, "task")
        with self.lock:
            if (key := repr(node)) not in self.kept:
                if sum(self.sizes.values()) > KEPT_TASK_BYTES:
                    self.kept, self.sizes = {}, {}
                task = instantiate("task", _task_arguments(config))
                if not isinstance(task, Task):
                    raise InputError(
                        f"{node['_target_']} must return a Task, as Task.from_arrays does, got {task!r:.40}."
                    )
                self.kept[key], self.sizes[task.x.data_ptr()] = task, task.x.nbytes
            return self.kept[key]

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process loads its own."""
        return Tasks, ()


def _task_arguments(config: Config) -> dict[str, Any]:
    """A built-in task chooses an `auto` validation share itself. Types may come as `name:type` texts."""
    node = section(config, "task")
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
    return (MLP if kind == "mlp" else RBF)(sizes, seed=config["seed"], **node)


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


def shape_of(task: Task) -> Shape:
    numbers = len(getattr(task.encoding, "numeric", ()))
    return Shape(task.classification, len(task.train) + len(task.validation), task.inputs, numbers)
