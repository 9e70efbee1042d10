"""Settings as users type them."""

from collections.abc import Callable, Mapping


def spell(value: object, text: Callable[[str], str] = str) -> str:
    """A value as it is typed in an override: `0.1`, `[64,32]`, `null`, `true`, `relu`. `text` may add quotes."""
    if isinstance(value, list | tuple):
        return f"[{','.join(spell(item, text) for item in value)}]"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{key}:{spell(item, text)}' for key, item in value.items())}}}"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return text(value) if isinstance(value, str) else str(value)
