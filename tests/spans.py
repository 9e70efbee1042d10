"""Small jobs for an engine, and what comes of them."""

import dataclasses

import pytest
import torch

from mlpkit.engines.fused.cpu import CpuEngine
from mlpkit.engines.fused.cpu.threads import Threads
from mlpkit.engines.reference import ReferenceEngine
from mlpkit.engines.span import MOMENTS, Examples, Recipe, Rows, Span
from mlpkit.networks import MLP, RBF, Population
from mlpkit.networks.fields import tiles


def job(
    network, loss="sse", optimizer="sgd", batch_size=1, *, rows=41, members=2, epochs=2, dtype=torch.float64
):
    """An engine's arguments and a span. Each member has weights and rows of its own."""
    generator = torch.Generator().manual_seed(0)

    def uniform(*shape):
        return torch.rand(*shape, generator=generator, dtype=dtype)

    population = Population([network.to(dtype)])
    inputs, outputs = network.sizes[0], network.sizes[-1]
    labels = torch.randint(max(outputs, 2), (rows,), generator=generator, dtype=torch.int32)
    x = (uniform(rows, inputs) - 0.5) * (inputs**-0.5 if isinstance(network, RBF) else 1)
    examples = Examples(x, uniform(rows, outputs), uniform(rows) + 0.5, labels)
    table = torch.stack([torch.randperm(rows, generator=generator) for _ in range(members)]).int()
    chosen = torch.arange(members, dtype=torch.int32)
    span = Span(
        weights=population.connected(uniform(members, population.size) - 0.5) * 0.4,
        moments=population.connected(uniform(members, MOMENTS[optimizer], population.size)) * 0.01,
        steps=chosen.long() + 3,
        rows=Rows(table, rows - chosen, chosen),
        keys=torch.randint(2**31, (members, epochs), generator=generator, dtype=torch.int32),
        rates=(uniform(members, epochs) + 1) * 0.002,
        momentum=uniform(members) * 0.9,
        penalty=uniform(members) * 0.1 * (chosen % 3 != 1),  # The kernel has a way of its own for none.
        decay=uniform(members) * 0.1,
        history=torch.zeros(members, epochs, population.size, dtype=dtype),
    )
    return (population, Recipe(network.output, loss, optimizer, batch_size), examples), span


def part(span, members=slice(None), epochs=slice(None)):
    """A copy of some members and epochs of a span."""
    fields = {name: t[members].clone() for name, t in vars(span).items() if torch.is_tensor(t)}
    fields |= {name: fields[name][:, epochs] for name in ("keys", "rates", "history")}
    return dataclasses.replace(span, rows=span.rows.of(members), **fields)


def outcome(engine, span):
    span = part(span)
    scores = engine.train(span)
    return (
        span.weights,
        span.moments,
        span.steps,
        span.history,
        scores,
        engine.score(span.weights, span.rows, {}),
    )


NETWORKS = [
    (lambda: MLP([1, 1]), "cross_entropy"),
    (lambda: MLP([2, 33, 10]), "sse"),
    (lambda: MLP([131, 3, 4], "tanh", "softmax"), "sse"),
    (lambda: MLP([70, 61, 5, 19], "relu", "softmax", dropout=0.3, input_dropout=0.2), "cross_entropy"),
    (lambda: MLP([203, 30, 1], "tanh", "linear", dropout=0.5), "sse"),
    (lambda: MLP([128, 64, 128, 7], "sigmoid", "tanh"), "sse"),
    (lambda: MLP([97, 45], output="sigmoid", input_dropout=0.1), "cross_entropy"),
    (lambda: MLP([704, 3, 2], "tanh", dropout=0.1), "sse"),
    (lambda: MLP([40, 9, 3], fields=tiles((5, 8), (2, 3))), "sse"),
    (lambda: RBF([2, 37, 3]), "sse"),
    (lambda: RBF([29, 5, 11], "softmax"), "cross_entropy"),
]


def check(arguments, span, tolerance):
    found, wanted = outcome(CpuEngine(*arguments), span), outcome(ReferenceEngine(*arguments), span)
    torch.testing.assert_close(found, wanted, atol=tolerance, rtol=tolerance)


def same_bits(found, wanted):
    torch.testing.assert_close(found, wanted, atol=0, rtol=0)


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setattr("mlpkit.engines.fused.cpu.threads.LEAST_BUSY", 0)  # Keep teams on a crowded machine.
    monkeypatch.setattr("mlpkit.engines.fused.cpu.engine.SHORTEST_SHARED", 0)
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


HALVED = [
    (lambda: MLP([700, 3, 4], "tanh", input_dropout=0.1), 0),
    (lambda: RBF([405, 7, 3]), 0),
    (lambda: MLP([81, 121, 10], dropout=0.2), 1),
    (lambda: MLP([3, 330, 19], "relu", "softmax"), 1),
    (lambda: MLP([400, 100, 2], fields=tiles((20, 20), (2, 2))), 1),
    (lambda: RBF([9, 203, 11], "softmax"), 1),
    (lambda: MLP([70, 33, 301, 40, 2], "tanh", "linear", dropout=0.3), 2),
    (lambda: MLP([5, 3, 900, 2, 6], "relu"), 2),
]


@pytest.fixture
def pairs(monkeypatch, threads):
    """For each call of the kernel, whether its threads were in pairs."""
    monkeypatch.setattr("mlpkit.engines.fused.cpu.engine.OWN_CLOCKS", True)
    run, calls = Threads.run, []

    def spy(self, *rival):
        calls.append(bool(self.workers[0].memory.jobs["paired"]))
        return run(self, *rival)

    monkeypatch.setattr(Threads, "run", spy)
    return calls
