"""The experiments are plug-ins: this is the one place that finds them, and it does so by name."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module, resources

PACKAGE = "mlpkit.experiments"


@dataclass(frozen=True)
class Experiment:
    """Its file has `run(lesson, key=default, ...)`, and is named `name` with underscores for hyphens."""

    name: str
    title: str
    seconds: float  # Roughly, on two cores.
    data: tuple[str, ...] = ()  # As `mlpkit download` names them.

    @property
    def module(self) -> str:
        return self.name.replace("-", "_")

    def load(self) -> Callable[..., None]:
        return import_module(f"{PACKAGE}.{self.module}").run

    def keys(self) -> list[str]:
        """Read from the source, so that listing the experiments does not wait for PyTorch."""
        source = ast.parse((resources.files(PACKAGE) / f"{self.module}.py").read_bytes())
        run = next(part for part in source.body if isinstance(part, ast.FunctionDef) and part.name == "run")
        return [argument.arg for argument in run.args.args[1:]]


def catalogue() -> dict[str, Experiment]:
    return {experiment.name: experiment for experiment in import_module(PACKAGE).EXPERIMENTS}
