"""Build a run's tables, chosen models, TensorBoard runs and report from its jobs' records."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path

from torch import Tensor

from mlpkit.data.task import Task
from mlpkit.networks import Network
from mlpkit.predictor import Predictor, load
from mlpkit.reporting.board import Setting, write_settings
from mlpkit.reporting.model import write_model
from mlpkit.sweeps import folder
from mlpkit.sweeps.building import Tasks, build_model, build_network
from mlpkit.sweeps.held_out import write_held_out
from mlpkit.sweeps.ranking import Ranking
from mlpkit.sweeps.records import Plan, load_curves, load_weights
from mlpkit.sweeps.report import Sources, write_report
from mlpkit.sweeps.trials import Trial, grouped

Homes = dict[int, tuple[Plan, int]]  # By trial number: its plan, and its position there.


def write_outputs(out: Path, plans: Sequence[Plan], rankings: Sequence[Ranking], tasks: Tasks) -> str:
    """The first ranking's model is the run's, and its judgement is returned.

    With several rankings, each one's model is also under models/.
    """
    homes = {trial.number: (plan, member) for plan in plans for member, trial in enumerate(plan.trials)}
    board, judgement = plans[0].trials[0].config["tensorboard"], ""
    pictures: dict[str, bytes] = {}
    chosen = [ranking.chosen for ranking in rankings if ranking.chosen]
    for trial in reversed(chosen):
        task = tasks(trial.config)
        model, out_of_fold = _load_model(homes[trial.number][0], trial, task)
        if rankings[1:]:
            model.save(folder.trial_model(out, trial.number))
        if trial is chosen[0]:
            model.save(out / folder.MODEL)
            judgement = write_held_out(out / folder.PREDICTIONS, model, task, out_of_fold)
            if board != "none":
                pictures = write_model(out / folder.TENSORBOARD, model, task)
    if board != "none":
        write_settings(out / folder.TENSORBOARD, _settings(rankings, homes), each_seed=board == "seeds")
    if plans[0].trials[0].config["report"]:
        sources = Sources(
            tasks,
            model=lambda trial: _load_model(homes[trial.number][0], trial, tasks(trial.config))[0],
            curves=lambda standing: next(_settings([Ranking([standing], (), None)], homes), None),
            pictures=pictures,
            judgement=judgement,
        )
        write_report(out, plans, rankings, sources)
    return judgement


def _load_model(plan: Plan, trial: Trial, task: Task) -> tuple[Predictor, tuple[Tensor, Tensor] | None]:
    """Also an ensemble's validation rows, and its answers for them."""
    network, kept = build_network(trial.configs[0], task), load_weights(plan, trial.number)
    if trial.variants:
        own = None if isinstance(network, Network) else network
        return load(plan.model(trial.number), own), (kept["rows"], kept["answers"])
    network.load_state_dict(kept)
    return build_model(trial.config, task, network), None


def _settings(rankings: Sequence[Ranking], homes: Homes) -> Iterator[Setting]:
    """Every ranking's first, then every ranking's second, and so on."""
    for standing in filter(None, chain.from_iterable(zip_longest(*(one.standings for one in rankings)))):
        ran = [
            pair for pair in zip(standing.trials, standing.rows, strict=True) if pair[1]["status"] != "failed"
        ]
        by_job = grouped(ran, lambda pair: homes[pair[0].number][0].number)
        curves = [
            curve
            for own in by_job
            for curve in load_curves(homes[own[0][0].number][0], [homes[trial.number][1] for trial, _ in own])
        ]
        if ran := list(chain.from_iterable(by_job)):
            yield Setting(
                overrides=standing.trials[0].label,
                seeds=[trial.repeat for trial, _ in ran],
                curves={name: [own[name] for own in curves] for name in curves[0]},
                diverged=[row["status"] == "diverged" for _, row in ran],
                metrics=standing.means,
            )
