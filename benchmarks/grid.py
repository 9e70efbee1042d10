"""`fit` on the CPU beside stock Lightning, scikit-learn, stacked PyTorch, JAX and, if it is installed, FANN.

mlpkit's time is a whole warm call of `fit`, with set-up and scoring; that of JAX, PyTorch and FANN is the
training loop alone. Lightning and scikit-learn train one network on one thread, and for several networks are
credited with a perfect share among the cores. `jax-shared` shows all networks one order of the rows, which is
an easier job, so it does not count as a peer.
"""

import timeit
from collections.abc import Sequence

import numpy as np

from benchmarks.race import Contender, arguments, race
from benchmarks.report import print_setting

ROWS = {1: 1024, 32: 1024}  # By batch size.
CONTENDERS = (
    Contender("fused", "mlpkit_fit", {"engine": "fused"}, peer=False),
    Contender("lightning", "stock_lightning", single=True),
    Contender("scikit-learn", "scikit_learn", single=True),
    Contender("torch", "stacked_torch"),
    Contender("fann", "fann"),
    Contender("jax", "jax_scan"),
    Contender("jax-shared", "jax_scan", {"shared": True}, peer=False),
)


def sgemm_rate(size: int = 2048) -> float:
    """GFLOP/s of a large float32 matrix product on all cores: what the hardware allows."""
    a, b, product = np.random.default_rng(0).random((3, size, size), dtype=np.float32)
    return 2e-9 * size**3 / min(timeit.repeat(lambda: np.matmul(a, b, out=product), number=1, repeat=8))


def main(argv: Sequence[str] | None = None) -> None:
    options = arguments(__doc__, CONTENDERS, members=(1, 64)).parse_args(argv)
    print_setting("cpu", ("numba", "torch", "lightning", "scikit-learn", "jax"))
    print(f"sgemm peaks at {sgemm_rate():.0f} GFLOP/s.", flush=True)
    race(CONTENDERS, options, "cpu", ROWS, "µs", repeats=2)


if __name__ == "__main__":
    main()
