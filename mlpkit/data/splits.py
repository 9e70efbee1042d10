"""Choose the rows that are held out."""

from numbers import Real

import numpy as np

from mlpkit.errors import InputError, check_count


def shuffler(split_seed: int) -> np.random.Generator:
    check_count("split_seed", split_seed, least=0)
    return np.random.default_rng(split_seed)


def check_shares(validation: float, test: float) -> None:
    if (
        not all(isinstance(share, Real) and share >= 0 for share in (validation, test))
        or validation + test >= 1
    ):
        raise InputError(f"validation and test must be shares that sum below 1, got {validation} and {test}.")


def hold_out(
    rows: np.ndarray,
    share: float,
    generator: np.random.Generator,
    *,
    strata: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Part `rows` into (kept, held), each in its first order, with about `share` of them held.

    `strata` and `groups` have a value for every row of the data, not only for `rows`. Each stratum gives its
    share, to within a row, but always keeps one. With `groups`, a share of whole groups is held instead.
    """
    if not 0 <= share < 1:
        raise InputError(f"The share of rows held out must be at least 0 and below 1, got {share}.")
    if share == 0:
        return rows, rows[:0]
    if groups is not None:
        names, group = np.unique(groups[rows], return_inverse=True)
        held = _draw(np.zeros(len(names), int), share, generator)[group]
    else:
        held = _draw(np.zeros(len(rows), int) if strata is None else strata[rows], share, generator)
    if not held.any():
        lacking = "groups" if groups is not None else "rows" if strata is None else "rows in each class"
        other = ", or group by another column" * (groups is not None)
        raise InputError(f"There are too few {lacking} to hold any out. Bring more data{other}.")
    return rows[~held], rows[held]


def _draw(strata: np.ndarray, share: float, generator: np.random.Generator) -> np.ndarray:
    """A mask over `strata`: evenly spaced picks along the shuffled rows, sorted by stratum."""
    order = generator.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    may_leave = order[1:][strata[order[1:]] == strata[order[:-1]]]
    count = min(max(1, round(share * len(strata))), len(may_leave))
    held = np.zeros(len(strata), bool)
    if count:
        picks = (np.arange(count) * len(may_leave) + generator.integers(len(may_leave))) // count
        held[may_leave[picks]] = True
    return held
