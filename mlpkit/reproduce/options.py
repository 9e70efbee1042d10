"""`key=value` words, checked against the parameters of an experiment's `run`."""

import ast
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpkit.errors import InputError

MAX_LETTERS = 2000


@dataclass(frozen=True)
class Between:
    """The limits of an option's numbers, as in `hidden: Annotated[int, Between(1, 64)] = 3`.

    A value has its default's kind and shape, except that `rows` lets a list of rows have up to that many.
    """

    low: float
    high: float
    rows: int | None = None


def defaults(run: Callable[..., None]) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in _parameters(run).items()}


def spelled(options: dict[str, Any]) -> list[str]:
    """As they are typed."""
    return [f"{key}={np.asarray(value).tolist()}".replace(" ", "") for key, value in options.items()]


def parse(run: Callable[..., None], words: Sequence[str]) -> dict[str, Any]:
    """The options that `words` change from their defaults."""
    parameters, options = _parameters(run), {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or key not in parameters:
            known = " ".join(spelled(defaults(run)))
            fix = f"Its keys and their defaults are {known}" if known else "It has no keys"
            raise InputError(f"This experiment does not take {word!r:.60}. {fix}.")
        options[key] = _value(key, text, parameters[key].default, *parameters[key].annotation.__metadata__)
    return {
        key: value for key, value in options.items() if not np.array_equal(value, parameters[key].default)
    }


def _parameters(run: Callable[..., None]) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(run).parameters.items())[1:])


def _value(key: str, text: str, default: Any, limits: Between) -> Any:
    like = np.asarray(default)
    whole = isinstance(default, int)
    kind = "a whole number" if whole else "a number"
    if like.ndim:
        kind = f"{' × '.join(map(str, like.shape))} numbers"
    if limits.rows:
        kind = f"up to {limits.rows} rows of {like.shape[1]} numbers"
    refusal = InputError(
        f"{key} must be {kind} from {limits.low:g} to {limits.high:g}, as in {spelled({key: default})[0]}, "
        f"got {text!r:.60}."
    )
    if len(text) > MAX_LETTERS:
        raise InputError(f"{key} can be at most {MAX_LETTERS:,} characters long, got {len(text):,}.")
    try:
        value = np.array(ast.literal_eval(text.strip()))
    except (SyntaxError, ValueError, TypeError, RecursionError) as error:
        raise refusal from error
    shape = like.shape
    if limits.rows:
        value = np.atleast_2d(value)
        shape = (min(len(value), limits.rows), *shape[1:])
    if value.shape != shape or value.dtype.kind not in ("i" if whole else "if"):
        raise refusal
    if not np.all((limits.low <= value) & (value <= limits.high)):
        raise refusal
    return value.astype(int if whole else float).tolist()
