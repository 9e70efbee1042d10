"""Lets Hydra find mlpkit's sweeper. Every Hydra program imports this file, so mlpkit loads only on use."""

from dataclasses import dataclass
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class PopulationSweeperConf:
    _target_: str = "hydra_plugins.mlpkit_sweeper.PopulationSweeper"
    params: dict[str, Any] | None = None
    # docs/search.md explains these, and mlpkit checks them.
    n_trials: Any = None
    halving: Any = False
    seed: Any = 0
    round: Any = None


ConfigStore.instance().store("population", PopulationSweeperConf, group="hydra/sweeper", provider="mlpkit")


class PopulationSweeper(Sweeper):
    def __init__(self, **options: Any) -> None:
        """They are read from the config, where the interpolations in `params` are still unresolved."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.context, self.master = hydra_context, config

    def sweep(self, arguments: list[str]) -> Any:
        from mlpkit.sweeps.commands.sweeper import sweep

        return sweep(self.context, self.master, arguments)
