"""Import PyTorch and its like without keeping the garbage collector busy."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """For the block in which a command first imports torch. In a program that has it already, it does nothing.

    Such imports make a million objects that last as long as the process. The collector would go through them
    again and again as they come, and once more at the exit, which takes seconds and frees nothing.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
