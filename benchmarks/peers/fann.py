"""FANN, the C library, through ctypes: incremental training with the linear error, and a thread a core.

It has no mini-batches. It is spared the shuffle, for which it would move every row in memory.
"""

import ctypes
import ctypes.util
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_float, c_int, c_uint, c_void_p

import numpy as np

from benchmarks.cells import MOMENTUM, RATE, Cell, Run, cores

# Values of the enumerations in fann_data.h.
CHOICES = {
    "training_algorithm": 0,  # FANN_TRAIN_INCREMENTAL
    "train_error_function": 0,  # FANN_ERRORFUNC_LINEAR
    "activation_function_hidden": 3,  # FANN_SIGMOID, which at the default steepness is the logistic function
    "activation_function_output": 3,
}


class TrainData(ctypes.Structure):
    """`struct fann_train_data` of fann_train.h. `input` and `output` point to a pointer for each row."""

    _fields_ = (
        ("errno_f", c_int),
        ("error_log", c_void_p),
        ("errstr", c_void_p),
        ("num_data", c_uint),
        ("num_input", c_uint),
        ("num_output", c_uint),
        ("input", c_void_p),
        ("output", c_void_p),
    )


def forms(cell: Cell) -> Iterator[tuple[str, Run]]:
    path = ctypes.util.find_library("floatfann")
    if path is None or cell.batch > 1:
        return
    fann = ctypes.CDLL(path)
    fann.fann_create_standard_array.restype = c_void_p
    rows = [array.ctypes.data + array.strides[0] * np.arange(cell.rows) for array in cell.examples()]
    data = ctypes.pointer(
        TrainData(0, None, None, cell.rows, cell.sizes[0], cell.sizes[-1], *(r.ctypes.data for r in rows))
    )
    sizes = (c_uint * len(cell.sizes))(*cell.sizes)
    networks = [c_void_p(fann.fann_create_standard_array(len(sizes), sizes)) for _ in range(cell.members)]
    for network in networks:
        for name, value in CHOICES.items():
            getattr(fann, f"fann_set_{name}")(network, c_int(value))
        fann.fann_set_learning_rate(network, c_float(RATE))
        fann.fann_set_learning_momentum(network, c_float(MOMENTUM))

    def run(epochs: int) -> None:
        def train(network: c_void_p) -> None:
            for _ in range(epochs):
                fann.fann_train_epoch(network, data)

        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(train, networks))

    yield "incremental", run
    for network in networks:
        fann.fann_destroy(network)
