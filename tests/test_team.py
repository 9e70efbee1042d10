"""A team's handshake, with each part held at a gate, since a real part's races depend on the scheduler."""

import threading
import time
from functools import partial

import numba
import numpy as np
import pytest

from mlpkit.engines.fused.cpu import team
from mlpkit.engines.fused.cpu.records import job_type
from mlpkit.engines.fused.cpu.staging import repeat, staged


def count_and_wait(begun, gates, part):
    begun[part] += 1
    for _ in repeat(lambda: team.read(gates + part) == 0):
        pass


@staged
def lead(job, begun, gates) -> None:
    team.lead(job, partial(count_and_wait, begun, gates))


@staged
def follow(job, begun, gates, part) -> None:
    team.follow(job, part, partial(count_and_wait, begun, gates))


@numba.njit(nogil=True)
def join_in(jobs, begun, gates, part):
    if part:
        follow(jobs[0], begun, gates, part)
    else:
        lead(jobs[0], begun, gates)


class Team:
    """A leader and a helper, with one phase to do."""

    def __init__(self):
        jobs = np.zeros(1, job_type(np.dtype("float32")))
        jobs["parts"] = 2
        self.signals = np.zeros(4 * team.APART, np.int64)
        self.table = np.array([self.signals.ctypes.data], np.uintp)
        jobs["signals"] = self.table.ctypes.data
        self.begun, self.gates = np.zeros((2, 2), np.int64)
        shared = jobs, self.begun, self.gates
        self.leader, self.helper = (
            threading.Thread(target=join_in, args=(*shared, part), daemon=True) for part in range(2)
        )

    def wait_until_both_parts_begin(self):
        deadline = time.monotonic() + 60
        while not self.begun.all():
            assert time.monotonic() < deadline
            time.sleep(0.001)


@pytest.fixture
def two():
    two = Team()
    yield two
    two.gates[:] = 1
    two.leader.join(60)
    two.signals[0] = team.OVER
    two.helper.join(60)
    assert not two.leader.is_alive() and not two.helper.is_alive()
    assert two.begun.tolist() == [1, 1]


def test_the_leader_waits_for_a_part_that_a_helper_has_taken(two):
    two.leader.start()
    two.helper.start()
    two.wait_until_both_parts_begin()
    two.gates[0] = 1
    two.leader.join(0.2)
    assert two.leader.is_alive()


def test_the_leader_does_a_late_helpers_part_and_the_helper_leaves_it_alone(two):
    two.gates[0] = 1
    two.leader.start()
    two.wait_until_both_parts_begin()
    two.helper.start()
    two.helper.join(0.1)
    assert two.begun.tolist() == [1, 1]
