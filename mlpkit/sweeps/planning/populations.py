"""Gather trials into as few populations as `Training` allows, and cut those to fit the machine."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mlpkit.data.task import Task
from mlpkit.engines import choice
from mlpkit.errors import InputError
from mlpkit.networks import RBF, Population
from mlpkit.sweeps.config.flat import ALL_ROWS, AUTO, Config, listed
from mlpkit.sweeps.config.keys import copies
from mlpkit.sweeps.config.trials import Trial, grouped
from mlpkit.sweeps.planning import devices
from mlpkit.sweeps.planning.inner_folds import inner_folds
from mlpkit.sweeps.planning.instantiating import locate
from mlpkit.sweeps.planning.networks import build_network, build_warps, shared_by_members
from mlpkit.sweeps.planning.stacking import STACK_BYTES, STACKED_BYTES, joint_hash
from mlpkit.sweeps.planning.tasks import Tasks, task_key
from mlpkit.sweeps.ranking import question
from mlpkit.sweeps.storage.records import Plan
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
    hashes: dict[int, str]  # Of each trial's data, by its number.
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
        return len(self.trials[0].configs) * copies(self.config)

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
            engine=self.config["engine"],
            builtin=self.builtin,
            patience=max(trial.configs[0]["train.patience"] or 0 for trial in self.trials) or None,
        )

    def work(self, trials: Sequence[Trial]) -> float:
        epochs = sum(config["train.epochs"] + 1 for trial in trials for config in trial.configs)
        return float(self.weights * self.rows * epochs * copies(self.config))


def gather(trials: Sequence[Trial], tasks: Tasks) -> list[Group]:
    """Raises whatever would stop a group from training, so that it is known before any does."""
    keys: dict[int, int] = {}
    hashes: dict[int, str] = {}
    kinds: dict[str, int] = {}
    fewest_rows: dict[int, int] = {}
    for same_task in grouped(trials, lambda trial: task_key(trial.config)):
        first = same_task[0]
        task = tasks(first.config)
        folded = {trial.config["train.inner_folds"]: trial.config for trial in same_task}
        folds = {count: inner_folds(config, task) for count, config in folded.items()}
        rows = {count: min(len(kept) for kept, _ in own) for count, own in folds.items()}
        # Small data that a split or a fold encodes in its own way is stacked.
        data = task.content_hash if task.x.nbytes > STACKED_BYTES else question(first.config)
        data += repr([task.x.shape, task.image_shape, task.outputs, task.kind, bool(len(task.validation))])
        for trial in same_task:
            count = trial.config["train.inner_folds"]
            chooses = trial.config["ensemble"] is True or trial.config["task.fold"] != ALL_ROWS
            if chooses and not len(folds[count][0][1]):
                raise InputError(
                    "The task has no validation rows, and a run chooses by those. "
                    "Give it some, as with task.validation=0.15."
                )
            key = keys[trial.number] = kinds.setdefault(_shared(trial, task, data), len(kinds))
            hashes[trial.number] = task.content_hash
            fewest_rows[key] = min(fewest_rows.get(key, len(task.x)), rows[count])
    groups = []
    for alike in grouped(trials, lambda trial: keys[trial.number]):
        task = tasks(alike[0].config)
        form = max(_form(config, task, fewest_rows[keys[alike[0].number]]) for config in alike[0].configs)
        for own, blocks in _stacks(alike, hashes, max(1, STACK_BYTES // task.x.nbytes)):
            own.sort(key=lambda trial: (trial.setting, trial.number))
            groups.append(Group(own, hashes, blocks * task.x.nbytes, len(task.train), *form))
    return groups


def _stacks(trials: list[Trial], hashes: dict[int, str], most: int) -> Iterator[tuple[list[Trial], int]]:
    """The trials of up to `most` different blocks of data at a time, and how many blocks that is."""
    blocks = grouped(trials, lambda trial: hashes[trial.number])
    for start in range(0, len(blocks), most):
        some = blocks[start : start + most]
        yield [trial for block in some for trial in block], len(some)


def _shared(trial: Trial, task: Task, data: str) -> str:
    """All that the trials of a job must have in common."""
    balanced = trial.config["train.class_weight"] == "balanced"
    rows = (task.content_hash, hash(task.train.numpy().tobytes())) if balanced else None
    return repr([data, rows, *map(shared_by_members, trial.configs)])


def _form(config: Config, task: Task, fewest_rows: int) -> tuple[int, tuple[int, ...], bool]:
    """The network's number of weights, its sizes, and whether it is built in."""
    try:
        population = _checked(config, task, fewest_rows)
    except InputError:
        raise
    except Exception:  # noqa: BLE001  A user's module broke. Its job meets that too, and records it.
        return 1, (1, 1), False
    return population.size, population.sizes, population.builtin


def _checked(config: Config, task: Task, fewest_rows: int) -> Population:
    if task.kind == "regression" and config["train.loss"] != "sse":
        raise InputError("A regression task needs train.loss=sse.")
    if task.kind == "regression" and config.get("model.output", "linear") != "linear":
        raise InputError("A regression task needs model.output=linear, as its targets are standardised.")
    build_warps(config, task)
    network = build_network(config, task)
    population = Population([network])
    if (outputs := count_outputs(population.template, task.x)) != task.outputs:
        raise InputError(f"The task needs {task.outputs} output(s), but the model gives {outputs}.")
    if isinstance(network, RBF) and network.sizes[1] > fewest_rows:
        raise InputError(
            f"model.hidden must be at most {fewest_rows}, the training rows, for an RBF, "
            f"got {network.sizes[1]}."
        )
    output = settle_loss(network, outputs, config["train.loss"])[0]
    if task.kind == "coded":
        _check_coded(config, task, output)
    coding = Coding(outputs, output, config["train.targets"])
    class_weights(config["train.class_weight"], coding.classes, task.y[task.train])
    if config["engine"] in ("fused", "reference") and not population.builtin:
        raise InputError(f"engine={config['engine']} trains only model=mlp or rbf. Use engine=auto.")
    for name in ("callbacks", "logger"):
        for node in listed(config[name]):
            locate(name, node)
    return population


def _check_coded(config: Config, task: Task, output: str) -> None:
    for key in ("train.targets", "train.class_weight"):
        if config[key] is not None:
            raise InputError(f"{key} needs one output a class, and this task has patterns. Leave it out.")
    if output == "softmax" and (task.y.sum(1) - 1).abs().max() > 1e-4:
        raise InputError(
            "This task's patterns do not sum to 1, as a softmax does. Use model.output=sigmoid, or train.loss=sse."
        )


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


def make_plans(
    groups: Sequence[Group],
    places: Sequence[str],
    out: Path,
    local: bool,
    workers: Callable[[float, bool], int] | None = None,
) -> list[Plan]:
    """Cut each group to its device's memory, and so that every worker, or GPU of this machine, has work."""
    shares: dict[int, int] = {}
    for own in grouped(range(len(groups)), lambda i: places[i]):
        works, device = {i: groups[i].work(groups[i].trials) for i in own}, places[own[0]]
        total = sum(works.values())
        cards = len(devices.named("cuda")) if local and device == "cuda" else 1
        count = workers(total, device.startswith("cuda")) if workers else cards
        shares |= {i: math.ceil(work * count / total - 1e-9) for i, work in works.items()}
    plans: list[Plan] = []
    for i, (group, device) in enumerate(zip(groups, places, strict=True)):
        members = len(group.trials)
        room = HOST_BYTES
        if local and device != "cpu":
            room = devices.room(device, members * group.member_bytes + group.data_bytes) - group.data_bytes
        most = min(max(room // group.member_bytes, 1), max(MAX_MEMBERS // group.networks, 1))
        for trials in cut(group.trials, max(math.ceil(members / most), shares.get(i, 1))):
            data_hash = joint_hash(group.hashes[trial.number] for trial in trials)
            plans.append(Plan(out, len(plans), trials, device, data_hash, group.work(trials)))
    return plans


def cut(trials: list[Trial], parts: int) -> list[list[Trial]]:
    """Into at most `parts` runs of nearly equal length."""
    parts = min(parts, len(trials))
    return [trials[len(trials) * i // parts : len(trials) * (i + 1) // parts] for i in range(parts)]
