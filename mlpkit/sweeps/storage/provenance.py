"""What a run records of the software and the machine."""

import platform
from functools import cache
from importlib.metadata import PackageNotFoundError, version

import torch

PACKAGES = ("mlpkit", "torch", "lightning", "numpy", "numba", "triton", "scikit-learn", "hydra-core")


@cache
def versions() -> dict[str, str]:
    """Of Python, and of those packages that bear on results and are installed."""
    found = {"python": platform.python_version()}
    for name in PACKAGES:
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            continue
    return found


def machine() -> dict[str, object]:
    """The driver's. Its GPUs are named only if it has woken them."""
    cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return {
        "platform": f"{platform.system()} {platform.machine()}",
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpus": [torch.cuda.get_device_name(card) for card in cards],
    }
