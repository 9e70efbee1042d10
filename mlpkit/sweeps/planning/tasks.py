"""From a trial's config to its task: loaded, cut into folds, and encoded as `model.init` has it."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch

from mlpkit.data.crossing import Folds
from mlpkit.data.recoding import Recoder
from mlpkit.data.tables.encoding import TableEncoding
from mlpkit.data.task import Task
from mlpkit.errors import InputError
from mlpkit.overrides import spell
from mlpkit.sweeps.config.flat import ALL_ROWS, AUTO, Config, section
from mlpkit.sweeps.config.keys import choices
from mlpkit.sweeps.config.variants import Shape
from mlpkit.sweeps.planning.instantiating import instantiate
from mlpkit.sweeps.planning.networks import build_network
from mlpkit.sweeps.planning.saved_model import SavedModel

T = TypeVar("T")
KEPT_TASK_BYTES = 2**28
FOLD_KEYS = ("folds", "fold")  # Every task has these, and no task's function takes them.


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

    def saved(self, config: Config) -> SavedModel | None:
        """The model in `model.init`. A user's own module is built for the task as it comes."""
        if not (path := config["model.init"]):
            return None
        if choices(config)["model"] != "own":
            return self._keep("saved", path, lambda: SavedModel.read(path, None))
        key = repr(section(config, "model"))
        return self._keep(
            "saved", key, lambda: SavedModel.read(path, build_network(config, self._loaded(config)))
        )

    def shape(self, config: Config) -> Shape:
        """The same for every test fold, so that all get the same defaults."""
        task, saved = self._unfolded(config), self.saved(config)
        rows = len(task.train) + len(task.validation)
        if config["task.folds"]:
            folds = self.folds(config)
            rows = len(folds.rows) - len(folds.rows) // len(folds)
        return Shape(
            task.kind != "regression",
            rows,
            task.inputs,
            len(numeric_inputs(task)),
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


def numeric_inputs(task: Task) -> list[int]:
    """Those that may be cut into bins. Only a table has any."""
    return task.encoding.numeric if isinstance(task.encoding, TableEncoding) else []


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
