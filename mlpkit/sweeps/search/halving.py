"""Train one round of a search, dropping poor settings early if asked, and say how well each did."""

import math
from collections.abc import Callable, Sequence
from itertools import islice

from mlpkit.sweeps.config.trials import Proposal
from mlpkit.sweeps.driver import Run
from mlpkit.sweeps.ranking import Standing, badness

RATIO = 3  # At each rung a third of the settings go on, for three times the epochs.
RUNGS = 2

Score = tuple[float, ...]  # Sorts the best first.


def train_round(
    run: Run, settings: Sequence[Sequence[Proposal]], halving: bool, begun: Callable[[], None] | None
) -> list[Score]:
    """A setting's trials stand or fall together, by their mean on validation data.

    `begun` is called once the run has accepted the trials, and before any is dropped.
    """
    scores: dict[int, Score] = {}
    going = list(range(len(settings)))
    for until in [*(_rungs(run, settings) if halving else ()), None]:
        trained = iter(run.train([proposal for i in going for proposal in settings[i]], until=until))
        if begun and not scores:
            begun()
        standings = {i: _joined(list(islice(trained, len(settings[i])))) for i in going}
        by = run.criteria(standings[going[0]].trials[0])
        paused = [i for i in going if any(row["status"] == "paused" for row in standings[i].rows)]
        for i, standing in standings.items():
            scores[i] = _score(standing, by, until if until and i in paused else math.inf)
        paused.sort(key=lambda i: scores[i])
        kept = math.ceil(len(paused) / RATIO)
        if dropped := [trial for i in paused[kept:] for trial in standings[i].trials]:
            run.drop(dropped)
        if not (going := sorted(paused[:kept])):
            break
    return [scores[i] for i in range(len(settings))]


def _rungs(run: Run, settings: Sequence[Sequence[Proposal]]) -> list[int]:
    epochs = run.longest([setting[0] for setting in settings])
    return sorted({round(epochs / RATIO**rung) for rung in range(1, RUNGS + 1)} - {0})


def _joined(standings: Sequence[Standing]) -> Standing:
    return Standing(
        [trial for one in standings for trial in one.trials], [row for one in standings for row in one.rows]
    )


def _score(standing: Standing, by: Sequence[str], reached: float) -> Score:
    """Figures compare only at one rung, so a setting that got further comes first."""
    sound = [row | {"status": "ok"} for row in standing.rows if row["status"] in ("ok", "paused")]
    return (-len(sound) / len(standing.rows), -reached, *badness(Standing([], sound).means, by))
