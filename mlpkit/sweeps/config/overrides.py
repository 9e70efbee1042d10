"""Quote what people type, where Hydra's grammar would refuse or misread it."""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from mlpkit.errors import InputError
from mlpkit.sweeps.config.keys import PATH_KEYS

_FUNCTION = re.compile(r"(choice|range|interval|glob|sort|shuffle|tag|int|float|str|bool)\(")
_NAMES = tuple(f"task.{key}" for key in ("path", "target", "columns", "drop", "group", "time", "sheet"))
_COLUMNS = (*_NAMES[1:], "task.types")
# Names that Hydra would take for a fraction, a truth value or a number spelled another way.
_NO_NAME = re.compile(r"(?i)true|false|inf|nan|0\d+|\d*\.\d*|\d+[e_]\d+")


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def readable(override: str) -> str:
    """`override` as Hydra's parser must see it for paths and names to come through as typed."""
    key, equals, value = override.partition("=")
    if not _parses(f"{key}=1") or not (equals or key.startswith("~")):
        raise InputError(f"Cannot read {override!r}. Write key=value, such as model.hidden=30.")
    name = key.lstrip("+")
    if "${" in value and (name in _COLUMNS or (name in PATH_KEYS and os.path.lexists(value))):
        # A user's own name for a column or a file is no interpolation.
        value = re.sub(r"(?<!\\)\$\{", r"\\${", value)
        override = f"{key}={value}"
    parses = _parses(override)
    if parses and value.startswith(("'", '"')):
        return override
    if name == "task.types" and (pairs := re.fullmatch(r"\{((?:\$\{[^{}]*\}|[^{}])+)\}", value)):
        # Hydra's grammar has no quotes for a dictionary's keys.
        found = re.split(r"(?<=:)\s*(\w+)\s*(?:,|$)", pairs[1])
        items = [*map("".join, zip(found[::2], found[1::2], strict=False)), *filter(None, found[-1:])]
        return f"{key}=[{','.join(quote(item.strip()) for item in items)}]"
    if name == "task.time" and value.lower() == "false":
        return override
    if name in _NAMES and _NO_NAME.fullmatch(value):
        return f"{key}={quote(value)}"
    if name == "task.separator" and len(value) == 1:
        return f"{key}={quote(value)}"
    if name == "out":  # Hydra's launchers make this folder too, and would call one "~".
        return f"{key}={quote(os.path.expanduser(value))}"  # noqa: PTH111  Path's own raises for ~notes.
    if name.startswith("task.") and _is_one_text(value):
        return f"{key}={quote(value)}"
    if parses and "\\${" not in value:
        return override
    if _FUNCTION.match(value):
        raise InputError(f"Cannot read {override}. Check its brackets and arguments, as in seed=range(10).")
    if value.startswith("[") and value.endswith("]"):
        return f"{key}=[{_quote_each(value[1:-1])}]"
    return f"{key}={_quote_each(value)}"


def _is_one_text(value: str) -> bool:
    """Is it a file's path, or a name such as `Price, net`, rather than a list of values?"""
    if value.isdecimal() or "," not in value:
        return not value.isdecimal() and os.path.isfile(value)  # noqa: PTH113  Path raises on a long name.
    prose = re.search(r"[^\W\d], ", value) and not (_FUNCTION.match(value) or value.startswith(("[", "{")))
    return bool(prose) or os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111


def _quote_each(values: str) -> str:
    items = re.split(r",(?![^(\[]*[)\]])", values)  # Commas outside brackets.
    return ",".join(item if _is_plain(item) else quote(item.strip()) for item in items)


def _is_plain(item: str) -> bool:
    quoted = item.strip().startswith(("'", '"'))
    return "," not in item and (quoted or "\\${" not in item) and _parses(f"key=0,{item}")


def _parses(override: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([override])
    except HydraException:
        return False
    return True
