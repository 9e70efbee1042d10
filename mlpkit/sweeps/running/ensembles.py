"""A job whose trials are ensembles: train each variant on each inner fold, then blend them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mlpkit.data.task import Task
from mlpkit.networks import MLP
from mlpkit.predictor import Part, Predictor
from mlpkit.reporting.answers import targets_of
from mlpkit.sweeps.config.flat import Config
from mlpkit.sweeps.config.keys import seeds
from mlpkit.sweeps.config.trials import Trial, grouped
from mlpkit.sweeps.config.variants import BINS, PART
from mlpkit.sweeps.planning.inner_folds import Fold, inner_folds, seen_rows
from mlpkit.sweeps.planning.networks import (
    build_part,
    build_warps,
    shared_by_members,
    starting_network,
    training_options,
)
from mlpkit.sweeps.planning.saved_model import SavedModel
from mlpkit.sweeps.planning.stacking import Stack
from mlpkit.sweeps.planning.tasks import numeric_inputs
from mlpkit.sweeps.running.scoring import answers_of, figures, outcomes
from mlpkit.sweeps.storage.checkpoints import Name
from mlpkit.sweeps.storage.records import Row
from mlpkit.training.bins import Bins
from mlpkit.training.blending import blend
from mlpkit.training.examples import class_weights
from mlpkit.training.lightning import PopulationModule

TRAINING_ROWS = 20_000  # The most that are scored.

Fit = Callable[[PopulationModule, Sequence[Name], float], None]  # Also its members' names, and its share.


@dataclass
class Member:
    trial: Trial
    variant: int
    inner: int
    config: Config
    task: Task
    fold: Fold
    # Known once it has trained.
    row: Row
    part: Part | None = None
    curves: dict[str, Tensor] | None = None
    device: str = ""


@dataclass(frozen=True)
class Blend:
    """One trial's outcome. `out_of_fold` has `rows`, and their `answers` by networks that never saw them."""

    row: Row
    curves: dict[str, Tensor]
    device: str
    model: Predictor | None = None
    out_of_fold: dict[str, Tensor] = field(default_factory=dict)


def train_ensembles(
    trials: Sequence[Trial], tasks: Sequence[Task], saved: SavedModel | None, device: str, fit: Fit
) -> list[Blend]:
    """`fit` trains a population. `saved` is the model that the trials start from."""
    members = [
        Member(
            trial, variant, number, config | {"seed": _seed(config["seed"], variant, number)}, task, fold, {}
        )
        for trial, task in zip(trials, tasks, strict=True)
        for number, fold in enumerate(inner_folds(trial.config, task) * seeds(trial.config))
        for variant, config in enumerate(trial.variants)
    ]
    epochs = sum(member.config["train.epochs"] + 1 for member in members)

    def kind(member: Member) -> tuple[str, object]:
        """Bins are learned from a task's own rows, so members share them only if they share the task."""
        bins = saved.bins[member.config[PART]] if saved else None
        own = (bins.sources.numpy().tobytes(), bins.edges.numpy().tobytes()) if bins else None
        return shared_by_members(member.config), own or (BINS in member.config and id(member.task))

    for own in grouped(members, kind):
        _train(own, saved, device, fit, sum(member.config["train.epochs"] + 1 for member in own) / epochs)
    return [_blend(own) for own in grouped(members, lambda member: member.trial.number)]


def _seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0] >> 1)


def _train(members: list[Member], saved: SavedModel | None, device: str, fit: Fit, share: float) -> None:
    configs = [member.config for member in members]
    config, task = configs[0], members[0].task
    bins = Bins.learn(task.x, seen_rows(task), numeric_inputs(task), config[BINS]) if BINS in config else None
    bins, stack = saved.bins[config[PART]] if saved else bins, Stack([member.task for member in members])
    x = bins.expand(stack.x) if bins else stack.x
    module = PopulationModule(
        [starting_network(member.config, task, saved, x.shape[1]) for member in members],
        x,
        stack.y,
        rows=[stack.rows(member.task, member.fold[0]) for member in members],
        validation_rows=stack.validation([(member.task, member.fold[1]) for member in members]),
        augment=stack.augment(build_warps(config, task)),
        device=device,
        **training_options(configs) | {"class_weight": _class_weights(config, task)},
    )
    fit(module, [(member.trial.number, member.variant, member.inner) for member in members], share)
    result = module.result()
    history = result.history
    rows = outcomes(module.run, result, configs)
    for place, (member, row) in enumerate(zip(members, rows, strict=True)):
        network = result.network(place)
        if bins and isinstance(network, MLP):
            network = bins.absorb(network)
        member.row, member.part = row, build_part(member.config, member.task, network)
        member.curves = {name: curve[place, : row["epochs"]] for name, curve in history.items()}
        member.device = result.device


def _class_weights(config: Config, task: Task) -> Tensor | None:
    return class_weights(config["train.class_weight"], len(task.decoding.names), task.y[task.train])


def _blend(members: list[Member]) -> Blend:
    """A variant that diverged on any fold is left out. The trial's epochs and curves are its weightiest's."""
    task, variants = members[0].task, grouped(members, lambda member: member.variant)
    sound = [own for own in variants if all(member.row["status"] != "diverged" for member in own)]
    if not sound:
        lost = next(member for member in members if member.row["status"] == "diverged")
        return Blend(lost.row, _mean_curves([lost]), lost.device)
    validation = torch.cat([member.fold[1] for member in sound[0]]).unique()
    weights, answers = _weigh(sound, validation)
    parts = [
        Part(member.part.encoding, member.part.network, member.part.output, weight / len(own))
        for own, weight in zip(sound, weights.tolist(), strict=True)
        for member in own
        if weight and member.part
    ]
    leading = sound[int(weights.argmax())]
    row = max((member.row for member in leading), key=lambda row: row["epochs"])
    if paused := [member.row for member in members if member.row["status"] == "paused"]:
        row = paused[0]
    row = row | (figures("val", answers, task, validation) if len(validation) else {})
    for name, rows in (("train", task.train[:: 1 + len(task.train) // TRAINING_ROWS]), ("test", task.test)):
        if len(rows):
            row |= figures(name, answers_of(parts, task, rows), task, rows)
    model = Predictor(parts, task.decoding)
    out_of_fold = {"rows": validation, "answers": answers}
    return Blend(row, _mean_curves(leading), leading[0].device, model, out_of_fold)


def _weigh(variants: list[list[Member]], validation: Tensor) -> tuple[np.ndarray, Tensor]:
    """The variants' weights, and the blend's answers for `validation`. One variant needs no such rows."""
    task, answers = variants[0][0].task, [_out_of_fold(own, validation) for own in variants]
    if len(variants) == 1:
        return np.ones(1), answers[0]
    per_class = _class_weights(variants[0][0].config, task)
    weights, blended = blend(
        torch.stack(answers).numpy(),
        targets_of(task, validation).numpy(),
        np.ones(len(validation)) if per_class is None else per_class[task.y[validation]].numpy(),
    )
    return weights, torch.from_numpy(blended)


def _out_of_fold(members: list[Member], validation: Tensor) -> Tensor:
    """One variant's mean answer for each row, over the members that held it out."""
    task = members[0].task
    total, counts = torch.zeros(len(validation), task.width), torch.zeros(len(validation), 1)
    for member in members:
        assert member.part
        places = torch.searchsorted(validation, member.fold[1])
        total[places] += answers_of([member.part], task, member.fold[1]).float()
        counts[places] += 1
    return total / counts


def _mean_curves(members: list[Member]) -> dict[str, Tensor]:
    own = [member.curves or {} for member in members]
    return {name: stack_curves([curves[name] for curves in own]).nanmean(0) for name in own[0]}


def stack_curves(curves: list[Tensor]) -> Tensor:
    """(curves, epochs), with NaN after each one's end."""
    return torch.nn.utils.rnn.pad_sequence(curves, batch_first=True, padding_value=torch.nan)
