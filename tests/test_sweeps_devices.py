"""Sharing work among devices. `cpu:0` and the like stand in for GPUs."""

import os
import threading
import time
from pathlib import Path

import pytest
import torch
from sweeping import column, facts, in_empty_folder, make_trials, run  # noqa: F401

from mlpkit.engines import choice
from mlpkit.sweeps import driver
from mlpkit.sweeps.config.plain import propose
from mlpkit.sweeps.config.variants import Shape
from mlpkit.sweeps.planning import devices, populations
from mlpkit.sweeps.planning.tasks import Tasks
from mlpkit.sweeps.running import gpus

NOTE = "+callbacks.note={_target_:own_parts.Note,folder:notes}"


def groups(grid):
    return populations.gather(make_trials(propose(grid), lambda config: Shape(True)), Tasks())


def stand_in(monkeypatch, names):
    monkeypatch.setattr(devices, "named", lambda device: names)
    monkeypatch.setattr(driver, "place", lambda groups: ["cuda"] * len(groups))


def test_work_is_shared_evenly_and_a_device_with_none_is_left_alone():
    assert devices.share_out([1, 5, 2, 2], ["a", "b"]) == {"a": [1], "b": [2, 3, 0]}
    assert devices.share_out([0, 0], ["a", "b", "c"]) == {"a": [0], "b": [1]}


def test_jobs_on_one_device_overlap():
    together, seen = threading.Barrier(3, timeout=20), []
    gpus.spread(
        lambda job, device, tell: tell((job, together.wait())), "abc", [1, 1, 1], ["cpu"], seen.append
    )
    assert sorted(job for job, _ in seen) == ["a", "b", "c"]


def test_an_interruption_stops_the_other_threads():
    def work(job, device, tell):
        while job == "endless":
            tell(time.sleep(0.001))
        raise KeyboardInterrupt

    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        gpus.spread(work, ["endless", "stop"], [2, 1], ["cpu"], lambda news: None)
    assert threading.active_count() == before


def test_overlapping_populations_give_the_same_results_and_run_their_callbacks(monkeypatch):
    line = f"-m task=points model=mlp,rbf model.hidden=2,3 seed=0,1 train.epochs=20 device=cpu {NOTE}"
    name = "'${model._target_}${model.hidden}'"
    logger = f"+logger={{_target_:lightning.pytorch.loggers.CSVLogger,save_dir:logs,name:{name}}}"
    rows = run(line)
    stand_in(monkeypatch, ["cpu:0"])
    assert run(line, logger, out="threads") == rows
    notes = [path.read_text().split() for path in Path("notes").iterdir()]
    assert len(notes) == 4 and str(threading.get_ident()) not in {thread for *_, thread in notes}
    assert len(list(Path("logs").rglob("metrics.csv"))) == 4


def test_each_device_has_a_process_and_one_that_dies_loses_only_its_own_trials(monkeypatch):
    line = f"-m task=points model.hidden=0,2 seed=0,1 train.epochs=2 device=cpu {NOTE}"
    rows = run(line)
    Path("notes").rename("before")
    stand_in(monkeypatch, ["cpu:0", "cpu:1"])
    monkeypatch.setattr(driver, "make_plans", lambda *a: populations.make_plans(*a[:3], False))
    shared = run(line, "+callbacks.note.die_at=4", out="shared", status=1)
    assert column(shared, "status") == ["failed", "failed", "ok", "ok"] and shared[2:] == rows[2:]
    assert "worker ended" in shared[0]["reason"]
    assert Path("notes/1").read_text().split()[1] != str(os.getpid())


def test_populations_are_cut_so_that_every_gpu_has_work_that_fits_it(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert devices.named("cuda") == ["cuda:0", "cuda:1", "cuda:2"] and devices.named("cuda:1") == ["cuda:1"]
    (group,) = groups({"model.hidden": [1000], "seed": range(90)})
    free = [2**40, 2**40, 2**40]
    monkeypatch.setattr(devices, "free_bytes", lambda device: free[device.index])
    assert [len(plan.trials) for plan in populations.make_plans([group], ["cuda"], Path(), True)] == [30] * 3

    free[2] = 2**28
    plans = populations.make_plans([group], ["cuda"], Path(), True)
    assert [trial for plan in plans for trial in plan.trials] == group.trials
    assert max(len(plan.trials) for plan in plans) * 10 * 4 * group.weights < free[2] / gpus.STREAMS


@pytest.mark.parametrize("wins", [True, False])
def test_auto_is_decided_once_for_the_whole_sweep(wins, monkeypatch):
    asked = []
    monkeypatch.setattr(choice, "prefers_cuda", lambda jobs: asked.append(jobs) or wins)
    grid = {"engine": ["auto", "reference"], "model.hidden": [2, 3], "seed": range(4), "train.epochs": [7]}
    assert populations.place(groups(grid)) == ["cuda" if wins else "cpu"] * 2 + ["cpu"] * 2
    assert [[(job.sizes, job.members, job.epochs) for job in jobs] for jobs in asked] == [
        [((81, 2, 10), 4, 7), ((81, 3, 10), 4, 7)]
    ]
