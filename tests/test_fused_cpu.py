"""What is particular to the fused CPU engine. test_contract.py holds it to the reference on every recipe."""

import dataclasses

import pytest
import torch

from mlpkit.engines.fused.cpu import CpuEngine
from mlpkit.engines.reference import ReferenceEngine
from mlpkit.engines.span import MOMENTS, Examples, Recipe, Rows, Span
from mlpkit.networks import MLP, RBF, Population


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
        weights=(uniform(members, population.size) - 0.5) * 0.4,
        moments=uniform(members, MOMENTS[optimizer], population.size) * 0.01,
        steps=chosen.long() + 3,
        rows=Rows(table, rows - chosen, chosen),
        keys=torch.randint(2**31, (members, epochs), generator=generator, dtype=torch.int32),
        rates=(uniform(members, epochs) + 1) * 0.002,
        momentum=uniform(members) * 0.9,
        penalty=uniform(members) * 0.1,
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
    (lambda: RBF([2, 37, 3]), "sse"),
    (lambda: RBF([29, 5, 11], "softmax"), "cross_entropy"),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 2e-5)])
@pytest.mark.parametrize("optimizer", MOMENTS)
@pytest.mark.parametrize(("batch_size", "rows"), [(1, 41), (5, 41), (32, 70), (257, 600), (1100, 1100)])
@pytest.mark.parametrize(("build", "loss"), NETWORKS)
def test_every_block_shape_and_tiling_matches_the_reference(
    build, loss, batch_size, rows, optimizer, dtype, tolerance
):
    arguments, span = job(build(), loss, optimizer, batch_size, rows=rows, dtype=dtype)
    found, wanted = outcome(CpuEngine(*arguments), span), outcome(ReferenceEngine(*arguments), span)
    torch.testing.assert_close(found, wanted, atol=tolerance, rtol=tolerance)
