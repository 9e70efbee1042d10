"""The checks on a network's size: units that have stopped learning, too many weights, and too few."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlpkit.diagnosis.case import Case
from mlpkit.diagnosis.curves import lower_rates
from mlpkit.diagnosis.findings import Changes, Check, rounded
from mlpkit.diagnosis.probes import Prober
from mlpkit.networks import MLP, RBF
from mlpkit.networks.mlp import ACTIVATIONS

FLAT = {"sigmoid": 4.4, "tanh": 2.2}  # Beyond this net input, the slope is under a twentieth of its most.
SILENT = 0.01  # An RBF unit's answer.
STUCK_UNITS = {"sigmoid": 0.3, "tanh": 0.3, "relu": 0.9, "rbf": 0.5}
# Shares of the idle error or loss.
POOR_FIT, IMPERFECT_FIT = 0.25, 0.05
MEMORISED, POOR_HELD, GAIN = 0.1, 0.4, 0.2
RULE_OF_THUMB = 10  # Examples a weight.


@torch.no_grad()
def stuck_units(network: Any, x: Tensor) -> list[Tensor]:
    """For each hidden layer, (units,): whether so few of the rows of `x` move the unit that it cannot learn."""
    x = x.to(next(network.parameters()).dtype)
    if isinstance(network, RBF):
        return [(network.hidden(x) > SILENT).sum(0) <= max(1, len(x) // 1000)]
    layers = []
    for weight, bias in list(zip(network.weights, network.biases, strict=True))[:-1]:
        net = x @ weight.T + bias
        x = ACTIVATIONS[network.activation](net)
        if network.activation == "relu":
            layers.append((net > 0).double().mean(0) < 0.01)
        else:
            layers.append((net.abs() > FLAT[network.activation]).double().mean(0) >= 0.8)
    return layers


def saturation(case: Case) -> Check:
    network: Any = max(case.parts, key=lambda part: part.weight).network
    if type(network) not in (MLP, RBF) or len(network.sizes) < 3:
        return Check("saturation", "skipped", "It is for the hidden layers of an MLP or RBF network.")
    kind = "rbf" if isinstance(network, RBF) else network.activation
    layers = stuck_units(network, case.task.x[case.some(case.task.train, 2000)])
    place = int(np.argmax([float(own.double().mean()) for own in layers]))
    stuck, units = int(layers[place].sum()), len(layers[place])
    state = {"relu": "almost never fire", "rbf": "reach almost no row"}.get(kind, "are flat on most rows")
    evidence = f"{stuck:,} of {units:,} units{f' in hidden layer {place + 1}' * (len(layers) > 1)} {state}"
    fit = f"training {case.metric} is {case.score(case.fitted.mean())}"
    if stuck < STUCK_UNITS[kind] * units:
        return Check("saturation", "passed", f"{evidence}.")
    nearly_all = kind != "relu" and stuck >= 0.8 * units
    if case.fitted.mean() < (IMPERFECT_FIT if nearly_all else POOR_FIT) * case.idle_error:
        return Check("saturation", "passed", f"{evidence}, but they have learned: {fit}.")
    afresh: list[Changes] = [{"model.init": None}] * case.continued
    if kind == "rbf":
        wider = [{"model.width": max(0.5, rounded(2 * network.width))}, *lower_rates(case.curves, 100)]
        return Check("saturation", "found", f"{evidence}, and {fit}.", "Widen the units.", afresh + wider)
    largest = float(network.weights[place].detach().abs().max())
    evidence += f", with weights of up to {largest:.3g}, and {fit}."
    slower = lower_rates(case.curves, 10, 100)
    if not case.reshapable:
        return Check("saturation", "found", evidence, "Keep the weights small.", afresh + slower)
    more, many = scaled(case, 1.2), scaled(case, 4)
    options = [{**more, **slower[0]}, more, {**more, **slower[1]}, many, {**many, **slower[0]}]
    return Check("saturation", "found", evidence, "Add hidden units, and keep the weights small.", options)


def examples(case: Case) -> Check:
    rows, errors = len(case.task.train), case.held[1]
    evidence = (
        f"There are {rows:,} training rows for {case.weights:,} weights, where the rule of thumb asks for "
        f"{RULE_OF_THUMB * case.weights:,}"
    )
    if rows >= RULE_OF_THUMB * case.weights:
        return Check("examples", "passed", f"{evidence}.")
    if not len(errors):
        return Check(
            "examples", "skipped", f"{evidence}. It takes validation rows to tell whether that harms."
        )
    fitted, held = case.fitted.mean(), errors.mean()
    scores = f"{case.metric} is {case.score(fitted)} on them and {case.score(held)} on validation rows"
    # Early stopping hands back a network from before it had learned the rows by heart.
    lowest = case.curves["train_loss"].min(initial=math.inf) if case.curves.option("patience") else math.inf
    memorised = fitted < MEMORISED * case.idle_error or lowest < MEMORISED * case.idle_loss
    surely = held - errors.std() / math.sqrt(len(errors))
    if not memorised or surely < POOR_HELD * case.idle_error:
        return Check("examples", "passed", f"{evidence}, but nothing shows harm: {scores}.")
    evidence += f". The network can learn them by heart, and that does not carry over: {scores}."
    advice = "Gather more examples. Failing that, restrain the network."
    return Check("examples", "found", evidence, advice, restraints(case))


def restraints(case: Case) -> list[Changes]:
    """Ways to keep a network from learning single rows."""
    start, curves = case.start, case.curves
    # Adam's decay is a share of the rate, and SGD's a share of the gradient.
    decay = max(1.0 if curves.option("optimizer") == "adam" else 0.003, 3 * curves.option("weight_decay"))
    options: list[Changes] = [{"optim.weight_decay": rounded(decay * times)} for times in (1, 10)]
    if curves.option("patience") is None and len(case.task.validation):
        options.append({"train.patience": 10})
    if not case.reshapable:
        return options
    if type(start) is RBF:
        return [
            {"model.ridge": max(1.0, rounded(10 * start.ridge))},
            scaled(case, 0.25),
            {"model.width": 2 * start.width},
        ]
    if type(start) is MLP:
        options.append({"model.input_dropout": rounded(0.2 + 0.8 * start.input_dropout - 0.005)})
        options += [scaled(case, 0.125), {"model.hidden": 0}] * (len(start.sizes) > 2)
    return options


def underfitting(case: Case, probe: Prober) -> Check:
    """The lecture's last resorts: train longer, add units, and if neither helps, refine the inputs."""
    before = probe({})
    evidence = f"Training {case.metric} is {case.score(case.fitted.mean())}"
    if before.train_loss < GAIN or case.fitted.mean() < IMPERFECT_FIT * case.idle_error:
        return Check("underfitting", "passed", f"{evidence}.")
    epochs = max(case.curves.option("epochs"), 5)
    longer = [{"train.epochs": times * epochs} for times in (4, 16)[: 1 + (16 * epochs <= probe.most_epochs)]]
    faster = lower_rates(case.curves, 0.1, 0.01, 0.001) if case.curves.option("lr") else [{"optim.lr": 0.01}]
    options: list[Changes] = [*longer, *faster]
    if type(case.start) is MLP and case.reshapable:
        # Wider layers cost more than a probe may, unless they are small.
        hidden = case.start.sizes[1:-1]
        options += [{"model.hidden": 32, "model.activation": "tanh"}] * (min(hidden, default=0) < 16)
    if case.curves.option("weight_decay"):
        options.append({"optim.weight_decay": 0.0})
    better = [
        own
        for own in options
        if min(before.train_loss - probe(own).train_loss, before.val_loss - probe(own).val_loss) > GAIN
    ]
    if better:
        return Check(
            "underfitting",
            "found",
            f"{evidence}, and the network can do better.",
            "Let it learn more.",
            better,
        )
    evidence += ", and no change that was tried adds much. To do better, give it more telling inputs."
    return Check("underfitting", "passed", evidence)


def scaled(case: Case, times: float) -> Changes:
    start: Any = case.start
    hidden = [math.ceil(times * units) for units in start.sizes[1:-1]]
    return {"model.hidden": hidden if hidden[1:] else hidden[0]}
