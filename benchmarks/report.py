"""What every benchmark prints: the machine, the versions and Markdown tables."""

import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks.cells import cores

GOAL = "Goal "


def print_setting(device: str, packages: Iterable[str]) -> None:
    hardware = f"{_processor()}, {cores()} cores"
    if device.startswith("cuda"):
        import torch

        hardware = f"{torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}; {hardware}"
    versions = ", ".join(f"{name} {_version(name)}" for name in packages)
    print(f"Hardware: {hardware}\nVersions: Python {platform.python_version()}, {versions}\n", flush=True)


def print_header(names: Sequence[str]) -> None:
    print_row(names)
    print_row(["---"] * len(names))


def print_row(values: Iterable[object]) -> None:
    print("|", " | ".join(map(str, values)), "|", flush=True)


def print_goal(goal: str, measured: str, met: bool) -> None:
    """`python -m benchmarks` gathers these lines."""
    print(f"{GOAL}{'met' if met else 'MISSED'}: {goal}. Measured: {measured}.", flush=True)


def megabytes(size: int | None) -> str:
    return "-" if size is None else f"{size / 1e6:,.0f}"


def figure(value: float | None, unit: str = "") -> str:
    """Three significant digits, never with an exponent."""
    if value is None:
        return "-"
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:,.{max(0, 2 - exponent)}f}{unit}"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "absent"
