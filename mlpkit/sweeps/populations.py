"""Gather trials into as few populations as `Training` allows, and cut those to fit the machine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mlpkit.data.task import Task
from mlpkit.engines import choice
from mlpkit.errors import InputError
from mlpkit.networks import RBF, Population
from mlpkit.sweeps import devices
from mlpkit.sweeps.building import Tasks, build_network, locate, shared_by_members
from mlpkit.sweeps.config import AUTO, Config, listed
from mlpkit.sweeps.ensembles import inner_folds
from mlpkit.sweeps.records import Plan
from mlpkit.sweeps.trials import Trial, grouped
from mlpkit.training.coding import Coding
from mlpkit.training.examples import class_weights
from mlpkit.training.options import count_outputs, settle_loss

HOST_BYTES = 2**29
MAX_MEMBERS = 8192  # Each is also a Python module, whatever its size.
WEIGHT_COPIES = 10  # The network, its state and best state, a span's working copies and the result.
CURVE_BYTES = 64  # For each epoch: four curves, in room that doubles, and their copy.


@dataclass(frozen=True)
class Group:
    """Trials that can train together, and the size of the job. An ensemble counts as its largest variant."""

    trials: list[Trial]
    data_hash: str
    data_bytes: int
    rows: int
    weights: int
    sizes: tuple[int, ...]
    builtin: bool

    @property
    def config(self) -> Config:
        return self.trials[0].configs[0]

    @property
    def networks(self) -> int:
        """Of each trial."""
        return len(self.trials[0].configs) * self.config["train.inner_folds"]

    @property
    def epochs(self) -> int:
        return max(config["train.epochs"] for trial in self.trials for config in trial.configs)

    @property
    def member_bytes(self) -> int:
        return self.networks * (4 * (WEIGHT_COPIES * self.weights + self.rows) + CURVE_BYTES * self.epochs)

    @property
    def job(self) -> choice.Job:
        batch = self.config["train.batch_size"]
        return choice.Job(
            sizes=self.sizes,
            members=len(self.trials) * self.networks,
            rows=self.rows,
            epochs=self.epochs,
            batch_size=self.rows if batch == "full" else min(batch, self.rows),
            optimizer=self.config["optim.name"],
            engine=self.config["engine"] if self.builtin else "autograd",
            patience=max(trial.configs[0]["train.patience"] or 0 for trial in self.trials) or None,
        )

    def work(self, trials: Sequence[Trial]) -> float:
        epochs = sum(config["train.epochs"] + 1 for trial in trials for config in trial.configs)
        return float(self.weights * self.rows * epochs * self.config["train.inner_folds"])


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
        folded = {trial.config["train.inner_folds"]: trial.config for trial in same_task}
        rows = {n: min(len(kept) for kept, _ in inner_folds(config, task)) for n, config in folded.items()}
        for trial in same_task:
            key = keys[trial.number] = _shared(trial, task)
            fewest_rows[key] = min(fewest_rows.get(key, len(task.x)), rows[trial.config["train.inner_folds"]])
    groups = []
    for own in grouped(trials, lambda trial: keys[trial.number]):
        task, fewest = tasks(own[0].config), fewest_rows[keys[own[0].number]]
        largest = max((_checked(config, task, fewest) for config in own[0].configs), key=lambda p: p.size)
        own.sort(key=lambda trial: trial.setting)
        form = largest.size, largest.sizes, largest.builtin
        groups.append(Group(own, task.content_hash, task.x.nbytes, len(task.train), *form))
    return groups


def _shared(trial: Trial, task: Task) -> str:
    """All that the trials of a job must have in common."""
    rows = hash(task.train.numpy().tobytes()) if trial.config["train.class_weight"] == "balanced" else None
    return repr([task.content_hash, task.outputs, rows, *map(shared_by_members, trial.configs)])


def _checked(config: Config, task: Task, fewest_rows: int) -> Population:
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
    for name in ("callbacks", "logger"):
        for node in listed(config[name]):
            locate(name, node)
    return population


def place(groups: Sequence[Group]) -> list[str]:
    """Each group's device on this machine. `auto` is decided once, as a GPU's start-up is paid once."""
    names = [group.config["device"] for group in groups]
    for group, name in zip(groups, names, strict=True):
        if name != AUTO:
            choice.choose(group.job, name)  # Raises if the engine cannot work there.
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
        most = min(max(room // group.member_bytes, 1), max(MAX_MEMBERS // group.networks, 1))
        for trials in cut(group.trials, max(math.ceil(members / most), shares.get(i, 1))):
            plans.append(Plan(out, len(plans), trials, device, group.data_hash, group.work(trials)))
    return plans


def cut(trials: list[Trial], parts: int) -> list[list[Trial]]:
    """Into at most `parts` runs of nearly equal length."""
    parts = min(parts, len(trials))
    return [trials[len(trials) * i // parts : len(trials) * (i + 1) // parts] for i in range(parts)]
