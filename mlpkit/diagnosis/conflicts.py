"""Examples that contradict the others: twins with two answers, and rows found by pruning and adding back.

Real classes overlap, so some rows are always wrong. Either check reports only what overlap does not explain.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.special import bdtrc
from torch import Tensor

from mlpkit.diagnosis.capacity import restraints
from mlpkit.diagnosis.case import FITTED, Case
from mlpkit.diagnosis.findings import Changes, Check
from mlpkit.diagnosis.neighbours import first_twins, nearest
from mlpkit.diagnosis.probes import Prober
from mlpkit.networks import RBF

TWIN_VALUES = 2**27  # Rows × inputs searched for twins.
PRUNED_ROWS, FEWEST_ROWS = 5000, 30
PARTS, ROUNDS, NEIGHBOURS = 3, 3, 10
WRONG, FAR = 3.0, 6.0  # In typical errors of a regression.
APART = 5.0  # In median deviations of a row's neighbours.
FLAGRANT = 0.3  # The share of wrong rows that may lie deep among other answers through overlap alone.
FEWEST_FLAGRANT = 0.4  # The share that a finding takes, however many rows there are.
TAIL = 1.5  # Times the number of flagrant rows.
MOST_OMITTED = 1000  # More would not fit on a command line.


def twins(case: Case) -> Check:
    """Rows with the very same inputs and different targets, which no network can both get right."""
    task = case.task
    rows = case.seen[: max(1000, TWIN_VALUES // task.inputs)]
    first = first_twins(task.x, rows)
    repeats, first = rows[first != rows], first[first != rows]
    held, errors = case.held if len(case.held[0]) else (case.some(task.train, FITTED), case.fitted)
    if task.classification:
        clash = task.y[repeats] != task.y[first]
        others = errors[~torch.isin(held, torch.cat([repeats[clash], first[clash]])).numpy()]
        error = (others.sum() + 0.1) / (len(others) + 1)
        chance = min(2 * error, 1 - 1 / len(task.decoding.names))
    else:
        gap = max(FAR * _typical(errors), 0.5 * case.idle_error**0.5)
        clash, chance = (task.y[repeats] - task.y[first]).square().mean(1).sqrt() > gap, 0.1
    count = int(clash.sum())
    if not count:
        return Check("conflicts", "passed", "No two rows have the same inputs and clearly different targets.")
    evidence = f"Rows that repeat an earlier row's inputs: {len(repeats):,}. With another target: {count:,}."
    rare = len(repeats) <= max(2, len(rows) // 20) and 2 * count >= len(repeats)
    if bdtrc(count - 1, len(repeats), chance) > (0.25 if rare else 0.001):
        return Check("conflicts", "passed", f"{evidence} Noise in the targets explains as many.")
    named = torch.stack([first[clash], repeats[clash]], 1).flatten().tolist()
    return _found(case, evidence, list(dict.fromkeys(named)))


def conflicts(case: Case, probe: Prober, changes: Changes) -> Check:
    """Prune the rows that a network trained without them gets wrong, then add back those that it comes to accept.

    A large network can learn any row by heart, so that it converges says nothing of the rows that it saw.
    `changes` make the recipe one that learns.
    """
    same, task = twins(case), case.task
    rows = case.some(case.seen, min(PRUNED_ROWS, probe.most_rows))
    fewest = 2 * case.start.sizes[1] if isinstance(case.start, RBF) else 0
    if len(rows) < max(FEWEST_ROWS, fewest):
        return replace(same, evidence=f"{same.evidence} There are too few rows to prune.")
    x, places = task.x[rows], torch.arange(len(rows))
    epochs = case.curves.option("epochs")
    if case.curves.option("patience") is not None and not changes and len(held := case.curves["val_loss"]):
        epochs = int(held.argmin()) + 1
    # Fewer rows need more epochs for as many updates.
    stop: dict[str, int | None] = {"patience": None}
    stop["epochs"] = min(
        epochs * (len(case.seen) // len(rows)), probe.most_epochs * max(1, len(probe.rows) // len(rows))
    )

    def answers_after(kept: list[Tensor]) -> Tensor:
        """(networks, rows, classes or outputs)."""
        networks = probe.train(changes, rows, x, kept, **stop).result().networks
        return torch.stack([case.answers([case.part(one)], x) for one in networks])

    part = torch.from_numpy(np.random.default_rng(0).permutation(len(rows)) % PARTS)
    answers = answers_after([places[part != number] for number in range(PARTS)])[part, places]
    near = nearest(x, x, NEIGHBOURS + 1)[1]
    # Two wrong rows side by side can vouch for each other to a network, but not to their other neighbours.
    outvoted = (
        (task.y[rows][near] == task.y[rows, None]).sum(1).numpy() <= 3 if task.classification else False
    )
    pruned = suspects = _wrong(case, errors := case.errors(answers, rows)) | outvoted
    for _ in range(ROUNDS):
        if not pruned.any() or (~pruned).sum() < max(len(rows) / 2, fewest / 2):
            break
        answers = answers_after([places[~pruned]])[0]
        errors = case.errors(answers, rows)
        before, pruned = pruned, pruned & _wrong(case, errors)
        if (before == pruned).all():
            break

    if case.weights < len(task.train) / 10 and pruned.any():
        # On so many rows the model itself learned none by heart, and it knows more than these networks.
        pruned = pruned & _wrong(case, case.model_errors(rows))
    lonely, flagrant = _isolation(case, rows, rows[near], pruned, answers)
    count, left = int(flagrant.sum()), int(pruned.sum())
    evidence = (
        f"Pruning took {suspects.sum():,} of {len(rows):,} rows{' drawn at random' * (len(rows) < len(case.seen))}, "
        f"and {suspects.sum() - left:,} could be added back."
    )
    evidence += f" Of those left, {count:,} lay deep among rows with other targets." * bool(left)
    if task.classification:
        chance = _flagrant_by_chance(task.y[rows], answers[pruned])
    else:
        chance = 1.0 if _skewed(task.y[rows], near, flagrant) else FLAGRANT
    if count < max(2, FEWEST_FLAGRANT * left) or bdtrc(count - 1, left, chance) > 0.06:
        if not same.found:
            why = " Targets that are spread so unevenly explain as many." * (count > 1 and chance > 0.5)
            return replace(same, evidence=f"{same.evidence} {evidence}{why}")
        flagrant &= np.isin(rows.numpy(), same.rows)
    score = case.without(rows[pruned].tolist(), "train").score(errors[~pruned].mean())
    evidence += f" Trained on the rest, the network's {case.metric} on them is {score}."
    if same.found:  # Twins explain the trouble, so it takes more to suspect another row.
        lonely = flagrant
    order = np.argsort(-errors[lonely] - flagrant[lonely], kind="stable")
    culprits = rows[lonely][order]
    # Pruning tells which of two twins is at fault. Other pairs are named whole.
    pairs = torch.tensor(list(same.rows), dtype=torch.int64)
    if len(pairs):
        first = first_twins(task.x, pairs)
        pairs = pairs[~torch.isin(first, first[torch.isin(pairs, culprits)])]
    evidence = f"{same.evidence} " * same.found + evidence
    return _found(case, evidence, [*culprits.tolist(), *pairs.tolist()])


def _found(case: Case, evidence: str, rows: list[int]) -> Check:
    origin = case.task.origin
    omitted = sorted(row for row in rows if not origin or origin.file[row] == 0)
    if case.may_omit and 0 < len(omitted) <= min(MOST_OMITTED, len(case.task.train) // 2):
        return Check(
            "conflicts",
            "found",
            evidence,
            "Correct these, or leave them out.",
            [{"task.omit": omitted}],
            rows,
        )
    advice = "Correct or remove these. Until then, keep the network from learning them."
    return Check("conflicts", "found", evidence, advice, restraints(case), rows)


def _typical(errors: np.ndarray) -> float:
    """The root of squared errors' mean, as it would be without outliers if they were normal."""
    return float(np.sqrt(np.quantile(errors, 0.8))) / 1.28


def _wrong(case: Case, errors: np.ndarray) -> np.ndarray:
    if case.task.classification:
        return errors > 0
    return np.sqrt(errors) > max(WRONG * _typical(errors), 0.25 * case.idle_error**0.5)


def _flagrant_by_chance(y: Tensor, answers: Tensor) -> float:
    """The share of the pruned rows, which got these `answers`, that may lie deep in another class with no fault.

    Where most rows are of one class, such as "no fraud", nearly any row has mostly those for neighbours.
    """
    shares = (y.bincount(minlength=answers.shape[1]).double() / len(y))[answers.argmax(1)].numpy()
    surrounded = bdtrc(NEIGHBOURS - 2, NEIGHBOURS, shares).sum() / max(len(shares), 1)
    return FLAGRANT + (1 - FLAGRANT) * float(surrounded)


def _skewed(y: Tensor, near: Tensor, flagrant: np.ndarray) -> bool:
    """Whether the flagrant rows are just the end of a long tail, or stand out from a value that most rows have.

    Wrong targets lie beyond a gap. A tail has many rows that are a quarter as far from their neighbours.
    """
    if not flagrant.any():
        return False
    gaps = (y - y[near].median(1).values).square().mean(1).sqrt().numpy()
    tail = (gaps > np.median(gaps[flagrant]) / 4).sum() > TAIL * flagrant.sum()
    return bool(tail or 2 * y.unique(dim=0, return_counts=True)[1].max() > len(y))


def _isolation(
    case: Case, rows: Tensor, near: Tensor, pruned: np.ndarray, answers: Tensor
) -> tuple[np.ndarray, np.ndarray]:
    """Of the pruned rows, those where most neighbours side with the network, and those where nearly all do."""
    task, errors, agreeing = case.task, case.errors(answers, rows), np.full(len(rows), NEIGHBOURS)
    if pruned.any():
        own, near = rows[pruned], near[pruned]
        if task.classification:
            # A rare class is outnumbered everywhere, through no fault of its rows.
            rare = task.y[rows].bincount()[task.y[own]] < NEIGHBOURS
            agree = (task.y[near] != answers[pruned].argmax(1, keepdim=True)) | rare[:, None]
        else:
            misses = torch.from_numpy(np.sqrt(errors[pruned]))[:, None]
            gaps = (task.y[near] - task.y[own, None]).square().mean(2).sqrt()
            # Where the target is steep, neighbours differ widely and networks miss, through no fault of a row.
            middle = task.y[near].median(1, keepdim=True).values
            scatter = (task.y[near] - middle).square().mean(2).sqrt().median(1, keepdim=True).values
            apart = (task.y[own, None] - middle).square().mean(2).sqrt() > APART * scatter
            gross = misses > max(FAR * _typical(errors), 0.5 * case.idle_error**0.5)
            agree = (gaps < misses / 3) | ~(gross & apart)
        agreeing[pruned] = (agree & (near != own[:, None])).sum(1).numpy()
    return agreeing <= 3, agreeing <= 1
