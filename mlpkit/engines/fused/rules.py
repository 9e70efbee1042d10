"""The arithmetic that the CPU and CUDA kernels share.

Each function works on tiles of numbers, element by element. `rebind` makes a copy for one compiler, in which
`exp`, `log`, `sqrt` and `where` are that compiler's own.
"""

from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from numpy import exp, log, sqrt, where

Tile = Any

SIGMOID, TANH, RELU, LINEAR, SOFTMAX = range(5)
KINDS = {"sigmoid": SIGMOID, "tanh": TANH, "relu": RELU, "linear": LINEAR, "softmax": SOFTMAX}


def logistic(z: Tile) -> Tile:
    return 1.0 / (1.0 + exp(-z))


def activate(z: Tile, kind: int) -> Tile:
    """A unit's value from its net input. Softmax needs a whole row, so the kernels do it themselves."""
    if kind == SIGMOID:
        y = logistic(z)
    elif kind == TANH:
        y = 2.0 * logistic(2.0 * z) - 1.0
    elif kind == RELU:
        y = where(z < 0.0, 0.0, z)  # Unlike a maximum, this keeps NaN, so divergence is seen.
    else:
        y = z
    return y


def back(error: Tile, y: Tile, kind: int) -> Tile:
    """The loss's derivative by a unit's net input, from its derivative by the unit's value `y`."""
    if kind == SIGMOID:
        delta = error * (y - y * y)
    elif kind == TANH:
        delta = error * (1.0 - y * y)
    elif kind == RELU:
        delta = where(y > 0.0, error, 0.0)
    else:
        delta = error
    return delta


def binary_cross_entropy(z: Tile, target: Tile) -> Tile:
    """From the net input, so that a saturated unit gives a large loss and not an infinite one."""
    positive = where(z < 0.0, 0.0, z)
    return positive - z * target + log(1.0 + exp(z - 2.0 * positive))


def sgd_start(w: Tile, m: Tile, momentum: Tile, penalty: Tile) -> Tile:
    """A batch's gradient is summed onto this, which makes the sum the new momentum."""
    return momentum * m + penalty * w


def sgd_step(w: Tile, m: Tile, rate: Tile) -> Tile:
    return w - rate * m


def adam_moments(g: Tile, m: Tile, v: Tile, beta1: Tile, beta2: Tile, rest1: Tile, rest2: Tile) -> Tile:
    """`rest` is 1 - beta, taken in float64 by the caller."""
    return beta1 * m + rest1 * g, beta2 * v + rest2 * g * g


def adam_step(w: Tile, m: Tile, v: Tile, shrink: Tile, size: Tile, floor: Tile) -> Tile:
    """With c1 = 1 - beta1^t and c2 = √(1 - beta2^t): size = rate * c2 / c1, and floor = epsilon * c2."""
    return shrink * w - size * m / (sqrt(v) + floor)


def rebind(module: ModuleType, compile_: Callable[[Any], Any], **names: Any) -> SimpleNamespace:
    """The functions of `module`, each passed through `compile_`, seeing each other and `names` as globals.

    A name may replace one of them.
    """
    namespace = vars(module) | names
    for name, f in vars(module).items():
        own = isinstance(f, FunctionType) and f.__module__ == module.__name__
        if own and f is not rebind and name not in names:
            namespace[name] = compile_(FunctionType(f.__code__, namespace, name))
    return SimpleNamespace(**namespace)
