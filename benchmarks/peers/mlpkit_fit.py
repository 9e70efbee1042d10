"""mlpkit: a whole call of `fit`, from networks and arrays on the host to weights back on the host."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

import torch

from benchmarks.cells import MOMENTUM, Cell, Run, cores
from mlpkit import MLP, RBF, Training, fit


def pairs(network: MLP | RBF) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """A network's parameters in the order of `Layers`."""
    if isinstance(network, RBF):
        return [(network.centres, network.log_widths), (network.weight, network.bias)]
    return list(zip(network.weights, network.biases, strict=True))


def networks(cell: Cell) -> list[MLP | RBF]:
    """With the peers' starting weights."""
    made, layers = [], cell.layers()
    for seed in range(cell.members):
        if cell.hidden == "gaussian":
            network = RBF(cell.sizes, cell.output, seed=seed)
            network.initialised.fill_(True)
        else:
            network = MLP(cell.sizes, cell.hidden, cell.output, seed=seed)
        for pair, arrays in zip(pairs(network), layers, strict=True):
            for parameter, array in zip(pair, arrays, strict=True):
                parameter.data.copy_(torch.from_numpy(array[seed]))
        made.append(network)
    return made


def recipe(cell: Cell) -> dict[str, Any]:
    learning = {"loss": cell.loss, "optimizer": cell.optimizer, "lr": cell.rate, "momentum": MOMENTUM}
    return learning | {"batch_size": cell.batch, "device": cell.device}


def forms(cell: Cell, engine: str) -> Iterator[tuple[str, Run]]:
    """The form of `auto` is the engine that it chooses."""
    job, options = (networks(cell), *cell.examples()), recipe(cell) | {"engine": engine}

    def run(epochs: int) -> None:
        result = fit(*job, epochs=epochs, **options)
        if set(result.epochs) != {epochs} or set(result.status) != {"ok"}:
            raise RuntimeError(f"Some networks diverged on {cell}, so the time would flatter {engine}.")

    yield Training(*job, epochs=1, **options).choice.engine if engine == "auto" else "", run


def prepare(cells: list[Cell], engine: str) -> None:
    """Fill Triton's cache on disk, with a process for each shape and batch size."""
    if engine != "fused" or cells[0].device == "cpu":
        _warm([replace(cells[0], members=1, batch=min(cells[0].batch, 64), rows=64)], engine)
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
