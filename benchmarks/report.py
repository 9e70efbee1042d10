"""What every benchmark prints: the machine, the versions and Markdown tables."""

import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import geometric_mean

from benchmarks.cells import cores
from benchmarks.meters import Cost

GOAL = "Goal "
LEAD = 4


def print_setting(device: str, packages: Iterable[str]) -> None:
    hardware = f"{processor()}, {cores()} cores"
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


def print_duels(peer: str, duels: Iterable[tuple[str, Cost, Cost]]) -> dict[str, float]:
    """A row for each job, from mlpkit's cost and the peer's. Gives each job's ratio, above 1 if mlpkit wins."""
    print_header(["Job", "mlpkit, ms", f"{peer}, ms", "Ratio", "mlpkit, MB", f"{peer}, MB"])
    leads = {}
    for job, ours, theirs in duels:
        leads[job] = theirs.seconds / ours.seconds
        times = (figure(1e3 * cost.seconds) for cost in (ours, theirs))
        print_row([job, *times, figure(leads[job], "×"), megabytes(ours.peak), megabytes(theirs.peak)])
    print("\nMemory is the peak: a whole process's, or what a call adds to its own.\n")
    return leads


def print_lead(what: str, leads: dict[str, float]) -> None:
    """The goal of an interface that has none of its own."""
    mean, worst = geometric_mean(leads.values()), min(leads, key=leads.__getitem__)
    more = (
        f" as a geometric mean; the worst is {figure(leads[worst], '×')} ({worst})" if len(leads) > 1 else ""
    )
    print_goal(f"{what} at {LEAD}× the peer", figure(mean, "×") + more, mean >= LEAD)


def megabytes(size: int | None) -> str:
    return "-" if size is None else f"{size / 1e6:,.0f}"


def figure(value: float | None, unit: str = "") -> str:
    """Three significant digits, never with an exponent."""
    if value is None:
        return "-"
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:,.{max(0, 2 - exponent)}f}{unit}"


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "absent"
