"""Deal rows into folds."""

import numpy as np


def deal(
    rows: np.ndarray,
    count: int,
    generator: np.random.Generator,
    *,
    strata: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """(kept, held) for each of at most `count` folds, so that each of `rows` is held once.

    `strata` and `groups` have a value for every row of the data. Each stratum is shared out evenly; with
    `groups`, whole groups are instead. There are fewer folds only where the rows or groups cannot fill them.
    """
    fold = assign(rows, count, generator, strata=strata, groups=groups)
    return [(rows[fold != number], rows[fold == number]) for number in np.unique(fold)]


def assign(
    rows: np.ndarray,
    count: int,
    generator: np.random.Generator,
    *,
    strata: np.ndarray | None,
    groups: np.ndarray | None,
) -> np.ndarray:
    """The fold that `deal` holds each of `rows` in."""
    if groups is not None:
        _, group, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
        order = generator.permutation(len(sizes))
        middles = (sizes[order].cumsum() - sizes[order] / 2)[np.argsort(order)]
        return (middles * count / len(rows)).astype(int)[group]
    order = generator.permutation(len(rows))
    if strata is not None:
        order = order[np.argsort(strata[rows[order]], kind="stable")]
    return np.argsort(order) % count
