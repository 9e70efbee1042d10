"""PyTorch, stacked by hand: `baddbmm` over all networks, no autograd, on a GPU many steps a CUDA graph."""

from collections.abc import Iterator
from math import gcd

import torch
from torch import Tensor

from benchmarks.cells import BETA2, EPSILON, MOMENTUM, Cell, Layers, Run

GRAPH_STEPS = 64
# Rows for several steps are fetched at once, if they stay cached.
GATHER_FLOATS = {"cpu": 2**17, "cuda": 2**22}
UNITS = {
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "linear": lambda net: net,
    # Along a short last axis, PyTorch's own softmax is slower than its parts.
    "softmax": lambda net: net.softmax(-1) if net.shape[-1] >= 16 or net.numel() < 512 else _softmax(net),
}
# From dE/d(value) and the value to dE/d(net). Cross-entropy has undone the softmax already.
THROUGH = {
    "sigmoid": torch.ops.aten.sigmoid_backward,
    "tanh": torch.ops.aten.tanh_backward,
    "relu": lambda error, value: torch.ops.aten.threshold_backward(error, value, 0),
    "linear": lambda error, value: error,
    "softmax": lambda error, value: error,
}


def _softmax(net: Tensor) -> Tensor:
    powers = net.sub_(net.amax(-1, keepdim=True)).exp_()
    return powers.div_(powers.sum(-1, keepdim=True))


class Networks:
    """`outer` builds a single example's gradient with `addcmul`, which can beat a product of inner size 1."""

    def __init__(self, cell: Cell, layers: Layers, outer: bool = False, shuffle: bool = True) -> None:
        self.cell, self.outer, self.shuffle = cell, outer, shuffle
        self.x, self.targets = (torch.from_numpy(array).to(cell.device) for array in cell.examples())
        parts = [torch.from_numpy(array) for w, b in layers for array in (w, b[:, None])]
        self.weights = torch.cat([part.flatten() for part in parts]).to(cell.device)
        # SGD adds each gradient straight into its velocities. Adam keeps nothing there but the gradient.
        self.velocities = torch.zeros_like(self.weights)
        self.kept = MOMENTUM if cell.optimizer == "sgd" else 0
        self.moments = [] if self.kept else [torch.zeros_like(self.weights) for _ in range(2)]
        self.count = self.weights.new_zeros(())
        self.names = [cell.hidden] * (len(layers) - 1) + [cell.output]

        def views(flat: Tensor) -> list[tuple[Tensor, Tensor]]:
            pieces = flat.split([part.numel() for part in parts])
            shaped = [piece.view(part.shape) for piece, part in zip(pieces, parts, strict=True)]
            return list(zip(shaped[::2], shaped[1::2], strict=True))

        self.held, self.moving = views(self.weights), views(self.velocities)
        self.ones = self.x.new_ones(cell.members, 1, cell.batch)
        steps = gcd(GRAPH_STEPS, cell.steps)
        self.rows = torch.zeros(steps, cell.members, cell.batch, dtype=torch.long, device=cell.device)
        self.graph = self._capture() if self.x.is_cuda else None

    def _step(self, x: Tensor, targets: Tensor) -> None:
        """x: (members, batch, inputs). targets: (members, batch, outputs)."""
        units, rbf = [x], self.cell.hidden == "gaussian"
        if rbf:
            centres, log_widths = self.held[0]
            precision = log_widths.mul(-2).exp_()
            exponents = torch.baddbmm(
                torch.linalg.vecdot(centres, centres)[:, None], x, centres.mT, beta=-0.5
            )
            exponents.sub_(torch.linalg.vecdot(x, x)[..., None], alpha=0.5).mul_(precision)
            units.append(exponents.exp())
        for (weights, biases), name in zip(self.held[rbf:], self.names[rbf:], strict=True):
            units.append(UNITS[name](torch.baddbmm(biases, units[-1], weights.mT)))
        error = units[-1] - targets
        if self.outer:
            self.velocities.mul_(self.kept)
        for layer in reversed(range(rbf, len(self.held))):
            delta = THROUGH[self.names[layer]](error, units[layer + 1])
            self._add_gradient(layer, delta, units[layer], delta)
            if layer:
                error = torch.bmm(delta, self.held[layer][0])
        if rbf:
            pull = error.mul_(units[1])
            exponents.mul_(pull).mul_(-2)
            self._add_gradient(0, pull.mul_(precision), x, exponents)
            self.moving[0][0].addcmul_(centres, pull.sum(1)[..., None], value=-1 / self.cell.batch)
        self._update()

    def _add_gradient(self, layer: int, delta: Tensor, inputs: Tensor, bias_delta: Tensor) -> None:
        weights, biases = self.moving[layer]
        if self.outer:
            weights.addcmul_(delta.mT, inputs)
            biases.add_(bias_delta)
        else:
            weights.baddbmm_(delta.mT, inputs, beta=self.kept, alpha=1 / self.cell.batch)
            biases.baddbmm_(self.ones, bias_delta, beta=self.kept, alpha=1 / self.cell.batch)

    def _update(self) -> None:
        if not self.moments:
            self.weights.add_(self.velocities, alpha=-self.cell.rate)
            return
        # The kernel of `torch.optim.Adam(fused=True)`, without that class's bookkeeping.
        tensors = ([tensor] for tensor in (self.weights, self.velocities, *self.moments))
        options = {"lr": self.cell.rate, "beta1": MOMENTUM, "beta2": BETA2, "eps": EPSILON, "weight_decay": 0}
        torch._fused_adam_(*tensors, [], [self.count.add_(1)], amsgrad=False, maximize=False, **options)

    def _steps(self, order: Tensor) -> None:
        """order: (steps, members, batch)."""
        at_once = max(1, GATHER_FLOATS[self.cell.device] // (order[0].numel() * self.x.shape[1]))
        for rows in order.split(at_once):
            batches = (torch.embedding(array, rows) for array in (self.x, self.targets))
            for x, targets in zip(*batches, strict=True):
                self._step(x, targets)

    def _capture(self) -> torch.cuda.CUDAGraph:
        start, stream, graph = self.weights.clone(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._steps(self.rows)  # cuBLAS must have made its workspace before the capture.
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream):
            self._steps(self.rows)
        self.weights.copy_(start)
        for tensor in (self.velocities, self.count, *self.moments):
            tensor.zero_()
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
            if self.cell.steps == 1 and self.graph is None:
                self._step(self.x.expand(self.cell.members, -1, -1), self.targets)
                continue
            order = self.order().view(self.cell.members, -1, self.cell.batch).transpose(0, 1)
            if self.graph is None:
                self._steps(order)
                continue
            for rows in order.split(len(self.rows)):
                self.rows.copy_(rows)
                self.graph.replay()
        if self.x.is_cuda:
            torch.cuda.synchronize()

    def layers(self) -> Layers:
        return [(weights.cpu().numpy(), biases[:, 0].cpu().numpy()) for weights, biases in self.held]


def forms(cell: Cell) -> Iterator[tuple[str, Run]]:
    torch.set_float32_matmul_precision("highest")
    torch.set_flush_denormal(True)
    layers = cell.layers()
    yield "baddbmm" if cell.batch == 1 else "", Networks(cell, layers).train
    if cell.batch == 1:
        yield "addcmul", Networks(cell, layers, outer=True).train
