"""What is particular to the fused CPU engine. test_contract.py holds it to the reference on every recipe."""

import dataclasses
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from spans import HALVED, NETWORKS, check, job, outcome, pairs, part, same_bits, threads  # noqa: F401
from threadpoolctl import threadpool_limits

import mlpkit
from mlpkit.engines.fused.cpu import CpuEngine
from mlpkit.engines.fused.cpu.records import IN_TWOS, SINGLY
from mlpkit.engines.fused.cpu.threads import LEAST_BUSY, Threads
from mlpkit.engines.reference import ReferenceEngine
from mlpkit.engines.span import MOMENTS, Examples, Rows
from mlpkit.networks import MLP, RBF


@pytest.fixture(autouse=True)
def one_blas_thread():
    """The reference's products are small, and sharing them out is slow."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 2e-5)])
@pytest.mark.parametrize("optimizer", MOMENTS)
@pytest.mark.parametrize(("batch_size", "rows"), [(1, 26), (5, 23), (257, 515)])
@pytest.mark.parametrize(("build", "loss"), NETWORKS)
def test_every_block_shape_and_tiling_matches_the_reference(
    build, loss, batch_size, rows, optimizer, dtype, tolerance
):
    check(*job(build(), loss, optimizer, batch_size, rows=rows, dtype=dtype), tolerance)


@pytest.mark.parametrize(("inputs", "batch_size"), [(64, 1), (3, 1), (64, 7), (64, 2100)])
def test_an_epoch_longer_than_the_window_of_shuffled_rows(inputs, batch_size):
    network = MLP([inputs, 33, 2], dropout=0.1)
    check(*job(network, batch_size=batch_size, rows=2100, members=1, epochs=1), 1e-11)


@pytest.mark.parametrize("penalty", [0, 0.3])
@pytest.mark.parametrize(("units", "rows"), [(1, 3), (3, 98), (4, 65), (7, 66)])
def test_online_learning_in_twos_matches_the_reference(units, rows, penalty, monkeypatch):
    monkeypatch.setattr("mlpkit.engines.fused.cpu.layout.SHORTEST_IN_TWOS", 256)
    arguments, span = job(MLP([261, units, 2], "tanh", input_dropout=0.1), rows=rows)
    span.penalty[:] = penalty
    assert CpuEngine(*arguments).training.job["online"] == IN_TWOS
    check(arguments, span, 1e-11)


def test_online_learning_without_momentum_after_a_member_that_diverged(threads):
    arguments, span = job(MLP([64, 50, 2]), rows=60)
    span.moments[0], span.momentum[1] = torch.nan, 0
    threads(1)
    found, wanted = outcome(CpuEngine(*arguments), span), outcome(ReferenceEngine(*arguments), span)
    torch.testing.assert_close([t[1] for t in found], [t[1] for t in wanted], atol=1e-11, rtol=1e-11)


@pytest.mark.parametrize("optimizer", MOMENTS)
@pytest.mark.parametrize("batch_size", [1, 9, 300])
@pytest.mark.parametrize(("build", "loss"), NETWORKS)
def test_bits_depend_on_neither_neighbours_nor_span_nor_threads(build, loss, batch_size, optimizer, threads):
    arguments, span = job(build(), loss, optimizer, batch_size, rows=300, members=4, dtype=torch.float32)
    span.weights[0], span.moments[0], span.rates[2] = torch.nan, torch.inf, 1e30
    engine = CpuEngine(*arguments)
    threads(1)  # So that each healthy member follows a ruined one through the same memory.
    together = outcome(engine, span)
    assert together[-1][0, 0].isnan() and together[-2][0, :, 0].isnan().all()
    threads(3)
    same_bits([t[1::2] for t in outcome(engine, span)], [t[1::2] for t in together])
    for member in (1, 3):
        alone = part(span, slice(member, member + 1))
        for epoch in range(2):
            one = part(alone, epochs=slice(epoch, epoch + 1))
            same_bits(engine.train(one)[0, 0], together[4][member, epoch])
            alone = dataclasses.replace(alone, weights=one.weights, moments=one.moments, steps=one.steps)
        same_bits((alone.weights[0], alone.moments[0]), (together[0][member], together[1][member]))
        same_bits(engine.score(alone.weights, alone.rows, {})[0], together[5][member])


@pytest.mark.parametrize(("optimizer", "batch_size", "parts"), [("sgd", 9, 3), ("adam", 290, 2)])
@pytest.mark.parametrize(("build", "loss"), NETWORKS)
def test_a_team_gives_the_bits_of_one_thread(build, loss, optimizer, batch_size, parts, threads):
    arguments, span = job(build(), loss, optimizer, batch_size, rows=300, members=1, dtype=torch.float32)
    engine = CpuEngine(*arguments)
    threads(1)
    alone = outcome(engine, span)
    threads(parts)
    engine.training.most_parts = engine.scoring.most_parts = parts
    same_bits(outcome(engine, span), alone)


@pytest.mark.parametrize(
    ("optimizer", "batch_size", "rows"), [("sgd", 1, 30), ("adam", 7, 22), ("sgd", 290, 300)]
)
@pytest.mark.parametrize(("build", "index"), HALVED)
def test_a_pair_gives_the_bits_of_one_thread(build, index, optimizer, batch_size, rows, threads, pairs):
    arguments, span = job(build(), "sse", optimizer, batch_size, rows=rows, members=1, dtype=torch.float32)
    engine = CpuEngine(*arguments)
    assert engine.training.layers["half"].nonzero()[0].tolist() == [index]
    threads(1)
    check(arguments, span, 2e-5)
    alone = outcome(engine, span)
    threads(2)
    possible = engine.training.pair_gain > 0
    engine.training.pair_gain *= 100
    same_bits(outcome(engine, span), alone)
    assert any(pairs) == possible == (index > 0 or engine.training.job["online"] == SINGLY)


def test_one_thread_starts_again_after_a_pair_gives_up_and_pairs_rest_ever_longer(
    threads, pairs, monkeypatch
):
    arguments, span = job(MLP([81, 120, 10]), batch_size=32, members=1, dtype=torch.float32)
    engine, run = CpuEngine(*arguments), Threads.run
    threads(1)
    alone = outcome(engine, span)
    threads(2)
    engine.scoring.most_parts = 1
    monkeypatch.setattr(Threads, "run", lambda *given: run(*given) and not pairs[-1])  # At the last moment.
    same_bits(outcome(engine, span), alone)
    pairs.clear()
    for _ in range(5):
        engine.train(part(span))
    assert pairs == [False, True, False, False, False, True, False]


def test_a_pair_gives_up_if_one_never_runs_though_another_has_finished(threads, pairs, monkeypatch):
    arguments, span = job(MLP([81, 120, 10]), batch_size=32, dtype=torch.float32)
    engine, work = CpuEngine(*arguments), Threads._work
    threads(1)
    alone = outcome(engine, span)

    def stall_last_half(self, own, *more):
        while own.jobs["paired"] and own is self.workers[-1].memory and not self.stop[0]:
            time.sleep(0.001)
        work(self, own, *more)

    threads(4)
    monkeypatch.setattr("mlpkit.engines.fused.cpu.threads.LEAST_BUSY", LEAST_BUSY)
    monkeypatch.setattr(Threads, "_work", stall_last_half)
    pairs.clear()
    same_bits(outcome(engine, span), alone)
    assert pairs[:2] == [True, False]


@pytest.mark.parametrize(("rival", "calls"), [(1e-3, [True, False]), (1e3, [True])])
def test_a_pair_gives_up_if_one_thread_would_be_quicker(rival, calls, threads, pairs, monkeypatch):
    arguments, span = job(
        MLP([81, 120, 10]), batch_size=256, rows=4096, members=1, epochs=60, dtype=torch.float32
    )
    engine, sample, alone = CpuEngine(*arguments), Threads.sample, part(span)
    engine.training.pair_gain *= 100
    threads(1)
    engine.train(alone)
    threads(2)
    pairs.clear()
    monkeypatch.setattr("mlpkit.engines.fused.cpu.engine.SHORTEST_RACED", 0)
    monkeypatch.setattr("mlpkit.engines.fused.cpu.threads.GRACE", 0.002)
    monkeypatch.setattr(Threads, "sample", lambda self: sample(self) and rival)
    engine.train(span)
    same_bits((span.weights, span.moments, span.steps), (alone.weights, alone.moments, alone.steps))
    assert pairs == calls


def test_a_sample_that_reaches_the_end_is_undone(threads, pairs, monkeypatch):
    arguments, span = job(MLP([81, 120, 10]), batch_size=32, members=1, dtype=torch.float32)
    engine = CpuEngine(*arguments)
    threads(1)
    alone = outcome(engine, span)
    threads(2)
    monkeypatch.setattr("mlpkit.engines.fused.cpu.engine.SHORTEST_RACED", 0)
    monkeypatch.setattr("mlpkit.engines.fused.cpu.threads.SAMPLE", 60)
    same_bits(outcome(engine, span), alone)
    assert engine.pace == math.inf


@pytest.mark.parametrize(("alone", "calls"), [(6.9, [True, False]), (7.1, [True])])
def test_a_pair_gives_up_only_if_what_it_has_left_takes_longer_than_starting_again(
    alone, calls, threads, pairs, monkeypatch
):
    def pretend(self, pause, enough):
        """After a slow start, the pair goes at 10 s for the whole, and has 7 s left at its third mark."""
        whole = 10 if self.workers[0].memory.jobs["paired"] else alone
        for done in (0.1, 0.2, 0.3):
            self.marks.append((seconds := 5 + whole * done, done))
            if enough(seconds, seconds):
                return False
        return True

    arguments, span = job(MLP([81, 120, 10]), batch_size=32, members=1, dtype=torch.float32)
    threads(2)
    monkeypatch.setattr("mlpkit.engines.fused.cpu.engine.SHORTEST_RACED", 0)
    monkeypatch.setattr(Threads, "_run", pretend)
    CpuEngine(*arguments).train(span)
    assert pairs == calls


def test_each_member_gets_a_pair_of_its_own(threads, pairs):
    arguments, span = job(MLP([81, 120, 10]), batch_size=32, members=2, dtype=torch.float32)
    engine = CpuEngine(*arguments)
    threads(3)
    alone = outcome(engine, span)
    threads(4)
    same_bits(outcome(engine, span), alone)
    assert pairs == [False, False, True, False]


def test_a_full_batch_is_summed_alike_beside_a_longer_one():
    (population, recipe, examples), span = job(MLP([9, 7, 3]), batch_size=129, rows=129, dtype=torch.float32)
    beside = outcome(CpuEngine(population, recipe, examples), span)
    alone = CpuEngine(population, dataclasses.replace(recipe, batch_size=128), examples)
    same_bits(outcome(alone, part(span, slice(1, 2))), tuple(tensor[1:] for tensor in beside))


def test_a_long_batch_keeps_its_precision_in_float32():
    """Like terms are the worst case: added one by one, all round the same way."""
    rows = 2**17
    (population, recipe, examples), span = job(
        MLP([2, 1]), batch_size=rows, rows=rows, members=1, epochs=1, dtype=torch.float32
    )
    alike = Examples(*(tensor[:1].expand_as(tensor).contiguous() for tensor in vars(examples).values()))
    found, wanted = (outcome(kind(population, recipe, alike), span) for kind in (CpuEngine, ReferenceEngine))
    torch.testing.assert_close(found[1], wanted[1], atol=1e-6, rtol=0)


def test_only_wide_batches_get_a_team():
    def most_parts(sizes, batch_size):
        return CpuEngine(*job(MLP(sizes), batch_size=batch_size, rows=256)[0]).training.most_parts

    assert most_parts([2, 32, 10], 256) == most_parts([256, 512, 512, 10], 1) == 1
    assert most_parts([256, 512, 512, 10], 256) > 2


@pytest.mark.parametrize("optimizer", MOMENTS)
@pytest.mark.parametrize("batch_size", [1, 9, 290])
@pytest.mark.parametrize("options", [{}, {"input_dropout": 0.2}])
def test_skipping_zero_inputs_changes_no_bit(options, batch_size, optimizer, monkeypatch, threads):
    network = MLP([203, 79, 5], **options)
    arguments, span = job(network, "sse", optimizer, batch_size, rows=300, members=1, dtype=torch.float32)
    x = arguments[2].x
    x[x < 0.45], x[7], x[8] = 0, 0, -0.1
    skipping = CpuEngine(*arguments)
    skipping.training.most_parts = 2
    threads(2)
    monkeypatch.setattr("mlpkit.engines.fused.cpu.sparse.MOST_FILLED", 0)
    whole = CpuEngine(*arguments)
    assert skipping.training.layers["sparse"].any() and not whole.training.layers["sparse"].any()
    same_bits(outcome(skipping, span), outcome(whole, span))


def test_a_span_of_no_epochs_changes_nothing():
    arguments, span = job(MLP([3, 4, 2]))
    empty = part(span, epochs=slice(0))
    assert CpuEngine(*arguments).train(empty).shape == (2, 0, 2)
    same_bits(empty.weights, span.weights)


def test_vectors_of_two_lanes_match_the_reference(tmp_path):
    """As float64 has on ARM, and on x86 without AVX."""
    script = """
from mlpkit.engines.fused.cpu.values import VECTOR_BYTES
from spans import NETWORKS, check, job
assert VECTOR_BYTES == 16
for build, loss in NETWORKS:
    for optimizer, batch_size in (("sgd", 1), ("adam", 9)):
        check(*job(build(), loss, optimizer, batch_size), 1e-11)
"""
    narrow = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, env=os.environ | narrow, check=True
    )


def test_tensors_that_are_views_are_updated_too():
    arguments, span = job(MLP([3, 4, 2]))
    engine = CpuEngine(*arguments)
    wanted = outcome(engine, span)
    span = dataclasses.replace(span, history=torch.zeros(2, 5, span.weights.shape[1]).double()[:, :2])
    engine.train(span)
    same_bits(span.history, wanted[3])


def test_rbf_is_precise_far_from_the_origin():
    (population, recipe, examples), span = job(RBF([5, 9, 2]), batch_size=8, epochs=1, dtype=torch.float32)
    population.split(span.weights)["centres"].add_(1000)
    span.rates.zero_()  # Such centres are too coarse to move alike, but momentum shows their gradient.
    check((population, recipe, dataclasses.replace(examples, x=examples.x + 1000)), span, 1e-5)


@pytest.mark.parametrize(
    ("output", "loss"), [("sigmoid", "cross_entropy"), ("softmax", "cross_entropy"), ("tanh", "sse")]
)
def test_saturated_units_give_the_right_finite_loss(output, loss):
    arguments, span = job(MLP([6, 9, 3], output=output), loss, dtype=torch.float32)
    weights = span.weights * 3000
    found, wanted = (kind(*arguments).score(weights, span.rows, {}) for kind in (CpuEngine, ReferenceEngine))
    torch.testing.assert_close(found, wanted, atol=0, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_sigmoid_is_good_to_a_few_roundings_far_into_its_tail(dtype):
    (population, recipe, examples), _ = job(MLP([1, 1]), rows=1, members=1, dtype=dtype)
    examples = Examples(examples.x * 0, examples.targets * 0, examples.weight**0, examples.labels)
    z = torch.linspace(-12, 20, 5001, dtype=dtype)
    rows = Rows(torch.zeros(1, 1).int(), torch.ones(1).int(), torch.zeros(len(z)).int())
    loss = CpuEngine(population, recipe, examples).score(torch.stack([z, z], 1), rows, {})[:, 0]
    found, wanted = (2 * loss.double()).sqrt(), z.double().sigmoid()
    torch.testing.assert_close(found, wanted, atol=0, rtol=4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(("optimizer", "batch_size"), [("sgd", 1), ("sgd", 70), ("adam", 9)])
def test_weights_that_outgrow_the_cache(optimizer, batch_size):
    arguments, span = job(MLP([210, 90, 2]), "sse", optimizer, batch_size, rows=75)
    assert CpuEngine(*arguments).training.job["bulky"]
    check(arguments, span, 1e-11)


def test_the_first_output_wins_a_tie():
    arguments, span = job(MLP([3, 11]), members=1)
    accuracy = CpuEngine(*arguments).score(span.weights * 0, span.rows, {})[0, 1]
    assert accuracy == (arguments[2].labels == 0).double().mean() > 0


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("batch_size", [1, 10**6])
def test_ctrl_c_stops_in_the_middle_of_an_epoch(batch_size, cores, threads):
    threads(cores)
    arguments, span = job(
        MLP([2, 700, 700, 1]), batch_size=batch_size, rows=10**6, members=1, dtype=torch.float32
    )
    engine, running = CpuEngine(*arguments), threading.active_count()
    timer = threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            engine.train(span)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, before)
    assert not span.history.any()
    assert threading.active_count() == running


def test_the_kernel_is_cached_beside_an_unwritable_package_until_a_source_changes(tmp_path):
    package = tmp_path / "mlpkit"
    shutil.copytree(Path(mlpkit.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "engines/fused/cpu/__pycache__").touch()  # Unlike permissions, this stops root too.
    environment = {name: text for name, text in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path), "NUMBA_OPT": "0"}
    script = """
import logging, numpy
from mlpkit.engines.fused import rules
from mlpkit.engines.fused.cpu.kernel import compiled
logging.basicConfig(level=logging.INFO, format="%(message)s")
for step in ("first", "again", "edited"):
    logging.info(step)
    if step == "edited":
        with open(rules.__file__, "a") as source:
            source.write("# Edited.")
    compiled.cache_clear()
    compiled(numpy.dtype("float32"))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    said = [line.split()[0] for line in done.stderr.splitlines()]
    assert said == ["first", "Compiling", "again", "edited", "Compiling"], done.stderr
