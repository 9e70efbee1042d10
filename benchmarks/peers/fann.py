"""FANN, the C library, through ctypes: incremental training with the linear error, and a thread a core.

It has no mini-batches, Adam, softmax or ReLU. It is spared the shuffle, for which it would move every row in memory.
"""

import ctypes
import ctypes.util
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_float, c_int, c_uint, c_void_p
from itertools import pairwise, product

import numpy as np

from benchmarks.cells import MOMENTUM, Cell, Layers, Run, cores

# Values of the enumerations in fann_data.h.
CHOICES = {
    "training_algorithm": 0,  # FANN_TRAIN_INCREMENTAL
    "train_error_function": 0,  # FANN_ERRORFUNC_LINEAR
}
# FANN_SIGMOID, FANN_SIGMOID_SYMMETRIC and FANN_LINEAR, and the steepness that makes each the usual function.
UNITS = {"sigmoid": (3, 0.5), "tanh": (5, 1.0), "linear": (0, 1.0)}
CONNECTION = np.dtype([("from_neuron", c_uint), ("to_neuron", c_uint), ("weight", c_float)])
LIBRARY = ctypes.util.find_library("floatfann")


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


class Networks:
    """They start from FANN's own small weights, unless `load` is called."""

    def __init__(self, cell: Cell) -> None:
        self.cell, self.examples = cell, cell.examples()
        self.fann = fann = ctypes.CDLL(LIBRARY)
        fann.fann_create_standard_array.restype = c_void_p
        self.rows = [array.ctypes.data + array.strides[0] * np.arange(cell.rows) for array in self.examples]
        pointers = (rows.ctypes.data for rows in self.rows)
        self.data = ctypes.pointer(
            TrainData(0, None, None, cell.rows, cell.sizes[0], cell.sizes[-1], *pointers)
        )
        sizes = (c_uint * len(cell.sizes))(*cell.sizes)
        self.all = [c_void_p(fann.fann_create_standard_array(len(sizes), sizes)) for _ in range(cell.members)]
        settings = {name: c_int(value) for name, value in CHOICES.items()}
        settings |= {"learning_rate": c_float(cell.rate), "learning_momentum": c_float(MOMENTUM)}
        for place, (function, steepness) in (("hidden", UNITS[cell.hidden]), ("output", UNITS[cell.output])):
            settings[f"activation_function_{place}"] = c_int(function)
            settings[f"activation_steepness_{place}"] = c_float(steepness)
        for network, (name, value) in product(self.all, settings.items()):
            getattr(fann, f"fann_set_{name}")(network, value)

    def train(self, epochs: int) -> None:
        def train(network: c_void_p) -> None:
            for _ in range(epochs):
                self.fann.fann_train_epoch(network, self.data)

        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(train, self.all))

    def _connections(self) -> np.ndarray:
        """(members, weights): layer by layer and unit by unit, each unit's bias last."""
        found = np.zeros((self.cell.members, self.cell.weights), CONNECTION)
        for network, own in zip(self.all, found, strict=True):
            self.fann.fann_get_connection_array(network, c_void_p(own.ctypes.data))
        return found

    def load(self, layers: Layers) -> None:
        """This takes FANN a time that is quadratic in the number of weights."""
        found = self._connections()
        found["weight"] = np.hstack([np.dstack(pair).reshape(len(found), -1) for pair in layers])
        for network, own in zip(self.all, found, strict=True):
            self.fann.fann_set_weight_array(network, c_void_p(own.ctypes.data), len(own))

    def layers(self) -> Layers:
        rest, layers = self._connections()["weight"], []
        for inputs, outputs in pairwise(self.cell.sizes):
            own, rest = np.hsplit(rest, [outputs * (inputs + 1)])
            own = own.reshape(-1, outputs, inputs + 1)
            layers.append((own[..., :-1], own[..., -1]))
        return layers

    def __del__(self) -> None:
        for network in self.all:
            self.fann.fann_destroy(network)


def forms(cell: Cell) -> Iterator[tuple[str, Run]]:
    if LIBRARY and cell.batch == 1 and cell.optimizer == "sgd" and {cell.hidden, cell.output} <= set(UNITS):
        yield "", Networks(cell).train
