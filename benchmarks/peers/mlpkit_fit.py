"""mlpkit: a whole call of `fit`, from networks and arrays on the host to weights back on the host."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from benchmarks.cells import MOMENTUM, RATE, Cell, Run, cores
from mlpkit import MLP, fit

RECIPE = {"loss": "sse", "optimizer": "sgd", "lr": RATE, "momentum": MOMENTUM}


def forms(cell: Cell, engine: str) -> Iterator[tuple[str, Run]]:
    networks = [MLP(cell.sizes, seed=seed) for seed in range(cell.members)]
    x, targets = cell.examples()

    def run(epochs: int) -> None:
        result = fit(
            networks,
            x,
            targets,
            epochs=epochs,
            batch_size=cell.batch,
            engine=engine,
            device=cell.device,
            **RECIPE,
        )
        if set(result.epochs) != {epochs} or set(result.status) != {"ok"}:
            raise RuntimeError(f"Some networks diverged on {cell}, so the time would flatter {engine}.")

    yield engine, run


def prepare(cells: list[Cell], engine: str) -> None:
    """Fill Triton's cache on disk, with a process for each shape and batch size."""
    if engine != "fused" or cells[0].device == "cpu":
        _warm([replace(cells[0], members=1, rows=64)], engine)
        return
    groups: dict[tuple[str, int], list[Cell]] = {}
    for cell in cells:
        groups.setdefault((cell.shape, cell.batch), []).append(cell)
    with ProcessPoolExecutor(max(1, cores() // 2), multiprocessing.get_context("spawn")) as pool:
        for group in groups.values():
            pool.submit(_warm, group, engine)  # An error shows when its cell is timed.


def _warm(cells: list[Cell], engine: str) -> None:
    for cell in cells:
        for _, run in forms(cell, engine):
            run(1)
