"""Timing contenders on the same cells, one at a time.

Each lives in a process of its own, so that it shares no thread pool or CUDA context with another, and a crash
or a hang costs one figure.
"""

import argparse
import math
import multiprocessing
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from itertools import product
from multiprocessing.connection import Connection
from statistics import geometric_mean
from typing import Any

from benchmarks.cells import BATCHES, SHAPES, Cell, Run, cores
from benchmarks.report import figure, print_header, print_row

PREPARE_SECONDS = 120


@dataclass(frozen=True)
class Contender:
    """`peers/<module>.py` has `forms(cell, **options)`, which yields (name, Run) for each way worth trying.

    The fastest counts. It may also have `prepare(cells, **options)`, to compile before anything is timed.
    """

    name: str
    module: str
    options: dict[str, Any] = field(default_factory=dict)
    peer: bool = True  # Whether it competes for best peer.
    single: bool = False  # It trains one network on one core, and is credited with using all cores perfectly.
    longer: Callable[[Cell], float] = lambda cell: 1  # Stretches a run whose fixed costs are timed with it.


def arguments(description: str | None, contenders: Sequence[Contender], members: Sequence[int]) -> Any:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [contender.name for contender in contenders]
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--batches", nargs="+", type=int, choices=BATCHES, default=BATCHES)
    parser.add_argument("--networks", nargs="+", type=int, default=members)
    parser.add_argument("--contenders", nargs="+", choices=names, default=names)
    parser.add_argument("--rows", type=_rows, help="examples an epoch, a multiple of 32")
    parser.add_argument("--seconds", type=float, default=0.2, help="how long a timed run should last")
    parser.add_argument("--limit", type=float, default=40, help="seconds until a contender loses its cell")
    return parser


def _rows(text: str) -> int:
    if int(text) < 1 or int(text) % max(BATCHES):
        raise argparse.ArgumentTypeError(f"must be a positive multiple of {max(BATCHES)}, got {text}")
    return int(text)


def epoch_seconds(run: Run, goal: float, repeats: int) -> float:
    """Lengthen a warm run until it lasts about `goal` seconds, and take the best of `repeats` such runs."""

    def timed(epochs: int) -> float:
        started = time.perf_counter()
        run(epochs)
        return time.perf_counter() - started

    run(1)
    epochs = 1
    while (seconds := timed(epochs)) < 0.7 * goal:
        epochs = math.ceil(epochs * goal / seconds)
    return min([seconds, *(timed(epochs) for _ in range(repeats - 1))]) / epochs


def _prepare(module: str, options: dict[str, Any], cells: list[Cell]) -> None:
    if prepare := getattr(import_module(f"benchmarks.peers.{module}"), "prepare", None):
        prepare(cells, **options)


def _measure(module: str, options: dict[str, Any], cell: Cell, goal: float, repeats: int) -> dict[str, float]:
    forms = import_module(f"benchmarks.peers.{module}").forms(cell, **options)
    return {name: epoch_seconds(run, goal, repeats) for name, run in forms}


def _serve(connection: Connection) -> None:
    while task := connection.recv():
        connection.send(task[0](*task[1:]))


class Lane:
    """A contender's process. It dies of any error, with a traceback, and the next task gets a new one."""

    def __init__(self, contender: Contender) -> None:
        self.contender = contender
        self.process: Any = None

    def ask(self, function: Callable[..., Any], *values: Any) -> None:
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs,))
            self.process.start()
            theirs.close()
        self.connection.send((function, self.contender.module, self.contender.options, *values))

    def answer(self, seconds: float) -> Any:
        try:
            if self.connection.poll(max(seconds, 0)):
                return self.connection.recv()
            why = "ran out of time"
        except (EOFError, ConnectionError):
            why = "failed"
        print(f"{self.contender.name} {why}.", file=sys.stderr, flush=True)
        self.close(0)
        return None

    def close(self, patience: float = 5) -> None:
        if self.process is not None:
            if patience and self.process.is_alive():
                self.connection.send(None)
            self.process.join(patience)
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None


def race(
    contenders: Sequence[Contender], options: Any, device: str, rows: dict[int, int], unit: str, repeats: int
) -> None:
    """Print the table of the cells in `options`. A ratio is above 1 if the first contender wins."""
    cells = [
        Cell(shape, batch, members, options.rows or rows[batch], device)
        for members, batch, shape in product(options.networks, options.batches, options.shapes)
    ]
    lanes = [Lane(contender) for contender in contenders if contender.name in options.contenders]
    ours, scale = contenders[0].name, {"µs": 1e6, "ns": 1e9}[unit]
    started = time.perf_counter()
    times: dict[Cell, dict[str, float]] = {}
    try:
        for lane in lanes:
            lane.ask(_prepare, cells)
        for lane in lanes:
            lane.answer(started + PREPARE_SECONDS - time.perf_counter())
        print(f"Starting and compiling took {time.perf_counter() - started:.0f} s.")
        print(f"Times are {unit} a network an example. In brackets is the fastest form of several.\n")
        names = [lane.contender.name for lane in lanes]
        print_header(["Networks", "Batch", "Shape", *names, f"Best peer / {ours}"])
        for cell in cells:
            times[cell], texts = {}, []
            for lane in lanes:
                contender = lane.contender
                lane.ask(_measure, cell, options.seconds * contender.longer(cell), repeats)
                forms = lane.answer(options.limit)
                if not forms:
                    texts.append("failed" if forms is None else "-")
                    continue
                form = min(forms, key=forms.get)
                at_once = min(cell.members, cores()) if contender.single else cell.members
                times[cell][contender.name] = seconds = forms[form] / (cell.rows * at_once)
                texts.append(figure(seconds * scale) + (f" ({form})" if len(forms) > 1 else ""))
            if peers := [times[cell][c.name] for c in contenders if c.peer and c.name in times[cell]]:
                times[cell]["Best peer"] = min(peers)
            ratio = mean_ratio([times[cell]], "Best peer", ours)
            print_row(
                [cell.members, cell.batch, f"{cell.shape} {'-'.join(map(str, cell.sizes))}", *texts, ratio]
            )
    finally:
        for lane in lanes:
            lane.close()
    _print_means(times, [name for name in names if name != ours] + ["Best peer"], ours)
    print(f"\nAll took {time.perf_counter() - started:.0f} s.")


def mean_ratio(times: Sequence[dict[str, float]], name: str, ours: str) -> str:
    """The geometric mean of `name`'s time over ours, which says so if some cells lack either."""
    ratios = [cell[name] / cell[ours] for cell in times if name in cell and ours in cell]
    if not ratios:
        return "-"
    lacking = f" ({len(ratios)} of {len(times)} cells)" if len(ratios) < len(times) else ""
    return figure(geometric_mean(ratios), "×") + lacking


def _print_means(times: dict[Cell, dict[str, float]], names: Sequence[str], ours: str) -> None:
    groups: dict[tuple[object, object], list[dict[str, float]]] = {}
    for cell, found in times.items():
        groups.setdefault((cell.members, cell.batch), []).append(found)
    groups["all", "all"] = list(times.values())
    print(f"\nGeometric means of each one's time over that of {ours}:\n")
    print_header(["Networks", "Batch", *names])
    for key, group in groups.items():
        print_row([*key, *(mean_ratio(group, name, ours) for name in names)])
