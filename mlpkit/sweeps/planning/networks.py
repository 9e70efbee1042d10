"""From a trial's config to its network, its model and the options of `Training`."""

import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from mlpkit.data.augmentation import Warps, warps_for
from mlpkit.data.task import Task
from mlpkit.errors import InputError
from mlpkit.networks import MLP, RBF, Network
from mlpkit.networks.fields import tiles
from mlpkit.overrides import spell
from mlpkit.predictor import Part, Predictor
from mlpkit.sweeps.config.flat import Config, section
from mlpkit.sweeps.config.keys import choices
from mlpkit.sweeps.config.variants import PART
from mlpkit.sweeps.planning.instantiating import instantiate
from mlpkit.sweeps.planning.saved_model import SavedModel
from mlpkit.training.options import settle_loss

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


def starting_network(
    config: Config, task: Task, saved: SavedModel | None, inputs: int | None = None
) -> nn.Module:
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
