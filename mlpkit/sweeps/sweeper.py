"""The two ways in from Hydra: a sweep, and a job of one trial."""

import sys
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from mlpkit.errors import InputError
from mlpkit.sweeps import folder
from mlpkit.sweeps.grid import Composed, Grid
from mlpkit.sweeps.overrides import quote
from mlpkit.sweeps.repeat import Outline, describe
from mlpkit.sweeps.trials import Proposal

if TYPE_CHECKING:
    from mlpkit.sweeps.driver import Outcome
    from mlpkit.sweeps.records import Plan

BASIC_LAUNCHER = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"

started: ContextVar[float] = ContextVar("started")  # When the command began, by `time.perf_counter`.


def sweep(context: HydraContext, master: DictConfig, arguments: Sequence[str]) -> "Outcome":
    """Train every trial of a grid, each population as one job of the configured launcher."""
    began = time.perf_counter()
    grid = Grid(context.config_loader, master, arguments)
    out = _out(grid.proposals[0])
    folder.check_free(out)
    seconds = time.perf_counter() - began

    from mlpkit.sweeps.driver import Launcher, conduct

    local = master.hydra.launcher._target_ == BASIC_LAUNCHER
    launcher = Launcher(partial(_launch, context, master, local), local)
    text = partial(describe, master.hydra, grid.outlines, grid.params())
    return conduct(grid.proposals, out, launcher, text, started.get(began), seconds)


def _launch(
    context: HydraContext,
    master: DictConfig,
    local: bool,
    plans: Sequence["Plan"],
    run: Callable[["Plan"], None],
) -> None:
    """A job's config is its first trial's, with `plan` added."""
    from mlpkit.sweeps.records import PLAN

    by_path = {str(plan.folder / PLAN): plan for plan in plans}
    jobs = [
        [
            *plan.trials[0].overrides,
            f"+plan={quote(path)}",
            f"hydra.sweep.subdir={quote(str(plan.folder))}",
        ]
        for path, plan in by_path.items()
    ]
    task = (lambda cfg: run(by_path[cfg.plan])) if local else partial(_work, _import_paths())
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=context, task_function=task, config=master
    )
    for job in launcher.launch(jobs, initial_job_idx=plans[0].number):
        if isinstance(job._return_value, Exception):  # `return_value` would print the job's overrides first.
            raise job._return_value


def _import_paths() -> list[str]:
    return [path for path in sys.path if path]


def _work(import_paths: Sequence[str], cfg: DictConfig) -> None:
    """A job in another process, which may be on another machine."""
    from mlpkit.sweeps.building import Tasks
    from mlpkit.sweeps.jobs import quiet_lightning, run_job
    from mlpkit.sweeps.records import Plan

    sys.path.extend(path for path in import_paths if path not in sys.path)
    if not Path(cfg.plan).exists():
        raise InputError(f"A worker cannot see {cfg.plan}. Put out= on a file system that all workers share.")
    plan = Plan.load(Path(cfg.plan))
    with quiet_lightning():
        run_job(plan, plan.device, lambda progress: None, Tasks())


def train_one(cfg: DictConfig) -> "Outcome":
    """Hydra's task function: a run without -m, or one job of another sweeper, in that job's own folder."""
    began = time.perf_counter()
    hydra = HydraConfig.get()
    composed = Composed(cfg)
    proposal = Proposal(composed.config({}))
    alone = hydra.mode != RunMode.MULTIRUN
    out = _out(proposal) if alone else Path(hydra.runtime.output_dir)
    folder.check_free(out)
    seconds = time.perf_counter() - began

    from mlpkit.sweeps.driver import conduct

    text = partial(describe, hydra, [Outline(composed.raw, dict(hydra.runtime.choices))], {})
    return conduct(
        [proposal], out, describe=text, started=started.get(began) if alone else began, config_seconds=seconds
    )


def _out(proposal: Proposal) -> Path:
    return Path(proposal.config["out"] or folder.new_name()).expanduser()
