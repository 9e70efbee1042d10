"""Code compiled for one shape gives the bits of the general kernel, and is compiled only where that pays."""

import pytest
import torch
from spans import HALVED, NETWORKS, check, job, outcome, pairs, part, same_bits, threads  # noqa: F401

from mlpkit.engines.fused.cpu import CpuEngine, tailoring
from mlpkit.engines.fused.cpu.layout import Layout
from mlpkit.networks import MLP, RBF
from mlpkit.networks.fields import tiles


@pytest.fixture
def compiled(monkeypatch):
    """The texts that are compiled in this test."""
    texts, compile_ = [], tailoring._compiled
    monkeypatch.setattr(tailoring, "_compiled", lambda text: texts.append(text) or compile_(text))
    tailoring._code.cache_clear()
    yield texts
    tailoring._code.cache_clear()


@pytest.fixture
def both(monkeypatch, compiled):
    """What comes of a span without tailored code, and with it."""

    def outcomes(engine, span):
        for seconds in (1e9, 0):
            monkeypatch.setattr(tailoring, "TAILORING_SECONDS", seconds)
            yield outcome(engine, span)
            assert bool(compiled) == (not seconds)

    return lambda *given: list(outcomes(*given))


RECIPES = [
    ("sgd", 1, torch.float32),
    ("adam", 9, torch.float32),
    ("adam", 1, torch.float64),
    ("sgd", 290, torch.float32),
    ("sgd", 20, torch.float64),
]


@pytest.mark.parametrize("turn", [0, 3])
@pytest.mark.parametrize("number", range(len(NETWORKS)))
def test_the_bits_are_the_same(number, turn, both, threads):
    (build, loss), (optimizer, batch_size, dtype) = NETWORKS[number], RECIPES[(number + turn) % len(RECIPES)]
    arguments, span = job(build(), loss, optimizer, batch_size, rows=max(batch_size + 9, 99), dtype=dtype)
    threads(1)
    same_bits(*both(CpuEngine(*arguments), span))


@pytest.mark.parametrize(("sizes", "batch_size"), [([40, 32, 3], 1), ([203, 79, 5], 1), ([203, 79, 5], 9)])
def test_skipping_zeros(sizes, batch_size, both, threads):
    arguments, span = job(MLP(sizes), batch_size=batch_size, rows=99, members=4, dtype=torch.float32)
    arguments[2].x[arguments[2].x < 0.45] = 0
    engine = CpuEngine(*arguments)
    assert engine.training.layers["sparse"].any()
    threads(1)
    same_bits(*both(engine, span))


@pytest.mark.parametrize(
    ("network", "optimizer", "members"),
    [
        (MLP([2, 33, 10], dropout=0.2), "sgd", 7),
        (MLP([9, 5, 6, 3], "relu", "softmax"), "adam", 5),
        (MLP([40, 9, 3], fields=tiles((5, 8), (2, 3))), "sgd", 2),
        (RBF([3, 37, 3]), "sgd", 3),
    ],
)
def test_members_abreast_keep_their_own_rows_penalties_and_ruin(network, optimizer, members, both, threads):
    arguments, span = job(network, "sse", optimizer, rows=146, members=members, dtype=torch.float32)
    span.weights[0], span.momentum[1] = torch.nan, 0
    engine = CpuEngine(*arguments)
    assert engine.training.abreast > 1
    threads(1)
    same_bits(*([tensor[1:] for tensor in found] for found in both(engine, span)))


@pytest.mark.parametrize("counts", [[1, 200, 2, 64, 129], [200, 65, 1]])
def test_members_abreast_may_finish_far_apart(counts, both, threads):
    arguments, span = job(MLP([3, 5, 2]), rows=200, members=len(counts), dtype=torch.float32)
    span.rows.counts[:] = torch.tensor(counts)
    threads(1)
    same_bits(*both(CpuEngine(*arguments), span))
    check(arguments, span, 1e-4)


@pytest.mark.parametrize("change", [{"penalty": 0.1}, {"members": 2}, {"activation": "tanh"}, {"rows": 30}])
def test_code_is_not_lent_to_a_job_that_differs(change, monkeypatch, compiled, threads):
    def trained(seconds, penalty=0.0, members=1, activation="sigmoid", rows=20):
        arguments, span = job(MLP([3, 2, 2], activation), rows=rows, members=members, dtype=torch.float32)
        span.penalty[:], span.rows.counts[:] = penalty, rows
        monkeypatch.setattr(tailoring, "TAILORING_SECONDS", seconds)
        CpuEngine(*arguments).train(span)
        return span.weights

    threads(1)
    wanted = trained(1e9, **change)
    trained(0)
    same_bits(trained(0, **change), wanted)
    assert len(compiled) == 2


@pytest.mark.parametrize(("number", "batch_size"), [(0, 7), (1, 1), (2, 1), (5, 7), (7, 1)])
def test_a_pair(number, batch_size, both, threads, pairs):
    arguments, span = job(HALVED[number][0](), batch_size=batch_size, rows=60, members=1, dtype=torch.float32)
    engine = CpuEngine(*arguments)
    engine.training.pair_gain *= 100
    threads(2)
    same_bits(*both(engine, span))
    assert pairs[2]


def test_the_kernel_leaves_usual_tiles_to_it_and_does_the_rest_itself(monkeypatch, compiled, threads):
    nothing = f"define void @{tailoring.NAME}() {{ ret void }}"
    monkeypatch.setattr(tailoring, "_written", lambda layout: nothing)
    monkeypatch.setattr(tailoring, "TAILORING_SECONDS", 0)
    arguments, span = job(MLP([3, 4, 2]), batch_size=10, rows=40)  # The second member has 39.
    threads(1)
    assert (outcome(CpuEngine(*arguments), span)[0] == span.weights).all(1).tolist() == [True, False]


def test_a_shape_is_compiled_once_and_only_when_its_fits_add_up_to_enough(monkeypatch, compiled, threads):
    arguments, span = job(MLP([3, 4, 2]), batch_size=10, rows=40, members=1)
    threads(1)
    a_fit = 80 * CpuEngine(*arguments).training.row_saving
    monkeypatch.setattr(tailoring, "TAILORING_SECONDS", 2.5 * a_fit / 2**2)
    counts = []
    for _ in range(5):
        CpuEngine(*arguments).train(part(span))
        counts.append(len(compiled))
    assert counts == [0, 0, 1, 1, 1]


def test_a_very_deep_network_is_never_compiled(monkeypatch, compiled):
    monkeypatch.setattr(tailoring, "TAILORING_SECONDS", 0)
    arguments, span = job(MLP([3] * (tailoring.DEEPEST + 2)))
    outcome(CpuEngine(*arguments), span)
    assert not compiled


def test_code_that_another_fit_compiles_during_the_set_up_is_not_taken_up(monkeypatch, compiled, threads):
    arguments, span = job(MLP([2, 33, 10]), members=4)
    threads(1)
    wanted, allocate = outcome(CpuEngine(*arguments), span), Layout.allocate

    def overtaken(*given):
        monkeypatch.setattr(Layout, "allocate", allocate)
        monkeypatch.setattr(tailoring, "TAILORING_SECONDS", 0)
        CpuEngine(*arguments).train(part(span))
        return allocate(*given)

    monkeypatch.setattr(Layout, "allocate", overtaken)
    same_bits(outcome(CpuEngine(*arguments), span), wanted)
