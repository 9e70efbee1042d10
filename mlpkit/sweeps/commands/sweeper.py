"""The two ways in from Hydra: a sweep, and a job of one trial."""

import time
from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.hydra_config import HydraConfig
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from mlpkit.importing import lasting_imports
from mlpkit.sweeps.config.grid import Composed, Grid, Outline
from mlpkit.sweeps.config.trials import Proposal, Trial
from mlpkit.sweeps.search.rounds import Search, wants_search
from mlpkit.sweeps.storage import folder
from mlpkit.sweeps.storage.config_file import describe

if TYPE_CHECKING:
    from mlpkit.sweeps.driver import Outcome

started: ContextVar[float] = ContextVar("started")  # When the command began, by `time.perf_counter`.


def sweep(context: HydraContext, master: DictConfig, arguments: Sequence[str]) -> "Outcome":
    """Train a grid, which is one round, or a search, through the configured launcher."""
    began = time.perf_counter()
    grid, options = Grid(context.config_loader, master, arguments), master.hydra.sweeper
    search = Search.read(options, grid) if wants_search(options, grid) else None
    proposals = search.space.extremes if search else grid.proposals()
    out = _out(proposals[0])
    folder.check_free(out)
    outlines, seconds = list(grid.outlines.values()), time.perf_counter() - began

    def text(trials: Sequence[Trial]) -> str:
        # The defaults of a search's first trials may not be those of the rest.
        return describe(master.hydra, outlines, grid.params(), () if search else trials)

    with lasting_imports():
        from mlpkit.sweeps.driver import Run, conduct
        from mlpkit.sweeps.launching.launchers import configured

    with configured(context, master) as launcher:
        if not search:
            return conduct(proposals, out, launcher, text, started.get(began), seconds)
        with Run(out, launcher, text, started.get(began), seconds) as run:
            search.conduct(run)
            return run.finish()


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

    with lasting_imports():
        from mlpkit.sweeps.driver import conduct

    text = partial(describe, hydra, [Outline(composed.raw, dict(hydra.runtime.choices))], {})
    return conduct(
        [proposal], out, describe=text, started=started.get(began) if alone else began, config_seconds=seconds
    )


def _out(proposal: Proposal) -> Path:
    return Path(proposal.config["out"] or folder.new_name()).expanduser()
