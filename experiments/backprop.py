"""Qiu's five steps on his exercise 3: inputs a and b, one hidden unit c, one output d."""

from typing import Annotated, Any

import numpy as np
import torch
from scipy.special import expit as sigmoid

from mlpkit import MLP, InputError, fit
from mlpkit.reproduce import Between, Lesson, at_most, exactly
from mlpkit.reproduce.charts import panels

WEIGHTS = ("w_ac", "w_bc", "w_c0", "w_cd", "w_d0")
STEPS = (
    "1. net_c = w_ac a + w_bc b + w_c0",
    "1. c = sigmoid(net_c)",
    "1. net_d = w_cd c + w_d0",
    "1. d = sigmoid(net_d)",
    "2. δ_d = d (1 - d) (target - d)",
    "3. δ_c = c (1 - c) w_cd δ_d",
    "4. w_cd + rate δ_d c",
    "4. w_d0 + rate δ_d",
    "5. w_ac + rate δ_c a",
    "5. w_bc + rate δ_c b",
    "5. w_c0 + rate δ_c",
)
NEW = [8, 9, 10, 6, 7]  # Where the new WEIGHTS are among the STEPS.


def by_hand(weights: np.ndarray, a: float, b: float, target: float, rate: float) -> np.ndarray:
    w_ac, w_bc, w_c0, w_cd, w_d0 = weights
    c = sigmoid(net_c := w_ac * a + w_bc * b + w_c0)
    d = sigmoid(net_d := w_cd * c + w_d0)
    delta_d = d * (1 - d) * (target - d)
    delta_c = c * (1 - c) * w_cd * delta_d
    output = w_cd + rate * delta_d * c, w_d0 + rate * delta_d
    hidden = w_ac + rate * delta_c * a, w_bc + rate * delta_c * b, w_c0 + rate * delta_c
    return np.array([net_c, c, net_d, d, delta_d, delta_c, *output, *hidden])


def by_autograd(weights: np.ndarray, a: float, b: float, target: float, rate: float) -> np.ndarray:
    w = torch.tensor(weights, requires_grad=True)
    c = torch.sigmoid(net_c := w[0] * a + w[1] * b + w[2])
    d = torch.sigmoid(net_d := w[3] * c + w[4])
    by_net_d, by_net_c, by_w = torch.autograd.grad((target - d) ** 2 / 2, [net_d, net_c, w])
    new = (w - rate * by_w)[[3, 4, 0, 1, 2]]
    return torch.stack([net_c, c, net_d, d, -by_net_d, -by_net_c, *new]).detach().numpy()


def run(
    lesson: Lesson,
    weights: Annotated[Any, Between(-100, 100)] = (0.1, 0.1, 0.1, 0.1, 0.1),
    examples: Annotated[Any, Between(-100, 100, rows=16)] = ((1, 0, 1), (0, 1, 0)),
    rate: Annotated[float, Between(0, 100)] = 0.3,
) -> None:
    start, shown = np.array(weights, float), np.array(examples, float)
    if not np.all((shown[:, 2] >= 0) & (shown[:, 2] <= 1)):
        raise InputError(f"An example is [a,b,target], with a target from 0 to 1, got {shown.tolist()}.")
    lesson.say(
        f"The weights {', '.join(WEIGHTS)} start at {start.tolist()}, and the rate is {rate:g}. For each example "
        "we (1) compute the outputs, (2) find the output's error term δ, (3) pass it back to the hidden unit, "
        "and move (4) the output weights and (5) the hidden weights. Step 3 uses w_cd from before step 4. "
        "PyTorch's autograd is told only the error, ½ (target - d)², and works out its own derivatives."
    )
    ours, theirs, gaps = start, start, []
    for a, b, target in shown:
        hand, auto = by_hand(ours, a, b, target, rate), by_autograd(theirs, a, b, target, rate)
        ours, theirs = hand[NEW], auto[NEW]
        gaps.append(np.abs(hand - auto).max())
        rows = [
            [step, f"{one + 0:.8f}", f"{other + 0:.8f}"]
            for step, one, other in zip(STEPS, hand, auto, strict=True)
        ]
        lesson.table(f"a = {a:g}, b = {b:g}, target {target:g}", ["Step", "By hand", "Autograd"], rows)
    claim = "Largest gap between the five steps and autograd, over every value"
    lesson.claim("Qiu 12-18", claim, "the steps follow the gradient", max(gaps), at_most(1e-9), always=True)

    network = MLP([2, 1, 1]).double()
    order = [0, 1, 3, 2, 4]  # An MLP lists its weights first, and then its biases.
    torch.nn.utils.vector_to_parameters(torch.tensor(start[order]), network.parameters())
    online: Any = {"optimizer": "sgd", "lr": rate, "batch_size": 1, "shuffle": False, "engine": "reference"}
    fitted = fit(network, shown[:, :2], shown[:, 2:], epochs=1, **online).state.weights[0].numpy()
    lesson.claim("Qiu 43", "Weights in the network", "5", len(fitted), exactly(5), always=True)
    claim = "Largest gap between the five steps and mlpkit.fit"
    lesson.claim("Qiu 12-18", claim, "none", np.abs(fitted - ours[order]).max(), at_most(1e-9), always=True)
    reason = (
        "The slide gives no rate and no answer, and our copy of its examples is damaged. The defaults are the "
        "examples and rate of exercise 4.7 in Mitchell's Machine Learning, without its momentum."
    )
    answer = ", ".join(f"{name} = {w:.5f}" for name, w in zip(WEIGHTS, ours, strict=True))
    lesson.uncheckable("Qiu 43", "The weights after the examples", "not given", reason, answer)

    path, errors = [start], []
    for _ in range(1000):
        errors.append(0.0)
        for a, b, target in shown:
            values = by_hand(path[-1], a, b, target, rate)
            path.append(values[NEW])
            errors[-1] += (target - values[3]) ** 2 / 2
    figure, (left, right) = panels("The same five steps, for a thousand epochs", 2, "Epoch", "Weight")
    left.plot(np.array(path[:: len(shown)]), label=WEIGHTS)
    left.legend(ncols=2)
    right.plot(errors)
    right.set(ylabel="Error, summed over the examples", ylim=(0, None))
    caption = f"The error is {errors[0]:.3g} in the first epoch, and {errors[-1]:.3g} in the last."
    lesson.figure("weights", figure, caption)
