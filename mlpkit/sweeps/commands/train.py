"""`mlpkit train` as a Hydra application."""

import argparse
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mlpkit.errors import InputError
from mlpkit.overrides import spell
from mlpkit.sweeps.commands import sweeper
from mlpkit.sweeps.config.axes import Axis
from mlpkit.sweeps.config.flat import nest
from mlpkit.sweeps.config.folders import keys_before_folders
from mlpkit.sweeps.config.grid import Composed, Grid
from mlpkit.sweeps.config.keys import CHOICES, choices, suggest
from mlpkit.sweeps.config.overrides import quote, readable
from mlpkit.sweeps.config.variants import Shape, settle_trial
from mlpkit.sweeps.launching.pools import BASIC_LAUNCHER
from mlpkit.sweeps.storage import folder
from mlpkit.sweeps.storage.config_file import PRIMARY, SEARCH_KEYS

POPULATION_SWEEPER = "hydra_plugins.mlpkit_sweeper.PopulationSweeper"
BASIC_SWEEPER = "hydra._internal.core_plugins.basic_sweeper.BasicSweeper"
EXTRAS = {"joblib": "joblib", "ray": "ray", "submitit_local": "submitit", "submitit_slurm": "submitit"}


def train(arguments: Sequence[str]) -> int:
    """Do what the command line asks, and give the exit status."""
    sweeper.started.set(time.perf_counter())
    parser = get_args_parser()
    parser.prog, parser.usage = "mlpkit train", "mlpkit train [-m] [FLAG...] [CONFIG.yaml] [key=value...]"
    args = parser.parse_intermixed_args(arguments)
    for word in [word for word in args.overrides if _is_file(word)]:
        if not (file := Path(word).expanduser()).is_file():
            raise InputError(f"There is no config file {file}.")
        args.overrides.remove(word)
        args.config_path, args.config_name = str(file.parent), file.name
    name, overrides = (
        args.config_name or PRIMARY,
        [readable(word) for word in args.overrides if word != "out=null"],
    )
    with _short_errors(), _hydra(args) as hydra:
        _check_overrides(hydra, overrides, bool(args.cfg or args.info))
        if args.hydra_help:
            hydra.hydra_help(name, parser, args)
        elif args.cfg == "job" and args.resolve and not args.package:
            _show_settled(hydra, name, overrides)
        elif args.cfg:
            hydra.show_cfg(name, overrides, args.cfg, args.package, args.resolve)
        elif args.info:
            hydra.show_info(args.info, name, overrides)
        elif args.shell_completion or args.experimental_rerun:
            raise InputError("mlpkit train has neither shell completion nor --experimental-rerun.")
        else:
            return _run(hydra, name, overrides, args.multirun)
    return 0


def _is_file(word: str) -> bool:
    return word.endswith(".yaml") and ("=" not in word or os.path.isfile(word))  # noqa: PTH113


def _check_overrides(hydra: Hydra, overrides: list[str], showing: bool) -> None:
    """Find the mistakes that Hydra would pass over, or answer with a traceback or the wrong advice."""
    for one in OverridesParser.create(hydra.config_loader).parse_overrides(overrides):
        key = one.key_or_group
        if key in ("hydra.run.dir", "hydra.sweep.dir"):
            raise InputError(f"{key} does not move a run. Name its folder with out=.")
        if showing and one.is_sweep_override():
            raise InputError(f"--cfg and --info show one trial. Give {key} one value.")
        if not one.is_delete() and (options := hydra.config_loader.get_group_options(key)):
            for value in Axis.read(one, required=True).values:
                if not isinstance(value, str | dict if key in CHOICES else str | dict | list):
                    raise _no_option(key, spell(value), options)


def _no_option(group: str, name: str, options: Sequence[str]) -> InputError:
    return InputError(f"{group} must be one of {', '.join(options)}, got {name}.{suggest(name, options)}")


def _show_settled(hydra: Hydra, name: str, overrides: list[str]) -> None:
    """`--cfg job --resolve` also fills in the defaults. Some depend on the data, which is then loaded."""
    master = hydra.config_loader.load_configuration(name, overrides, RunMode.RUN)
    HydraConfig.instance().set_config(master)
    _import_from(master)
    config = Composed(master).config({})
    task = choices(config)["task"]
    shape = Shape(classification=task != "weather")
    if task == "own" or "task.path" in config or config["model.init"] or config.get("model.fields"):
        from mlpkit.sweeps.planning.tasks import Tasks

        shape = Tasks().shape(config)
    config, variants = settle_trial(config, shape)
    print(OmegaConf.to_yaml(nest(config)), end="")
    for variant in variants:
        own = [f"{key}={spell(value)}" for key, value in variant.items() if config.get(key) != value]
        print(f"# Variant: {' '.join(own) or 'as above'}")


def _import_from(master: DictConfig) -> None:
    """A `_target_` may name a module that lies in a config folder, or in the current one."""
    sources = [source.path for source in master.hydra.runtime.config_sources if source.schema == "file"]
    sys.path.extend(path for path in (*sources, str(Path.cwd())) if path not in sys.path)


def _run(hydra: Hydra, name: str, overrides: list[str], multirun: bool) -> int:
    loader = hydra.config_loader
    parsed = OverridesParser.create(loader).parse_overrides(overrides)
    swept = [str(one.input_line) for one in parsed if one.is_sweep_override()]
    values = [one for one in parsed if "." in one.key_or_group and not one.is_hydra_override()]
    values += [
        one
        for one in parsed
        if one.key_or_group.isidentifier() and not loader.get_group_options(one.key_or_group)
    ]
    outline = [str(one.input_line) for one in parsed if not any(one is value for value in values)]
    master = loader.load_configuration(name, outline, RunMode.MULTIRUN)
    # Without -m, Hydra would pass over a launcher or a search in silence.
    launched = master.hydra.launcher._target_ != BASIC_LAUNCHER
    searched = any(master.hydra.sweeper.get(key) for key in SEARCH_KEYS)
    multirun = multirun or launched or searched or master.hydra.mode == RunMode.MULTIRUN
    if swept and not multirun:
        raise InputError(
            f"{swept[0]} has several values. Add -m to sweep, or write a list as [a,b] and text as \"'a,b'\"."
        )
    if master.get("out") is None and not any(one.key_or_group == "out" for one in parsed):
        overrides = [*overrides, f"out={quote(folder.new_name())}"]
    _import_from(master)

    # Hydra composes a sweep's own config with each swept group's default, and would refuse a key that only
    # another choice has. It passes over a sweep of one value, which leaves the key for the grid to judge.
    known = Composed(master)
    lacking = {
        str(one.input_line): f"{one.key_or_group}=choice({one.get_value_string()})"
        for one in values
        if one.get_key_element() == one.key_or_group
        and not one.is_sweep_override()
        and not known.has(one.key_or_group)
    }
    ours = multirun and master.hydra.sweeper._target_ == POPULATION_SWEEPER
    if ours:
        overrides = [lacking.get(word, word) for word in overrides]
    elif lacking or multirun:
        if not multirun:
            master.hydra.sweeper.params = None
        _check(hydra, master, overrides, multirun)

    if not multirun:
        outcomes = [hydra.run(name, _attempt, overrides).return_value]
    else:
        returned = hydra.multirun(name, _attempt, [*overrides, "hydra.mode=MULTIRUN"])
        outcomes = [returned] if ours else [job.return_value for batch in returned or () for job in batch]
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return int(any(outcome.failed for outcome in outcomes))


def _attempt(cfg: DictConfig) -> Any:
    """Hands a mistake back rather than raising it, which Hydra would report at length."""
    try:
        return sweeper.train_one(cfg)
    except (InputError, OmegaConfBaseException) as error:
        return error


def _check(hydra: Hydra, master: DictConfig, overrides: list[str], multirun: bool) -> None:
    """Find the mistakes that Hydra's own sweeper would meet only after it has begun to write."""
    own = [word for word in overrides if not word.lstrip("+~").startswith(("hydra.", "hydra/"))]
    grid = Grid(hydra.config_loader, master, own)
    for axis in grid.axes:
        if axis.interval and master.hydra.sweeper._target_ == BASIC_SWEEPER:
            raise InputError(f"{axis.override.input_line} needs a search. Leave out hydra/sweeper=basic.")
    out = grid.proposals()[0].config["out"]
    folder.check_free(Path(out or folder.new_name()).expanduser(), resuming=not multirun)


@contextmanager
def _hydra(args: argparse.Namespace) -> Iterator[Hydra]:
    """A user's folders are searched first, so that their files hide built-in ones of the same name."""
    version.setbase("1.3")
    search = create_config_search_path("pkg://mlpkit.conf")
    given = [Path(path).expanduser().resolve() for path in (args.config_path, args.config_dir) if path]
    for path in given:
        if not path.is_dir():
            raise InputError(f"There is no config folder {path}.")
    if args.config_path and (primary := given[0] / (args.config_name or "")).is_file():
        named = OmegaConf.select(_whole_config(primary), "hydra.searchpath") or ()
        given += [Path(path.removeprefix("file://")) for path in named if path.startswith("file://")]
    for path in given:
        search.prepend("command-line", f"file://{path}", SearchPathQuery(provider="main"))
    paths = list(sys.path)
    try:
        with keys_before_folders():
            yield Hydra.create_main_hydra2("mlpkit", search)
    finally:
        GlobalHydra.instance().clear()
        sys.path[:] = paths


def _whole_config(file: Path) -> DictConfig:
    """Refuses a file that only changes keys, for which Hydra would advise adding every other key with +."""
    config = OmegaConf.load(file)
    if not isinstance(config, DictConfig):
        raise InputError(f"{file.name} must hold keys and their values, got a list.")
    bases = [
        entry
        for entry in config.get("defaults") or ()
        if entry != "_self_" and not (isinstance(entry, DictConfig) and "override " in str(entry))
    ]
    if not bases and "out" not in config:
        raise InputError(
            f"{file.name} is only part of a config. Begin it with `defaults: [{PRIMARY}, _self_]` or, if it is "
            f"DIR/experiment/{file.name}, run it with --config-dir DIR experiment={file.stem}."
        )
    return config


@contextmanager
def _short_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group == "hydra/launcher" and name in EXTRAS:
            raise InputError(
                f"{group}={name} is not installed. Run: pip install 'mlpkit[{EXTRAS[name]}]'"
            ) from error
        if not error.options:
            raise InputError(
                f"There is no config {error.missing_cfg_file}. Is its folder in --config-dir?"
            ) from error
        raise _no_option(group, name, error.options) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        causes: list[Any] = [error, error.__cause__]
        lines = [
            re.split(r"\n\s*(?:full_key|See https)", str(cause))[0]
            for cause in causes
            if cause and str(cause)
        ]
        raise InputError(": ".join(" ".join(line.split()) for line in lines)) from error
