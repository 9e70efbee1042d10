"""The records through which the kernel sees its job and its network."""

import functools

import numpy as np

from mlpkit.engines.fused.rules import KINDS

SGD, ADAM, GATHER = range(3)  # What becomes of a tile's gradient. GATHER keeps it for the batch's next tile.
# How `online` learning visits the first layer: `steps`, `twos` or `lookahead`.
SINGLY, IN_TWOS, AHEAD = range(3)
GRADIENT = 3  # The plane that GATHER fills.
REACH = 4  # With receptive fields, this plane is 1 where a weight exists.
GAUSSIAN = len(KINDS)
WINDOW = 1024  # Rows put in order at once.
SOON = 40  # Rows between asking memory for one and using it.
SLAB = 64  # Rows whose gradient is summed in registers. No run is longer.
X, TARGETS, WEIGHT, LABELS, STARTS, COLUMNS = range(6)  # The rows of `job.examples`.
POSTS, STOP = range(2)  # The rows of `job.signals`.
# A layer's matrices with a row for each example.
BY_ROW = ("values", "deltas", "kept", "passed", "outbox", "inbox")

# What the layout settles, and the kernel only reads.
_SIZES = "depth plane tile chunk parts run batch_size usual_rows most_unshuffled"
_CHOICES = "optimizer cross_entropy classifying learning weighted fields penalised"
_WAYS = "far remote bulky in_place paired online"
_SHAPE, _DROPOUT = "units length whole first half transposed sparse activation", "index drop_below"
FIXED = {*f"{_SIZES} {_CHOICES} {_WAYS} {_SHAPE} {_DROPOUT}".split()}


def _record(**fields: tuple[type | np.dtype, str]) -> np.dtype:
    return np.dtype([(name, kind) for kind, names in fields.values() for name in names.split()], align=True)


@functools.cache
def job_type(real: np.dtype) -> np.dtype:
    """What all layers share. The kernel updates it as it goes.

    `run` is the most examples in a run of `online` learning, or 0. The data is `far` if it outgrows a core's own
    cache, and `remote` if it outgrows all. The weights are `bulky` if they and their moments outgrow the core's.
    x is `in_place` if its rows need no padded copy. A tile is `rows` rows from `at` in the order and `position` in
    the epoch, and is `carried` if earlier tiles of its batch have left their gradient. If the thread is `paired`,
    `partner` is the other's `signals`. The job is `penalised` if any member has a penalty. If `tailored` is not 0, it
    is the address of code for a tile of the `usual_rows`.
    """
    return _record(
        shared=(np.uint64, "examples lists signals partner"),
        lookahead=(np.uint64, "momenta responses overlaps by_weights by_momenta past scaled"),
        fixed=(np.int64, f"{_SIZES} {_CHOICES} {_WAYS}"),
        code=(np.int64, "tailored"),
        exact=(np.float64, "exact_rate exact_momentum exact_beta2 epsilon power1 power2"),
        progress=(np.int64, "member finished count step epoch batch_end window window_end"),
        tile=(np.int64, "at position rows in_runs phase action carried swaps"),
        totals=(np.float64, "loss"),
        counts=(np.int64, "right"),
        step=(real, "rate momentum penalty beta2 rest1 rest2 shrink size floor share cut"),
        epoch=(np.int32, "key"),
    )


@functools.cache
def layer_type(real: np.dtype) -> np.dtype:
    """Some units and the weights into them. The inputs are a layer with no weights.

    `weights` has a row for each unit or, if `transposed`, for each unit below. `passed` is `values` after
    dropout. The thread holds `units` of the `whole` layer's, from `first` on, and `length` is that padded to
    whole vectors. If the layer is in `halves`, the first that the thread holds has `half` units.
    """
    return _record(
        matrices=(np.uint64, f"weights biases {' '.join(BY_ROW)}"),
        shape=(np.int64, _SHAPE),
        flattened=(np.int64, "weights_at biases_at"),
        dropout=(np.int32, _DROPOUT),
        scale=(real, "scale"),
    )
