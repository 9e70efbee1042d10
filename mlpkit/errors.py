"""The error that bad input raises, and the checks that most callers need."""

from collections.abc import Collection
from numbers import Integral


class InputError(ValueError):
    """Something the user can fix. The message names the cause and the fix, and needs no traceback."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(choices)}, got {value!r}.")


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be a whole number, got {value!r}.")
    if int(value) < least:
        raise InputError(f"{name} must be at least {least}, got {value}.")
