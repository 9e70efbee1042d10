"""PyTorch, stacked by hand: `baddbmm` over all networks, no autograd, on a GPU many steps a CUDA graph."""

from collections.abc import Iterator
from math import gcd

import torch
from torch import Tensor

from benchmarks.cells import MOMENTUM, RATE, Cell, Layers, Run

GRAPH_STEPS = 64
GATHER_FLOATS = {
    "cpu": 2**17,
    "cuda": 2**22,
}  # Rows for several steps are fetched at once, if they stay cached.


class Networks:
    """`outer` builds a single example's gradient with `addcmul`, which can beat a product of inner size 1."""

    def __init__(self, cell: Cell, layers: Layers, outer: bool = False, shuffle: bool = True) -> None:
        self.cell, self.outer, self.shuffle = cell, outer, shuffle
        self.x, self.targets = (torch.from_numpy(array).to(cell.device) for array in cell.examples())
        parts = [torch.from_numpy(array) for w, b in layers for array in (w, b[:, None])]
        self.weights = torch.cat([part.flatten() for part in parts]).to(cell.device)
        self.velocities = torch.zeros_like(self.weights)

        def views(flat: Tensor) -> list[tuple[Tensor, Tensor]]:
            pieces = flat.split([part.numel() for part in parts])
            shaped = [piece.view(part.shape) for piece, part in zip(pieces, parts, strict=True)]
            return list(zip(shaped[::2], shaped[1::2], strict=True))

        self.held, self.moving = views(self.weights), views(self.velocities)
        self.ones = self.x.new_ones(cell.members, 1, cell.batch)
        steps = gcd(GRAPH_STEPS, cell.rows // cell.batch)
        self.rows = torch.zeros(steps, cell.members, cell.batch, dtype=torch.long, device=cell.device)
        self.graph = self._capture() if self.x.is_cuda else None

    def _step(self, x: Tensor, targets: Tensor) -> None:
        """x: (members, batch, inputs). targets: (members, batch, outputs)."""
        units = [x]
        for weights, biases in self.held:
            units.append(torch.baddbmm(biases, units[-1], weights.mT).sigmoid_())
        error = units[-1] - targets
        if self.outer:
            self.velocities.mul_(MOMENTUM)
        for layer in reversed(range(len(self.held))):
            delta = torch.ops.aten.sigmoid_backward(error, units[layer + 1])
            weights, biases = self.moving[layer]
            if self.outer:
                weights.addcmul_(delta.mT, units[layer])
                biases.add_(delta)
            else:
                weights.baddbmm_(delta.mT, units[layer], beta=MOMENTUM, alpha=1 / self.cell.batch)
                biases.baddbmm_(self.ones, delta, beta=MOMENTUM, alpha=1 / self.cell.batch)
            if layer:
                error = torch.bmm(delta, self.held[layer][0])
        self.weights.add_(self.velocities, alpha=-RATE)

    def _steps(self) -> None:
        at_once = max(1, GATHER_FLOATS[self.cell.device] // (self.rows[0].numel() * self.x.shape[1]))
        for rows in self.rows.split(at_once):
            batches = (torch.embedding(array, rows) for array in (self.x, self.targets))
            for x, targets in zip(*batches, strict=True):
                self._step(x, targets)

    def _capture(self) -> torch.cuda.CUDAGraph:
        start, stream, graph = self.weights.clone(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._steps()  # cuBLAS must have made its workspace before the capture.
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream):
            self._steps()
        self.weights.copy_(start)
        self.velocities.zero_()
        return graph

    def order(self) -> Tensor:
        """(members, rows)."""
        members, rows, device = self.cell.members, self.cell.rows, self.cell.device
        if not self.shuffle:
            return torch.arange(rows, device=device).repeat(members, 1)
        if device == "cpu":
            return torch.stack([torch.randperm(rows) for _ in range(members)])
        return torch.rand(members, rows, device=device).argsort(1)

    @torch.no_grad()
    def train(self, epochs: int) -> None:
        for _ in range(epochs):
            order = self.order().view(self.cell.members, -1, self.cell.batch).transpose(0, 1)
            for rows in order.split(len(self.rows)):
                self.rows.copy_(rows)
                (self._steps if self.graph is None else self.graph.replay)()
        if self.x.is_cuda:
            torch.cuda.synchronize()

    def layers(self) -> Layers:
        return [(weights.cpu().numpy(), biases[:, 0].cpu().numpy()) for weights, biases in self.held]


def forms(cell: Cell) -> Iterator[tuple[str, Run]]:
    torch.set_float32_matmul_precision("highest")
    layers = cell.layers()
    yield "baddbmm", Networks(cell, layers).train
    if cell.batch == 1:
        yield "addcmul", Networks(cell, layers, outer=True).train
