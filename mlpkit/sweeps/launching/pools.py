"""What each of Hydra's launchers offers: how many workers, with what threads and GPUs, and where."""

import logging
import math
import multiprocessing
import os
import shutil
import warnings
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from omegaconf import DictConfig, OmegaConf, open_dict

from mlpkit.errors import InputError

BASIC_LAUNCHER = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"
UNKNOWN_WORKERS = 16
# In the units of `Plan.work`: about a minute of one core. Less does not repay a job's wait and start.
CORE_WORK = 5e11
GPU_CORES = 50  # Roughly what a GPU is worth.
SLURM_PARALLELISM = 256  # The launcher's default.
SLURM_GPU_KEYS = ("gpus_per_node", "gpus_per_task", "gres")
RAY_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


class Pool:
    """A launcher of which nothing is known: each job takes what its machine has."""

    here = False  # Are the workers on this machine?
    queues = True  # Do jobs wait for a free worker, at no cost?
    logs = ""

    def __init__(self, options: DictConfig) -> None:
        self.options = options

    def workers(self, work: float, gpu: bool) -> int:
        """How many jobs to run at once."""
        return UNKNOWN_WORKERS

    def threads(self, jobs: int) -> int | None:
        """For each of so many jobs at once."""
        return None

    def grant(self, gpu: bool) -> bool:
        """Ask for a GPU for each job if `gpu`, and say whether jobs may use one."""
        return True

    def cards(self) -> int | None:
        """How many GPUs the jobs must divide among themselves."""
        return None

    def losses(self) -> tuple[type[Exception], ...]:
        """What the launcher raises when a worker dies."""
        return ()

    @contextmanager
    def open(self) -> Iterator[None]:
        """Lasts for the whole sweep."""
        yield

    @contextmanager
    def launching(self) -> Iterator[None]:
        yield


class Joblib(Pool):
    here = True

    def workers(self, work: float, gpu: bool) -> int:
        from joblib import effective_n_jobs

        if not self.options.n_jobs:
            raise InputError(
                "hydra.launcher.n_jobs must be a number of workers, or -1 for one a core, got 0."
            )
        return self.cards() if gpu and self.options.n_jobs == -1 else effective_n_jobs(self.options.n_jobs)

    def threads(self, jobs: int) -> int:
        return max(1, _cores() // jobs)

    def cards(self) -> int:
        return _cards()

    def losses(self) -> tuple[type[Exception], ...]:
        return (BrokenExecutor, TimeoutError, multiprocessing.TimeoutError)


class Submitit(Pool):
    queues = False

    def __init__(self, options: DictConfig) -> None:
        super().__init__(options)
        if options.nodes != 1 or options.tasks_per_node != 1:
            raise InputError(
                "Each job is one process, so hydra.launcher.nodes and tasks_per_node must be 1. "
                "Set hydra.launcher.array_parallelism to use more nodes."
            )
        self.logs = f" Its log is in {options.submitit_folder.partition('%')[0]}."

    def losses(self) -> tuple[type[Exception], ...]:
        from submitit.core.utils import UncompletedJobError

        return (UncompletedJobError,)

    @contextmanager
    def launching(self) -> Iterator[None]:
        """The launcher gives up at the first job that is lost, and keeps its jobs to itself."""
        import submitit
        from submitit.core.utils import FailedSubmissionError, UncompletedJobError

        jobs: list[Any] = []

        class Executor(submitit.AutoExecutor):
            def map_array(self, *arguments: Any) -> Any:
                jobs.extend(super().map_array(*arguments))
                return jobs

        try:
            with patch.object(submitit, "AutoExecutor", Executor):
                yield
        except (UncompletedJobError, FailedSubmissionError) as error:
            if not jobs:
                raise InputError(f"The jobs could not be submitted: {error}") from error
            for job in jobs:
                job.wait()
            raise
        finally:
            for job in jobs:
                if not job.paths.result_pickle.exists():
                    job.cancel(check=False)
                elif process := getattr(job, "_process", None):
                    process.wait()


class SubmititLocal(Submitit):
    here = True

    def workers(self, work: float, gpu: bool) -> int:
        return _cards() if gpu else max(1, _cores() // (self.options.cpus_per_task or 1))

    def threads(self, jobs: int) -> int:
        return self.options.cpus_per_task or max(1, _cores() // jobs)

    def cards(self) -> int:
        return _cards()


class Slurm(Submitit):
    def __init__(self, options: DictConfig) -> None:
        super().__init__(options)
        if not shutil.which("srun"):
            raise InputError(
                "hydra/launcher=submitit_slurm needs SLURM's srun, which is not on the PATH. "
                "Run this on the cluster's login node, or try hydra/launcher=submitit_local."
            )
        if options.array_parallelism < 1:
            raise InputError(
                f"hydra.launcher.array_parallelism must be at least 1, got {options.array_parallelism}."
            )
        self.has_gpu = any(options[key] for key in SLURM_GPU_KEYS) or any(
            "gpu" in key or key == "gres" for key in options.additional_parameters
        )

    def workers(self, work: float, gpu: bool) -> int:
        if (most := self.options.array_parallelism) != SLURM_PARALLELISM:
            return most
        cores = GPU_CORES if gpu or self.has_gpu else self.threads(1)
        return min(most, max(1, math.floor(work / cores / CORE_WORK)))

    def threads(self, jobs: int) -> int:
        return self.options.cpus_per_task or self.options.cpus_per_gpu or 1

    def grant(self, gpu: bool) -> bool:
        if not self.has_gpu:
            self.options.gpus_per_node = 1 if gpu else None
        return gpu or self.has_gpu


class Ray(Pool):
    logs = " Its log is in Ray's session folder."

    def __init__(self, options: DictConfig) -> None:
        super().__init__(options)
        self.init: Any = OmegaConf.to_container(options.ray.init, resolve=True)
        self.here = (options.ray.init.get("address") or os.environ.get("RAY_ADDRESS") or "local") == "local"
        self.cpus, self.gpus = options.ray.remote.get("num_cpus"), options.ray.remote.get("num_gpus")
        self.stack = ExitStack()

    def workers(self, work: float, gpu: bool) -> int:
        offered = self._start().cluster_resources()
        wanted = {"CPU": self.cpus or 1, "GPU": self.gpus or int(gpu)}
        fits = {name: int(offered.get(name, 0) / each + 1e-6) for name, each in wanted.items() if each}
        if self.here and not all(fits.values()):  # A cluster may yet grow.
            name = min(fits, key=lambda name: fits[name])
            raise InputError(
                f"Each job asks Ray for {wanted[name]} {name}, but it has {offered.get(name, 0):g}. "
                f"Lower hydra.launcher.ray.remote.num_{name.lower()}s."
            )
        return max(1, min(fits.values()))

    def threads(self, jobs: int) -> int:
        if self.here and not self.cpus:
            return max(1, int(self._start().cluster_resources()["CPU"]) // jobs)
        return max(1, int(self.cpus or 1))

    def grant(self, gpu: bool) -> bool:
        with open_dict(self.options.ray.remote):
            self.options.ray.remote.num_gpus = self.gpus or int(gpu)
        return bool(self.gpus or gpu)

    def losses(self) -> tuple[type[Exception], ...]:
        return (self._start().exceptions.RayError,)

    @contextmanager
    def open(self) -> Iterator[None]:
        with self.stack:
            yield

    def _start(self) -> Any:
        """Not before every trial has been checked, as it takes seconds."""
        if self.here:
            self.stack.enter_context(patch.dict(os.environ, RAY_ON_LOOPBACK))  # Read on import.
        import ray

        if ray.is_initialized():
            return ray
        options = {"logging_level": logging.ERROR} | self.init
        with ExitStack() as starting:
            starting.enter_context(warnings.catch_warnings(action="ignore", category=FutureWarning))
            if self.here:
                # Where it finds what looks like a TPU, Ray asks Google's metadata server about it.
                own = {"include_dashboard": False, "resources": {"TPU": 0}, "object_store_memory": 2**27}
                options = own | options | {"address": "local"}
                if not options["include_dashboard"]:
                    # Even with statistics off, this process asks three clouds' metadata servers where it is.
                    starting.enter_context(patch("ray._private.services.start_api_server", _no_server))
            try:
                ray.init(**options)
            except (ConnectionError, ValueError, TypeError, RuntimeError) as error:
                raise InputError(f"Cannot start Ray with hydra.launcher.ray.init: {error}") from error
        self.stack.callback(ray.shutdown)
        return ray


def _no_server(*_: Any, **__: Any) -> tuple[str, None]:
    return "", None


def _cores() -> int:
    import torch

    return torch.get_num_threads()


def _cards() -> int:
    import torch

    return torch.cuda.device_count()


POOLS: dict[str, type[Pool]] = {
    "JoblibLauncher": Joblib,
    "LocalLauncher": SubmititLocal,
    "SlurmLauncher": Slurm,
    "RayLauncher": Ray,
}


def pool_for(options: DictConfig) -> Pool:
    """`options` is `hydra.launcher`, and may be changed."""
    return POOLS.get(options._target_.rpartition(".")[2], Pool)(options)
