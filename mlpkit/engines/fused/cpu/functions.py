"""exp, log and others on vectors, and the shared `rules` built on them. Each is good to a rounding or two."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numpy.polynomial import Polynomial
from numpy.polynomial.chebyshev import chebpts1

from mlpkit.engines.fused import rules as shared
from mlpkit.engines.fused.cpu.values import Value, call, maximum, minimum, now, value, where

# By the bits of a real: those of its fraction, the bias of its exponent, and the terms that a series needs.
FRACTION = {32: 23, 64: 52}
BIAS = {32: 127, 64: 1023}
EXP_TERMS = {32: 6, 64: 12}
LOGISTIC_TERMS = {32: 3, 64: 7}
LOG_TERMS = {32: 4, 64: 10}


def exp(x: Value) -> Value:
    r, power = _reduced(x)
    # Fitting (exp(r) - 1) / r keeps exp(0) exactly 1.
    return _polynomial(r, [1.0, *_fitted(lambda r: np.expm1(r) / r, EXP_TERMS[now.bits] - 1)]) * power


def logistic(z: Value) -> Value:
    """With exp(r) as (a + r) / (a - r), where a = r coth(r / 2). That series is short, and one division serves."""
    r, power = _reduced(z)
    square = r * r
    series = _fitted(lambda r: (r / np.tanh(r / 2) - 2) / r**2, LOGISTIC_TERMS[now.bits] - 1, squared=True)
    rest = _polynomial(square, series) * square
    above = (rest + (2.0 + r)) * power
    return above / (above + (rest + (2.0 - r)))


def _reduced(x: Value) -> tuple[Value, Value]:
    """r and 2^n, where x = n log 2 + r. It levels off near the smallest and largest reals, and keeps NaN."""
    fraction, bias = FRACTION[now.bits], BIAS[now.bits]
    limit = (bias - 2) * math.log(2)
    x = minimum(maximum(x, -limit), limit)
    # Adding this rounds to a whole number, and leaves n + bias in the low bits.
    shift = 1.5 * 2**fraction + bias
    shifted = x * (1 / math.log(2)) + shift
    power = (shifted.view(ir.IntType(now.bits)) << fraction).view(now.real)
    return x - (shifted - shift) * math.log(2), power


def _fitted(function: Callable[[np.ndarray], np.ndarray], count: int, squared: bool = False) -> list[float]:
    """The terms of a polynomial in a reduced r, or in its square. An even count of nodes has none at 0."""
    nodes = math.log(2) / 2 * chebpts1(2 * count + 2)
    fitted = Polynomial.fit(nodes**2 if squared else nodes, function(nodes), count - 1)
    return [float(term) for term in fitted.convert().coef]


def log(x: Value) -> Value:
    """n log 2 + 2 atanh((m - 1) / (m + 1)), where x = 2^n m is positive and m is near 1."""
    fraction, integer = FRACTION[now.bits], ir.IntType(now.bits)
    n = (x.view(integer) - value(math.sqrt(0.5), now.real).view(integer)) >> fraction
    m = (x.view(integer) - (n << fraction)).view(now.real)
    s = (m - 1.0) / (m + 1.0)
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(LOG_TERMS[now.bits])])
    return n.to(now.real) * math.log(2) + s * series + (x - x)  # The last term keeps NaN.


def sqrt(x: Value) -> Value:
    return Value(call(f"llvm.sqrt.{x.type_name}", x.ir.type, x.ir))


def _polynomial(x: Value, terms: Sequence[float]) -> Value:
    """Horner's rule on pairs of terms, which halves the chain of dependent steps."""
    pairs = [x * odd + even for even, odd in zip(terms[::2], terms[1::2], strict=True)]
    square = x * x
    return functools.reduce(lambda higher, pair: higher * square + pair, reversed(pairs))


rules = shared.rebind(
    shared, lambda function: function, exp=exp, logistic=logistic, log=log, sqrt=sqrt, where=where
)
