import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
import torch
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf
from sweeping import OWN, column, contents, in_empty_folder, run, table, train  # noqa: F401

from mlpkit.errors import InputError
from mlpkit.sweeps.launching import launchers, pools, workers
from mlpkit.sweeps.running.progress import Progress

# A user's own task, which reads a file at a relative path.
LINE = "-m task=points +task.path=scale.txt train.epochs=9 engine=fused device=cpu"
GRID = f"{LINE} optim.lr=0.003,0.01 seed=0,1,2"
WITNESS = "+callbacks.w._target_=own_workers.Witness +callbacks.w.folder=seen"
QUIET = "tensorboard=none report=false"


@pytest.fixture(autouse=True)
def two_cores(in_empty_folder, monkeypatch):
    Path("scale.txt").write_text("5")
    monkeypatch.setattr(pools, "_cores", lambda: 2)


def command(line, before=(), **variables):
    words = [*before, sys.executable, "-m", "mlpkit", "train", *shlex.split(line), "--config-dir", str(OWN)]
    return subprocess.run(words, env=os.environ | variables, capture_output=True, text=True, timeout=200)


def check_same_as_default(line):
    assert table("spread/results.csv") == run(line)
    assert Path("spread/predictions.csv").read_bytes() == Path("out/predictions.csv").read_bytes()
    seen = [json.loads(path.read_text()) for path in Path("seen").iterdir()]
    assert len(seen) >= 2 and {one["threads"] for one in seen} == {1}
    assert os.getpid() not in {one["process"] for one in seen}


def test_joblib_gives_the_same_search(needs):
    from joblib.externals.loky import get_reusable_executor

    needs(package="hydra_plugins.hydra_joblib_launcher")
    line = f"{LINE} optim.lr=interval(0,0.1) seed=0,1 hydra.sweeper.n_trials=24 hydra.sweeper.halving=true"
    try:
        run(f"{line} {WITNESS} hydra/launcher=joblib hydra.launcher.n_jobs=2", out="spread")
    finally:
        get_reusable_executor(reuse=True).shutdown(kill_workers=True)
    check_same_as_default(line)


def test_submitit_gives_the_same_results_and_outlives_a_lost_job(needs, capsys, monkeypatch):
    needs(package="submitit")
    monkeypatch.setattr("submitit.core.core.Job._results_timeout_s", 1)  # Its wait for a lost job's result.
    line = f"{LINE} seed=range(5)"
    lossy = f"{line} {WITNESS} +callbacks.w.die_at=2 hydra/launcher=submitit_local"
    rows = run(lossy, out="spread", status=1)
    assert "A worker was lost" in capsys.readouterr().err
    assert column(rows[:2], "status") == ["failed"] * 2 and rows[2:] == run(line)[2:]
    assert json.loads(Path("seen/1").read_text())["threads"] == 1
    assert run(line, out="spread") == table("out/results.csv")


def test_ray_gives_the_same_results_and_stays_on_loopback(needs):
    """In a network of its own, where the kernel counts each attempt to reach beyond it."""
    needs(package="ray")
    apart = [needs(program="unshare"), "-rn", "sh", "-c"]
    apart += [f'{needs(program="ip")} link set lo up && "$@" && cat /proc/net/snmp /proc/net/snmp6 >net', "-"]
    line = f"{GRID} {WITNESS} {QUIET} hydra/launcher=ray +hydra.launcher.ray.init.num_cpus=2 out=spread"
    with TemporaryDirectory() as short:  # Ray's sockets need a short path.
        ended = command(line, apart, RAY_TMPDIR=short, RAY_ADDRESS="", HOME=short)
    assert ended.returncode == 0, ended.stderr
    check_same_as_default(GRID)
    lines = [line.split() for line in Path("net").read_text().splitlines()]
    counts = dict(zip(*lines[:2], strict=True)) | dict(line for line in lines if len(line) == 2)
    assert int(counts["OutRequests"]) > 0
    assert counts["OutNoRoutes"] == counts.get("Ip6OutNoRoutes", "0") == "0"


@pytest.fixture
def elsewhere(monkeypatch):
    """Jobs take the workers' path, but in this process. `elsewhere(f)` calls `f(worker)` before each."""
    monkeypatch.setattr(launchers, "BASIC_LAUNCHER", "none")
    honest = workers.Worker.__call__

    def before(trouble):
        monkeypatch.setattr(workers.Worker, "__call__", lambda self, cfg: (trouble(self), honest(self, cfg)))

    return before


def test_a_worker_without_the_data_says_so(elsewhere, capsys):
    elsewhere(lambda worker: Path("scale.txt").unlink(missing_ok=True))
    assert train(f"{GRID} out=out") == 2
    said = capsys.readouterr().err
    assert "A worker on " in said and "Cannot load the data" in said and "scale.txt" in said


def test_a_worker_without_out_says_so_and_makes_no_folder(elsewhere, capsys):
    elsewhere(lambda worker: Path("out/jobs").exists() and Path("out/jobs").rename("hidden"))
    assert train(f"{GRID} out=out") == 2
    assert "Put out= where every worker sees it" in capsys.readouterr().err
    assert not Path("out/jobs/1").exists()


def test_a_job_stops_once_its_launch_is_over(elsewhere):
    elsewhere(lambda worker: shutil.rmtree(worker.notes, ignore_errors=True))
    assert set(column(run(GRID, status=1), "status")) == {"failed"}


def test_progress_and_errors_reach_the_driver_while_jobs_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(workers, "NOTE_SECONDS", 0.01)
    heard = []
    with workers.listening(tmp_path, heard.append) as folder:
        notes = workers._Notes(folder / "0")
        notes.report(Progress(7, 0.25, "fused", "cpu"))
        notes.write(error="No data here.")
        deadline, said = time.monotonic() + 20, ""
        while not said and time.monotonic() < deadline:
            time.sleep(0.01)
            said += capsys.readouterr().err
        assert said.startswith("No data here.") and heard == [Progress(7, 0.25, "fused", "cpu", [])]


def options(name, **changes):
    return OmegaConf.merge(ConfigStore.instance().load(f"hydra/launcher/{name}.yaml").node, changes)


@pytest.fixture
def plugins(needs):
    from hydra.core.plugins import Plugins

    needs(package="submitit"), needs(package="ray"), Plugins.instance()


def test_local_workers_share_the_gpus_out(plugins, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    for name in ("joblib", "submitit_local"):
        pool = pools.pool_for(options(name, **({"submitit_folder": "."} if name != "joblib" else {})))
        worker = workers.Worker([], Path(), 1, pool.grant(True), pool.cards())
        jobs = range(pool.workers(1.0, gpu=True))
        assert [worker.device("cuda", job) for job in jobs] == ["cuda:0", "cuda:1", "cuda:2"]
        assert worker.device("cuda:2", 0) == "cuda:2"


def test_slurm_is_asked_for_a_gpu_and_for_as_many_jobs_as_pay(plugins, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    pool = pools.pool_for(options("submitit_slurm", submitit_folder=".", cpus_per_task=4))
    assert [pool.workers(pools.CORE_WORK * n, gpu=False) for n in (1, 40, 10**6)] == [1, 10, 256]
    assert pool.threads(10) == 4 and not pool.grant(False) and pool.options.gpus_per_node is None
    assert pool.grant(True) and pool.options.gpus_per_node == 1
    own = pools.pool_for(
        options("submitit_slurm", submitit_folder=".", gres="gpu:a100:1", array_parallelism=8)
    )
    assert own.grant(True) and own.options.gpus_per_node is None and own.workers(1.0, gpu=True) == 8


def test_ray_is_asked_for_a_gpu_a_job(plugins, monkeypatch):
    offered = {"CPU": 32.0, "GPU": 4.0}
    monkeypatch.setattr(pools.Ray, "_start", lambda _: SimpleNamespace(cluster_resources=lambda: offered))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    pool = pools.pool_for(options("ray", ray={"remote": {"num_cpus": 2}}))
    assert (pool.workers(1.0, gpu=False), pool.workers(1.0, gpu=True), pool.threads(4)) == (16, 4, 2)
    assert pool.grant(True) and pool.options.ray.remote.num_gpus == 1
    assert workers.Worker([], Path(), 1, True, pool.cards()).device("cuda", 3) == "cuda:0"
    del offered["GPU"]
    with pytest.raises(InputError, match="asks Ray for 1 GPU"):
        pool.workers(1.0, gpu=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hydra/launcher=submitit_slurm", "needs SLURM's srun"),
        ("hydra/launcher=submitit_local hydra.launcher.tasks_per_node=2", "must be 1"),
        ("hydra/launcher=joblib hydra.launcher.n_jobs=0", "n_jobs must be"),
        ("hydra/launcher=ray", "pip install 'mlpkit[ray]'"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(line, message, plugins, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delitem(ConfigStore.instance().repo["hydra"]["launcher"], "ray.yaml")
    assert train(f"task=points {line}") == 2
    said = capsys.readouterr().err
    assert message in said and said.count("\n") == 1
    assert list(contents(".")) == [Path("scale.txt")]
