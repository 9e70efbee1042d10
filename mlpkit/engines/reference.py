"""Backpropagation by hand, in NumPy and float64: the oracle for the other engines, and the text to read.

`mlp_gradients` follows the five steps of Qiu's lecture. Its δ is the loss's derivative by a unit's net input,
so the slides' δ has the opposite sign and they add where we subtract.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mlpkit.engines import chance
from mlpkit.engines.span import Examples, Recipe, Rows, Span
from mlpkit.networks import MLP, Population

Array = np.ndarray
Parameters = dict[str, Array]


def unit(name: str, net: Array) -> Array:
    """A layer's values from its net inputs. net: (rows, units)."""
    if name == "sigmoid":
        return 1 / (1 + np.exp(-net))
    if name == "tanh":
        return np.tanh(net)
    if name == "relu":
        return np.maximum(net, 0)
    if name == "softmax":
        powers = np.exp(net - net.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)
    return net


def through(name: str, value: Array, error: Array) -> Array:
    """The chain rule through `unit`: from dE/d(value) to dE/d(net)."""
    if name == "sigmoid":
        return error * value * (1 - value)
    if name == "tanh":
        return error * (1 - value**2)
    if name == "relu":
        return error * (value > 0)
    if name == "softmax":
        return value * (error - (error * value).sum(1, keepdims=True))
    return error


def output_errors(recipe: Recipe, net: Array, target: Array) -> tuple[Array, Array]:
    """Each row's loss: (rows,), and its δ at each output unit: (rows, outputs)."""
    value = unit(recipe.output, net)
    if recipe.loss == "sse":
        return ((value - target) ** 2).sum(1) / 2, through(recipe.output, value, value - target)
    if recipe.output == "sigmoid":
        return (np.logaddexp(0, net) - target * net).sum(1), value - target
    log_value = net - np.logaddexp.reduce(net, axis=1, keepdims=True)
    return -(target * log_value).sum(1), value * target.sum(1, keepdims=True) - target


def mlp_gradients(
    p: Parameters,
    activation: str,
    recipe: Recipe,
    x: Array,
    target: Array,
    share: Array,
    masks: Sequence[Array],
) -> tuple[Array, Array, Parameters]:
    """The outputs' net inputs, each row's loss, and the gradient of Σ share * loss."""
    # Step 1: present the example and calculate the outputs.
    values, inputs = [x], []
    for layer, mask in enumerate(masks):
        inputs.append(values[layer] * mask)
        net = inputs[layer] @ p[f"weights.{layer}"].T + p[f"biases.{layer}"]
        values.append(unit(activation, net))

    # Step 2: calculate δ for each output unit.
    losses, delta = output_errors(recipe, net, target)
    deltas = [delta * share[:, None]]

    # Step 3: calculate δ for each hidden unit, from the δ of the units that it feeds.
    for layer in range(len(masks) - 1, 0, -1):
        error = deltas[0] @ p[f"weights.{layer}"] * masks[layer]
        deltas.insert(0, through(activation, values[layer], error))

    # Steps 4 and 5: an output weight, and then a hidden one, moves against (its unit's δ) × (its input).
    gradients = {}
    for layer in reversed(range(len(masks))):
        gradients[f"weights.{layer}"] = deltas[layer].T @ inputs[layer]
        gradients[f"biases.{layer}"] = deltas[layer].sum(0)
    return net, losses, gradients


def rbf_gradients(
    p: Parameters, recipe: Recipe, x: Array, target: Array, share: Array
) -> tuple[Array, Array, Parameters]:
    """As `mlp_gradients`, for hidden units h = exp(-r / 2), where r = |x - centre|² / width²."""
    offsets = x[:, None, :] - p["centres"]  # (rows, units, inputs)
    variance = np.exp(p["log_widths"]) ** 2
    r = (offsets**2).sum(2) / variance
    hidden = np.exp(-r / 2)
    net = hidden @ p["weight"].T + p["bias"]

    losses, delta = output_errors(recipe, net, target)
    delta = delta * share[:, None]
    pull = delta @ p["weight"] * hidden  # dE/d(log h)
    gradients = {
        "weight": delta.T @ hidden,
        "bias": delta.sum(0),
        "centres": (pull[:, :, None] * offsets).sum(0) / variance[:, None],  # d(log h)/dc = (x - c) / width²
        "log_widths": (pull * r).sum(0),  # d(log h)/d(log width) = r
    }
    return net, losses, gradients


class ReferenceEngine:
    """One member at a time, one batch at a time."""

    def __init__(self, population: Population, recipe: Recipe, examples: Examples) -> None:
        self.population = population
        self.recipe = recipe
        self.x, self.targets, self.weight = (
            t.numpy() for t in (examples.x, examples.targets, examples.weight)
        )
        self.labels = examples.labels.numpy()
        self.decayed = population.decayed().numpy()

    @np.errstate(all="ignore")  # A member that diverges reports NaN.
    def train(self, span: Span) -> Tensor:
        scores = np.zeros((*span.keys.shape, 2))
        for member, epoch in np.ndindex(*span.keys.shape):
            key = int(span.keys[member, epoch])
            rows = _rows_of(span.rows, member)
            positions = np.arange(len(rows))
            if self.recipe.shuffle:
                rows = rows[chance.shuffled(positions, len(rows), key, len(rows).bit_length() - 1)]
            for start in range(0, len(rows), self.recipe.batch_size):
                batch = slice(start, start + self.recipe.batch_size)
                totals, gradient = self.present(span.weights[member], rows[batch], key, positions[batch])
                self._update(span, member, float(span.rates[member, epoch]), gradient)
                scores[member, epoch] += totals / len(rows)
            if span.history is not None:
                span.history[member, epoch] = span.weights[member]
        return torch.from_numpy(scores).to(span.weights)

    @np.errstate(all="ignore")
    def score(self, weights: Tensor, rows: Rows, extras: dict[str, Tensor]) -> Tensor:
        scores = np.zeros((len(weights), 2))
        for member in range(len(weights)):
            own = _rows_of(rows, member)
            for part in np.array_split(own, -(-len(own) // 256)):
                scores[member] += self.present(weights[member], part)[0] / len(own)
        return torch.from_numpy(scores).to(weights)

    def present(
        self, weights: Tensor, rows: Array, key: int = 0, positions: Array | None = None
    ) -> tuple[Array, Array]:
        """A batch's summed loss and count of right answers, and the gradient of its mean loss: (size,).

        Dropout acts when the rows' `positions` in the epoch are given.
        """
        p = {name: t.double().numpy() for name, t in self.population.split(weights).items()}
        x, target = self.x[rows].astype(float), self.targets[rows].astype(float)
        share = self.weight[rows].astype(float) / len(rows)
        network = self.population.template
        if isinstance(network, MLP):
            masks = [_mask(network, layer, key, positions) for layer in range(len(network.dropouts))]
            net, losses, gradients = mlp_gradients(
                p, network.activation, self.recipe, x, target, share, masks
            )
            if self.population.reach is not None:  # A weight outside its unit's field does not exist.
                gradients["weights.0"] *= self.population.reach.numpy()
        else:
            net, losses, gradients = rbf_gradients(p, self.recipe, x, target, share)
        halfway = 0.5 if self.recipe.output == "linear" else 0.0
        answers = net[:, 0] > halfway if net.shape[1] == 1 else net.argmax(1)
        totals = np.array([losses @ self.weight[rows], (answers == self.labels[rows]).sum()])
        return totals, np.concatenate([gradients[name].ravel() for name in p])

    def _update(self, span: Span, member: int, rate: float, gradient: Array) -> None:
        w, moments = span.weights[member].numpy(), span.moments[member].numpy()
        momentum, beta2 = float(span.momentum[member]), self.recipe.beta2
        span.steps[member] += 1
        gradient = gradient + float(span.penalty[member]) * self.decayed * w
        if self.recipe.optimizer == "sgd":
            moments[0] = momentum * moments[0] + gradient
            w -= rate * moments[0]
        else:
            step = int(span.steps[member])
            moments[0] = momentum * moments[0] + (1 - momentum) * gradient
            moments[1] = beta2 * moments[1] + (1 - beta2) * gradient**2
            mean, square = moments[0] / (1 - momentum**step), moments[1] / (1 - beta2**step)
            w -= rate * float(span.decay[member]) * self.decayed * w
            w -= rate * mean / (np.sqrt(square) + self.recipe.epsilon)


def _rows_of(rows: Rows, member: int) -> Array:
    chosen = rows.chosen[member]
    return rows.table[chosen, : int(rows.counts[chosen])].numpy()


def _mask(network: MLP, layer: int, key: int, positions: Array | None) -> Array:
    share = network.dropouts[layer]
    if positions is None or not share:
        return np.ones(())
    draws = chance.draw(key, layer, positions[:, None], np.arange(network.sizes[layer]))
    return (draws >= chance.drop_below(share)) / (1 - share)
