"""Timing contenders on the same cells, one at a time.

Each lives in a process of its own, so that it shares no thread pool or CUDA context with another, and a crash
or a hang costs one figure.
"""

import argparse
import math
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from multiprocessing.connection import Connection
from operator import attrgetter
from statistics import geometric_mean
from typing import Any, NamedTuple

from benchmarks.cells import Cell, Run, cores
from benchmarks.meters import timed, watch_memory
from benchmarks.report import figure

PREPARE_SECONDS = 120
HOPELESS = 3  # Times as slow as a rival.
BEST = "Best peer"
_seconds = attrgetter("seconds")


@dataclass(frozen=True)
class Contender:
    """`peers/<module>.py` has `forms(cell, **options)`, which yields (name, Run) for each way worth trying.

    The fastest counts, and an only one needs no name.
    It may also have `prepare(cells, **options)`, to compile before anything is timed.
    """

    name: str
    module: str
    options: dict[str, Any] = field(default_factory=dict)
    peer: bool = True  # Whether it competes for best peer.
    single: bool = False  # It trains one network on one core, and is credited with using all cores perfectly.
    longer: Callable[[Cell], float] = lambda cell: 1  # Stretches a run whose fixed costs are timed with it.
    warming: float = 0  # How many times --seconds it runs untimed, as it compiles only for what runs long.
    probe: bool = False  # It is tried on a few batches first, and spared the whole if it is hopeless.


class Timing(NamedTuple):
    seconds: float  # For one network and one example.
    form: str = ""  # The fastest, if there was a choice.
    peak: int | None = None
    probed: bool = False


Heat = dict[
    str, Timing | None
]  # By contender, and BEST. None is a failure; one that lacks the recipe is absent.


def arguments(
    description: str | None, contenders: Sequence[Contender], seconds: float = 0.2
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [contender.name for contender in contenders]
    parser.add_argument("--contenders", nargs="+", choices=names, default=names)
    parser.add_argument("--seconds", type=float, default=seconds, help="how long a timed run should last")
    parser.add_argument("--limit", type=float, default=40, help="seconds until a contender loses its cell")
    return parser


def epoch_seconds(run: Run, goal: float, repeats: int, rival: float = math.inf) -> float:
    """Lengthen a warm run until it lasts about `goal` seconds, and take the best of `repeats` such runs.

    A run whose first epoch is longer than that, and hopeless beside a `rival` epoch, gets no second.
    """
    if (first := timed(run, 1)) > max(goal, HOPELESS * rival):
        return first
    epochs = 1
    while (seconds := timed(run, epochs)) < 0.7 * goal:
        epochs = math.ceil(epochs * goal / seconds)
    return min([seconds, *(timed(run, epochs) for _ in range(repeats - 1))]) / epochs


def _prepare(module: str, options: dict[str, Any], cells: list[Cell]) -> None:
    if prepare := getattr(import_module(f"benchmarks.peers.{module}"), "prepare", None):
        prepare(cells, **options)


def _forms(module: str, options: dict[str, Any], cell: Cell) -> Iterator[tuple[str, Run]]:
    return import_module(f"benchmarks.peers.{module}").forms(cell, **options)


def _probe(module: str, options: dict[str, Any], cell: Cell) -> list[Timing]:
    """What more epochs of a few batches add, so that no fixed cost is held against a form."""
    few = replace(cell, rows=cell.batch * min(math.ceil(cell.steps / 64), 64))
    found = []
    for _, run in _forms(module, options, few):
        run(1)
        found.append(Timing(min(timed(run, 3) - timed(run, 1) for _ in range(2)) / 2 / few.rows, probed=True))
    return found


def _measure(
    module: str, options: dict[str, Any], cell: Cell, goal: float, repeats: int, warming: float
) -> list[Timing]:
    cell.examples()
    forms = _forms(module, options, cell)  # Imports are not charged to the first form.
    found, best, risen = [], math.inf, watch_memory()
    for form, run in forms:
        if warming:
            epoch_seconds(run, warming, 1)
        seconds = epoch_seconds(run, goal, repeats, best)
        found.append(Timing(seconds / cell.rows, form, risen()))
        del run
        best, risen = min(best, seconds), watch_memory()
    return found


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

    def time(self, cell: Cell, rival: float, options: argparse.Namespace, repeats: int) -> Heat:
        contender = self.contender
        at_once = min(cell.members, cores()) if contender.single else cell.members
        goal, found = options.seconds * contender.longer(cell), None
        if contender.probe and cell.steps >= 8:
            self.ask(_probe, cell)
            found = self.answer(options.limit)
        if not found or min(found, key=_seconds).seconds < max(HOPELESS * rival * at_once, goal / cell.rows):
            self.ask(_measure, cell, goal, repeats, options.seconds * contender.warming)
            found = self.answer(options.limit)
        if not found:
            return {contender.name: None} if found is None else {}
        return {
            contender.name: min(found, key=_seconds)._replace(
                seconds=min(found, key=_seconds).seconds / at_once
            )
        }

    def close(self, patience: float = 5) -> None:
        if self.process is not None:
            if patience and self.process.is_alive():
                self.connection.send(None)
            self.process.join(patience)
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None


def heats(
    contenders: Sequence[Contender], cells: list[Cell], options: argparse.Namespace, repeats: int
) -> Iterator[Heat]:
    """Each cell's timings. A peer's rival is the best peer before it, and an engine's the best engine."""
    lanes = [Lane(contender) for contender in contenders if contender.name in options.contenders]
    started = time.perf_counter()
    try:
        for lane in lanes:
            lane.ask(_prepare, cells)
        for lane in lanes:
            lane.answer(started + PREPARE_SECONDS - time.perf_counter())
        for cell in cells:
            heat: Heat = {}
            for lane in lanes:
                rival = _best(heat, contenders, lane.contender.peer)
                heat |= lane.time(cell, rival.seconds if rival else math.inf, options, repeats)
            yield heat | ({BEST: best} if (best := _best(heat, contenders, peer=True)) else {})
    finally:
        for lane in lanes:
            lane.close()


def _best(heat: Heat, contenders: Sequence[Contender], peer: bool) -> Timing | None:
    return min(
        filter(None, (heat.get(c.name) for c in contenders if c.peer == peer)), key=_seconds, default=None
    )


def text(heat: Heat, name: str, scale: float) -> str:
    if not (timing := heat.get(name)):
        return "failed" if name in heat else "-"
    return "≈" * timing.probed + figure(timing.seconds * scale) + (f" ({timing.form})" if timing.form else "")


def ratios(found: Sequence[Heat], name: str, ours: str) -> list[float]:
    """`name`'s time over ours, wherever both have one."""
    pairs = ((heat.get(name), heat.get(ours)) for heat in found)
    return [theirs.seconds / own.seconds for theirs, own in pairs if theirs and own]


def mean_ratio(found: Sequence[Heat], name: str, ours: str) -> str:
    """The geometric mean of `ratios`, which says so if some cells lack one."""
    if not (known := ratios(found, name, ours)):
        return "-"
    lacking = f" ({len(known)} of {len(found)} cells)" if len(known) < len(found) else ""
    return figure(geometric_mean(known), "×") + lacking
