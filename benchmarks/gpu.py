"""`fit` on a GPU beside JAX and hand-stacked PyTorch with CUDA graphs, all in true float32.

Every network gets its own shuffle of every epoch. `jax-shared` shows all networks one order, which is an
easier job, so it does not count as a peer. mlpkit's time is a whole warm call of `fit`, with set-up, copies
and scoring; a peer's is its training loop alone, on data already on the card.
"""

from collections.abc import Sequence

from benchmarks.grid import grid, grid_arguments, race
from benchmarks.race import Contender
from benchmarks.report import print_setting

ROWS = {1: 2048, 32: 4096}  # By batch size.
CONTENDERS = (
    Contender("fused", "mlpkit_fit", {"engine": "fused"}, peer=False, longer=lambda c: 2 + c.members / 128),
    Contender(
        "autograd", "mlpkit_fit", {"engine": "autograd"}, peer=False, longer=lambda c: 3 + c.members / 256
    ),
    Contender("jax", "jax_scan"),
    Contender("torch", "stacked_torch"),
    Contender("jax-shared", "jax_scan", {"shared": True}, peer=False),
)


def main(argv: Sequence[str] | None = None) -> None:
    parser = grid_arguments(__doc__, CONTENDERS, members=(1024, 64, 1))
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options = parser.parse_args(argv)
    if options.device == "cuda":
        import torch

        if not torch.cuda.is_available():
            parser.error("PyTorch sees no CUDA device. For the CPU, run `python -m benchmarks.grid`.")
    print_setting(options.device, ("torch", "triton", "jax"))
    race(CONTENDERS, grid(options, options.device, ROWS), options, "ns", repeats=1, columns={})


if __name__ == "__main__":
    main()
