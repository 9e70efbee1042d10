"""Gather trials into as few populations as `Training` allows, and cut those to fit the machine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mlpkit.data.task import Task
from mlpkit.engines import choice
from mlpkit.errors import InputError
from mlpkit.networks import RBF, Network, Population
from mlpkit.sweeps import devices
from mlpkit.sweeps.building import MEMBER_OPTIONS, Tasks, build_network, locate
from mlpkit.sweeps.config import AUTO, Config, choices, listed
from mlpkit.sweeps.records import Plan
from mlpkit.sweeps.trials import Trial, grouped
from mlpkit.training.examples import Coding, class_weights
from mlpkit.training.options import count_outputs, settle_loss

HOST_BYTES = 2**29
MAX_MEMBERS = 8192  # Each is also a Python module, whatever its size.
WEIGHT_COPIES = 10  # The network, its state and best state, a span's working copies and the result.
CURVE_BYTES = 64  # For each epoch: four curves, in room that doubles, and their copy.
RBF_MEMBER_KEYS = ("model.width", "model.ridge")


@dataclass(frozen=True)
class Group:
    """Trials that can train together, and the size of the job."""

    trials: list[Trial]
    data_hash: str
    data_bytes: int
    rows: int
    weights: int
    sizes: tuple[int, ...]  # For a user's own module, those of a network with as many weights.

    @property
    def config(self) -> Config:
        return self.trials[0].config

    @property
    def epochs(self) -> int:
        return max(trial.config["train.epochs"] for trial in self.trials)

    @property
    def member_bytes(self) -> int:
        return 4 * (WEIGHT_COPIES * self.weights + self.rows) + CURVE_BYTES * self.epochs

    @property
    def job(self) -> choice.Job:
        batch = self.config["train.batch_size"]
        return choice.Job(
            sizes=self.sizes,
            rbf=choices(self.config)["model"] == "rbf",
            members=len(self.trials),
            rows=self.rows,
            epochs=self.epochs,
            batch_size=self.rows if batch == "full" else min(batch, self.rows),
            optimizer=self.config["optim.name"],
        )

    def work(self, trials: Sequence[Trial]) -> float:
        return float(self.weights * self.rows * sum(trial.config["train.epochs"] + 1 for trial in trials))


def gather(trials: Sequence[Trial], tasks: Tasks) -> list[Group]:
    """Raises whatever would stop a group from training, so that it is known before any does."""
    keys: dict[int, str] = {}
    fewest_rows: dict[str, int] = {}
    for same_task in grouped(
        trials, lambda t: repr([v for k, v in t.config.items() if k.startswith("task.")])
    ):
        task = tasks(same_task[0].config)
        if not len(task.validation):
            raise InputError("The task has no validation rows, and a run chooses by those. Give it some.")
        for trial in same_task:
            key = keys[trial.number] = _shared(trial.config, task)
            fewest_rows[key] = min(fewest_rows.get(key, len(task.train)), len(task.train))
    return [
        _checked(
            sorted(own, key=lambda trial: trial.setting),
            tasks(own[0].config),
            fewest_rows[keys[own[0].number]],
        )
        for own in grouped(trials, lambda trial: keys[trial.number])
    ]


def _shared(config: Config, task: Task) -> str:
    """All that a population's members must have in common."""
    own = (*MEMBER_OPTIONS, *(RBF_MEMBER_KEYS if choices(config)["model"] == "rbf" else ()), "select", "save")
    shared = sorted((key, value) for key, value in config.items() if key not in own and key[:5] != "task.")
    rows = hash(task.train.numpy().tobytes()) if config["train.class_weight"] == "balanced" else None
    return repr([task.content_hash, task.outputs, rows, shared])


def _checked(trials: list[Trial], task: Task, fewest_rows: int) -> Group:
    config = trials[0].config
    if not task.classification and config["train.loss"] != "sse":
        raise InputError("A regression task needs train.loss=sse.")
    if not task.classification and config.get("model.output", "linear") != "linear":
        raise InputError("A regression task needs model.output=linear, as its targets are standardised.")
    network = build_network(config, task)
    population = Population([network])
    if (outputs := count_outputs(population.template, task.x)) != task.outputs:
        raise InputError(f"The task needs {task.outputs} output(s), but the model gives {outputs}.")
    if isinstance(network, RBF) and network.sizes[1] > fewest_rows:
        raise InputError(
            f"model.hidden must be at most {fewest_rows}, the training rows, for an RBF, "
            f"got {network.sizes[1]}."
        )
    coding = Coding(outputs, settle_loss(network, outputs, config["train.loss"])[0], config["train.targets"])
    class_weights(config["train.class_weight"], coding.classes, task.y[task.train])
    if config["engine"] in ("fused", "reference") and not population.builtin:
        raise InputError(f"engine={config['engine']} trains only model=mlp or rbf. Use engine=auto.")
    if config["engine"] == "reference" and config["device"].startswith("cuda"):
        raise InputError("engine=reference runs only on the CPU. Use device=cpu.")
    for name in ("callbacks", "logger"):
        for node in listed(config[name]):
            locate(name, node)
    like = (task.inputs, math.ceil(population.size / (task.inputs + outputs)), outputs)
    sizes = network.sizes if isinstance(network, Network) else like
    return Group(trials, task.content_hash, task.x.nbytes, len(task.train), population.size, sizes)


def place(groups: Sequence[Group]) -> list[str]:
    """Each group's device on this machine. `auto` is decided once, as a GPU's start-up is paid once."""
    names = [group.config["device"] for group in groups]
    for name in set(names) - {AUTO}:
        choice.find_device(name)
    free = [i for i, group in enumerate(groups) if names[i] == AUTO and group.config["engine"] != "reference"]
    on_gpu = bool(free) and choice.prefers_cuda([groups[i].job for i in free])
    return [
        name if name != AUTO else "cuda" if on_gpu and i in free else "cpu" for i, name in enumerate(names)
    ]


def make_plans(groups: Sequence[Group], places: Sequence[str], out: Path, local: bool) -> list[Plan]:
    """Cut each group to its device's memory, and on this machine's GPUs so that every one has work."""
    shares = {}
    if local and "cuda" in places and (cards := len(devices.named("cuda"))) > 1:
        works = {i: group.work(group.trials) for i, group in enumerate(groups) if places[i] == "cuda"}
        shares = {i: math.ceil(work * cards / sum(works.values()) - 1e-9) for i, work in works.items()}
    plans: list[Plan] = []
    for i, (group, device) in enumerate(zip(groups, places, strict=True)):
        members = len(group.trials)
        room = HOST_BYTES
        if local and device != "cpu":
            room = devices.room(device, members * group.member_bytes + group.data_bytes) - group.data_bytes
        most = min(max(room // group.member_bytes, 1), MAX_MEMBERS)
        for trials in cut(group.trials, max(math.ceil(members / most), shares.get(i, 1))):
            plans.append(Plan(out, len(plans), trials, device, group.data_hash, group.work(trials)))
    return plans


def cut(trials: list[Trial], parts: int) -> list[list[Trial]]:
    """Into at most `parts` runs of nearly equal length."""
    parts = min(parts, len(trials))
    return [trials[len(trials) * i // parts : len(trials) * (i + 1) // parts] for i in range(parts)]
