"""Build a run's chosen models, TensorBoard runs and report from its jobs' records."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from torch import Tensor

from mlpkit.data.task import Task
from mlpkit.predictor import Predictor, load
from mlpkit.reporting.board import Setting, write_settings
from mlpkit.reporting.events import remove_runs
from mlpkit.reporting.model import write_model
from mlpkit.sweeps.config.flat import ALL_ROWS, Config
from mlpkit.sweeps.config.keys import choices
from mlpkit.sweeps.config.trials import Trial, grouped
from mlpkit.sweeps.planning.cross_validation import by_fold
from mlpkit.sweeps.planning.networks import build_model, build_network, starting_network
from mlpkit.sweeps.planning.tasks import Tasks
from mlpkit.sweeps.ranking import Ranking
from mlpkit.sweeps.results.predictions import write_folded, write_held_out
from mlpkit.sweeps.results.report import Sources, write_report
from mlpkit.sweeps.results.tables import write_results
from mlpkit.sweeps.storage import folder
from mlpkit.sweeps.storage.job_store import JobStore
from mlpkit.sweeps.storage.records import ensemble_file, job_folder


def write_outputs(
    job_store: JobStore, rankings: Sequence[Ranking], tasks: Tasks, options: Config, facts: Mapping[str, Any]
) -> str:
    """The first ranking's model is the run's, and its judgement is returned.

    With several rankings, each one's model is also under models/.
    """
    out, board, judgement = job_store.out, options["tensorboard"], ""
    pictures: dict[str, bytes] = {}
    folds = {
        id(one): [fold.chosen for fold in by_fold(one) if fold.chosen] for one in rankings if one.crossed
    }
    if inside := list(chain.from_iterable(folds.values())):
        write_results(out, inside, [job_store.row(trial.number) for trial in inside], folder.FOLDS)
    saved = [(ranking, ranking.saved) for ranking in rankings if ranking.saved]
    for ranking, trial in reversed(saved):
        task = tasks(trial.config)
        model, out_of_fold = load_model(job_store, trial, tasks)
        if rankings[1:]:
            model.save(folder.trial_model(out, trial.number))
        if trial is saved[0][1]:
            model.save(out / folder.MODEL)
            if ranking.crossed:
                each = (_fold(job_store, one, tasks) for one in folds[id(ranking)])
                judgement = write_folded(out / folder.PREDICTIONS, each, task)
            elif trial.config["task.fold"] != ALL_ROWS:
                judgement = write_held_out(out / folder.PREDICTIONS, model, task, out_of_fold)
            if board != "none":
                pictures = write_model(out / folder.TENSORBOARD, model, task)
    if board != "none":
        write_settings(out / folder.TENSORBOARD, _settings(rankings, job_store), each_seed=board == "seeds")
    if options["report"]:
        sources = Sources(
            tasks,
            job_store.row,
            model=lambda trial: load_model(job_store, trial, tasks)[0],
            curves=lambda standing: next(_settings([Ranking([standing], (), None)], job_store), None),
            pictures=pictures,
            judgement=judgement,
            out_of_fold=lambda trial: load_model(job_store, trial, tasks)[1],
        )
        write_report(out, facts, rankings, sources)
    return judgement


def remove_outdated(out: Path, options: Config) -> None:
    """What an earlier command wrote, and this one will not write again, would name an earlier best."""
    if not options["report"]:
        (out / folder.REPORT).unlink(missing_ok=True)
    if options["tensorboard"] == "none":
        remove_runs(out / folder.TENSORBOARD, keep=set())
        with suppress(OSError):
            (out / folder.TENSORBOARD).rmdir()


def _fold(job_store: JobStore, trial: Trial, tasks: Tasks) -> tuple[Predictor, Task, dict[str, object]]:
    cells = {"fold": trial.config["task.fold"], "trial": trial.number}
    return load_model(job_store, trial, tasks)[0], tasks(trial.config), cells


def load_model(
    job_store: JobStore, trial: Trial, tasks: Tasks
) -> tuple[Predictor, tuple[Tensor, Tensor] | None]:
    """Also an ensemble's validation rows, and its answers for them."""
    job = job_store.homes[trial.number][0]
    task, kept = tasks(trial.config), job_store.kept(job).weights(trial.number)
    if trial.variants:
        own = build_network(trial.configs[0], task) if choices(trial.config)["model"] == "own" else None
        path = ensemble_file(job_folder(job_store.out, job), trial.number)
        return load(path, own), (kept["rows"], kept["answers"]) if len(kept["rows"]) else None
    network = starting_network(trial.config, task, tasks.saved(trial.config))
    network.load_state_dict(kept)
    return build_model(trial.config, task, network), None


def _settings(rankings: Sequence[Ranking], job_store: JobStore) -> Iterator[Setting]:
    """Every ranking's first, then every ranking's second, and so on."""
    for standing in filter(None, chain.from_iterable(zip_longest(*(one.standings for one in rankings)))):
        if ran := [pair for pair in zip(standing.trials, standing.rows, strict=True) if "epochs" in pair[1]]:
            by_job = grouped(ran, lambda pair: job_store.homes[pair[0].number][0])
            homes = [[job_store.homes[trial.number] for trial, _ in own] for own in by_job]
            curves = [one for own in homes for one in job_store.kept(own[0][0]).curves([at for _, at in own])]
            ran = list(chain.from_iterable(by_job))
            yield Setting(
                overrides=standing.trials[0].label,
                seeds=[trial.repeat for trial, _ in ran],
                curves={name: [own[name] for own in curves] for name in curves[0]},
                diverged=[row["status"] == "diverged" for _, row in ran],
                metrics=standing.means,
            )
