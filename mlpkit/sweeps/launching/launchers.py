"""Hand a round's plans to the launcher that Hydra was given."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, flag_override

from mlpkit.errors import InputError
from mlpkit.sweeps.config.overrides import quote
from mlpkit.sweeps.config.trials import grouped
from mlpkit.sweeps.driver import Launcher
from mlpkit.sweeps.launching.pools import BASIC_LAUNCHER, Pool, pool_for
from mlpkit.sweeps.launching.workers import Worker, listening
from mlpkit.sweeps.planning import devices
from mlpkit.sweeps.running.progress import OnProgress
from mlpkit.sweeps.storage.records import PLAN, Plan

JOBS_A_WORKER = 4  # Where jobs queue, so that a worker that ends early finds more to do.

Train = Callable[[Plan], None]


@contextmanager
def configured(context: HydraContext, master: DictConfig) -> Iterator[Launcher]:
    if master.hydra.launcher._target_ == BASIC_LAUNCHER:
        yield Launcher(partial(_in_this_process, context, master))
        return
    with flag_override(master.hydra.launcher, "readonly", False):
        pool = pool_for(master.hydra.launcher)
        with pool.open():
            yield Launcher(partial(_on_workers, context, master, pool), False, pool.here, pool.workers)


def _in_this_process(
    context: HydraContext, master: DictConfig, plans: Sequence[Plan], run: Train, report: OnProgress
) -> None:
    """A job's config is its first trial's, with `plan` added."""
    by_path = {str(plan.folder / PLAN): plan for plan in plans}
    jobs = [
        [*plan.trials[0].overrides, f"+plan={quote(path)}", f"hydra.sweep.subdir={quote(str(plan.folder))}"]
        for path, plan in by_path.items()
    ]
    for error in _launch(context, master, lambda cfg: run(by_path[cfg.plan]), jobs, plans[0].number):
        raise error


def _on_workers(
    context: HydraContext,
    master: DictConfig,
    pool: Pool,
    plans: Sequence[Plan],
    run: Train,
    report: OnProgress,
) -> None:
    """A job trains its share of the plans in turn. Its config is its first trial's, with `share` added."""
    for own in grouped(plans, lambda plan: plan.device.startswith("cuda")):
        gpu = own[0].device.startswith("cuda")
        workers = min(pool.workers(sum(plan.work for plan in own), gpu), len(own))
        slots = workers * (JOBS_A_WORKER if pool.queues and not gpu else 1)
        split = devices.share_out([plan.work for plan in own], [str(slot) for slot in range(slots)])
        shares = [[own[i] for i in share] for share in split.values()]
        # Hydra makes a job's folder before the job can check that it sees `out`.
        homes = [quote(str(share[0].folder if pool.here else "/")) for share in shares]
        jobs = [
            [*share[0].trials[0].overrides, f"+share={i}", f"hydra.sweep.subdir={homes[i]}"]
            for i, share in enumerate(shares)
        ]
        with listening(own[0].folder.parent, report) as notes:
            paths = [[plan.folder / PLAN for plan in share] for share in shares]
            worker = Worker(
                paths, notes, pool.threads(workers), pool.grant(gpu), pool.cards() if gpu else None
            )
            errors: list[Exception] = []
            try:
                with pool.launching():
                    errors = _launch(context, master, worker, jobs, own[0].number)
            except pool.losses() as loss:
                errors = [loss]
        for error in errors:
            if isinstance(error, InputError):
                raise error
        for cause in dict.fromkeys(f"{type(e).__name__}: {' '.join(str(e).split()):.300}" for e in errors):
            print(f"A worker was lost. {cause}{pool.logs}", file=sys.stderr)


def _launch(
    context: HydraContext, master: DictConfig, task: Any, jobs: Sequence[Sequence[str]], first: int
) -> list[Exception]:
    """What the jobs raised."""
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=context, task_function=task, config=master
    )
    # `return_value` would print the job's overrides first.
    returned = [job._return_value for job in launcher.launch(jobs, initial_job_idx=first)]
    return [value for value in returned if isinstance(value, Exception)]
