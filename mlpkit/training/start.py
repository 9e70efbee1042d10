"""The networks that training starts from."""

import contextlib
import copy
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from mlpkit.engines import Examples, Rows
from mlpkit.networks import RBF

_thread_counts = threading.Lock()


def initialised(networks: Sequence[nn.Module], examples: Examples, rows: Rows) -> list[nn.Module]:
    """`networks`, with each RBF that has not seen data replaced by a copy initialised on its own rows.

    Each is initialised on one CPU thread, so that its bits depend on neither the device nor the thread count.
    """
    keys = [
        (network.seed, network.width, network.ridge, chosen)
        if isinstance(network, RBF) and not network.initialised
        else None
        for network, chosen in zip(networks, rows.chosen.tolist(), strict=True)
    ]
    wanted = {
        key: network for key, network in zip(keys, networks, strict=True) if key and isinstance(network, RBF)
    }
    if not wanted:
        return list(networks)
    x, targets, weight = (tensor.cpu() for tensor in (examples.x, examples.targets, examples.weight))

    def initialise(network: RBF, chosen: int) -> RBF:
        started = copy.deepcopy(network).to(x)
        started.initialise(x, targets, weight, rows.table[chosen, : rows.counts[chosen]].cpu())
        return started.to(network.centres)

    with _single_threaded_workers() as pool:
        done = dict(
            zip(wanted, pool.map(initialise, wanted.values(), [key[-1] for key in wanted]), strict=True)
        )
    return [done[key] if key else network for key, network in zip(keys, networks, strict=True)]


@contextlib.contextmanager
def _single_threaded_workers() -> Iterator[ThreadPoolExecutor]:
    import sklearn.cluster  # noqa: F401  The controller sees only libraries that are loaded.
    from sklearn.exceptions import ConvergenceWarning

    controller = ThreadpoolController()
    # `RBF.initialise` filters this warning too, but filters set from several threads undo each other.
    with _thread_counts, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        threads = torch.get_num_threads()
        pool = ThreadPoolExecutor(threads, initializer=lambda: controller.limit(limits=1))
        with controller.limit(limits=1):
            torch.set_num_threads(1)
            try:
                yield pool
            finally:
                pool.shutdown(cancel_futures=True)
                torch.set_num_threads(threads)
