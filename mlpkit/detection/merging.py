"""Many windows fire on one face, and few on a false one: merge them, and drop what overlaps a better find."""

import numpy as np
from scipy.spatial import KDTree

NEAR = 0.2  # Windows are on one face if their centres are within this share of its side,
ALIKE = 1.5  # and their sides within this ratio.
OVERLAP = 0.35  # Two faces share less than this of the smaller one's box.


def merge(boxes: np.ndarray, evidence: np.ndarray, votes: int, floor: float) -> np.ndarray:
    """Rows of x, y, side and evidence, best first. x and y are the centre's.

    A face's evidence is the mean of its `votes` best windows, and each one that it lacks counts as `floor`.
    """
    order = np.argsort(-evidence, kind="stable")
    boxes, excess = boxes[order, :3].astype(float), evidence[order].astype(float) - floor
    tree, free, faces = KDTree(boxes[:, :2]), np.ones(len(boxes), bool), []
    for best, (x, y, side) in enumerate(boxes.tolist()):
        if free[best]:
            own = np.array(tree.query_ball_point((x, y), NEAR * side, p=np.inf, return_sorted=True))
            own = own[free[own] & (boxes[own, 2] < ALIKE * side) & (ALIKE * boxes[own, 2] > side)]
            free[own] = False
            weights = excess[own] + 1e-9
            faces.append([*(weights @ boxes[own] / weights.sum()), floor + excess[own[:votes]].sum() / votes])
    merged = np.array(faces).reshape(-1, 4)
    return _apart(merged[np.argsort(-merged[:, 3], kind="stable")])


def _apart(faces: np.ndarray) -> np.ndarray:
    if len(faces) < 2:
        return faces
    centres, sides = faces[:, :2], faces[:, 2]
    # Of two boxes that touch, the larger has the other's centre within its own side.
    near = KDTree(centres).query_ball_point(centres, sides, p=np.inf)
    one, other = np.repeat(np.arange(len(faces)), [len(own) for own in near]), np.concatenate(near)
    smaller = np.minimum(sides[one], sides[other])
    shared = ((sides[one] + sides[other]) / 2 - np.abs(centres[one] - centres[other]).T).clip(0, smaller)
    clash = (shared.prod(0) > OVERLAP * smaller**2) & (one != other)
    kept = np.ones(len(faces), bool)
    for better, worse in sorted(np.sort([one[clash], other[clash]], axis=0).T.tolist()):
        kept[worse] &= not kept[better]
    return faces[kept]
