"""Call what a `_target_` names."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mlpkit.errors import InputError
from mlpkit.sweeps.config.keys import suggest


def locate(
    name: str, node: Mapping[str, Any], offered: Sequence[str] = ()
) -> tuple[Callable[..., Any], list[str]]:
    """What `node`'s `_target_` names, if it takes the node's keys, and which of `offered` it takes."""
    target = node["_target_"]
    try:
        function = pkgutil.resolve_name(target)
        signature = inspect.signature(function)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot load {target}, the _target_ of {name}: {error}. Write it as module.name, "
            f"with the file in the config folder or the current one."
        ) from error
    given = [key for key in node if not key.startswith("_")]
    taken = [key for key in offered if key in signature.parameters and key not in given]
    try:
        signature.bind(*node.get("_args_", ()), **dict.fromkeys([*given, *taken]))
    except TypeError as error:
        hints = "".join(
            suggest(key, signature.parameters) for key in given if key not in signature.parameters
        )
        raise InputError(f"The keys of {name} do not fit {target}: {error}.{hints}") from None
    return function, taken


def instantiate(name: str, node: Mapping[str, Any], **offered: Any) -> Any:
    """Call `node`'s `_target_`. Hydra is needed only where its own features, such as nesting, are used."""
    function, taken = locate(name, node, list(offered))
    arguments = {key: value for key, value in node.items() if key != "_target_"}
    arguments |= {key: offered[key] for key in taken}
    if "'_target_'" in repr(arguments) or any(key.startswith("_") for key in arguments):
        import hydra.utils

        return hydra.utils.instantiate({"_convert_": "all", **node, **arguments})
    return function(**arguments)
