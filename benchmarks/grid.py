"""`fit` on the CPU beside stock Lightning, scikit-learn, stacked PyTorch, JAX and, if it is installed, FANN.

mlpkit's time is a whole warm call of `fit`, with set-up and scoring; that of JAX, PyTorch and FANN is the
training loop alone. No time includes compiling, so mlpkit first runs for long enough to compile for the shape.
`jax-tuned` has XLA's flags set for a CPU. Lightning and scikit-learn train one network on one thread, and for
several networks are credited with a perfect share among the cores. `jax-shared` shows all networks one order of
the rows, which is an easier job, so it does not count as a peer.
"""

import argparse
import timeit
from collections.abc import Callable, Sequence
from itertools import product
from statistics import geometric_mean

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.cells import BATCHES, SHAPES, Cell, cores
from benchmarks.race import BEST, Contender, Heat, arguments, heats, mean_ratio, ratios, text
from benchmarks.report import figure, megabytes, print_goal, print_header, print_row, print_setting

NAMES = {sizes: name for name, sizes in SHAPES.items()}
ROWS = {1: 1024, 32: 1024}  # By batch size.
CONTENDERS = (
    Contender("fused", "mlpkit_fit", {"engine": "fused"}, peer=False, longer=lambda cell: 5, warming=25),
    Contender("lightning", "stock_lightning", single=True),
    Contender("scikit-learn", "scikit_learn", single=True),
    Contender("torch", "stacked_torch"),
    Contender("fann", "fann"),
    Contender("jax", "jax_scan"),
    Contender("jax-tuned", "jax_scan", {"tuned": True}),
    Contender("jax-shared", "jax_scan", {"shared": True, "tuned": True}, peer=False),
)


def grid_arguments(
    description: str | None, contenders: Sequence[Contender], members: Sequence[int]
) -> argparse.ArgumentParser:
    parser = arguments(description, contenders)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--batches", nargs="+", type=int, choices=BATCHES, default=BATCHES)
    parser.add_argument("--networks", nargs="+", type=int, default=members)
    parser.add_argument("--rows", type=_rows, help="examples an epoch, a multiple of 32")
    return parser


def _rows(given: str) -> int:
    if int(given) < 1 or int(given) % max(BATCHES):
        raise argparse.ArgumentTypeError(f"must be a positive multiple of {max(BATCHES)}, got {given}")
    return int(given)


def grid(options: argparse.Namespace, device: str, rows: dict[int, int]) -> list[Cell]:
    return [
        Cell(SHAPES[shape], batch, members, options.rows or rows[batch], device)
        for members, batch, shape in product(options.networks, options.batches, options.shapes)
    ]


def race(
    contenders: Sequence[Contender],
    cells: list[Cell],
    options: argparse.Namespace,
    unit: str,
    repeats: int,
    columns: dict[str, Callable[[Cell, Heat], str]],
) -> dict[Cell, Heat]:
    """Print a row a cell, with more `columns`, then means. A ratio is above 1 if the first contender wins."""
    ours, scale = contenders[0].name, {"µs": 1e6, "ns": 1e9}[unit]
    names = [contender.name for contender in contenders if contender.name in options.contenders]
    print(f"Times are {unit} a network an example. In brackets is the fastest form of several.\n")
    print_header(["Networks", "Batch", "Shape", *names, *columns, f"{BEST} / {ours}"])
    found: dict[Cell, Heat] = {}
    groups: dict[tuple[object, object], list[Heat]] = {}
    for cell, heat in zip(cells, heats(contenders, cells, options, repeats), strict=True):
        found[cell] = heat
        groups.setdefault((cell.members, cell.batch), []).append(heat)
        texts = [text(heat, name, scale) for name in names] + [show(cell, heat) for show in columns.values()]
        shape = f"{NAMES[cell.sizes]} {cell.shape}"
        print_row([cell.members, cell.batch, shape, *texts, mean_ratio([heat], BEST, ours)])
    groups["all", "all"] = list(found.values())
    others = [name for name in (*names, BEST) if name != ours]
    print(f"\nGeometric means of each one's time over that of {ours}:\n")
    print_header(["Networks", "Batch", *others])
    for key, group in groups.items():
        print_row([*key, *(mean_ratio(group, name, ours) for name in others)])
    print()
    return found


def sgemm_rate(size: int = 2048) -> float:
    """GFLOP/s of a large float32 matrix product: what the hardware allows."""
    a, b, out = np.random.default_rng(0).random((3, size, size), dtype=np.float32)
    with threadpool_limits(cores()):
        return 2e-9 * size**3 / min(timeit.repeat(lambda: np.matmul(a, b, out=out), number=1, repeat=40))


def main(argv: Sequence[str] | None = None) -> None:
    options = grid_arguments(__doc__, CONTENDERS, members=(1, 64)).parse_args(argv)
    print_setting("cpu", ("numba", "torch", "lightning", "scikit-learn", "jax"))
    sgemm = sgemm_rate()
    kernels = {
        pool.get("architecture") or pool["internal_api"]
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    print(
        f"NumPy's BLAS runs its {', '.join(kernels)} kernels. OPENBLAS_CORETYPE, if set, can slow it and lower the bar."
    )
    print(f"sgemm reaches {sgemm:.0f} GFLOP/s on all the cores. mlpkit's rate counts matrix products alone.")
    print("Memory is what training adds to its process at the peak.")

    def rate(cell: Cell, heat: Heat) -> float:
        return 1e-9 * cell.flops / own.seconds if (own := heat.get("fused")) else 0

    columns = {
        "GFLOP/s": lambda *both: figure(rate(*both) or None),
        "Of sgemm": lambda *both: f"{rate(*both) / sgemm:.0%}",
        "MB, fused / best peer": lambda _, heat: " / ".join(
            megabytes(timing and timing.peak) for timing in map(heat.get, ("fused", BEST))
        ),
    }
    found = race(CONTENDERS, grid(options, "cpu", ROWS), options, "µs", 2, columns)
    leads = {cell: lead for cell, heat in found.items() for lead in ratios([heat], BEST, "fused")}
    whole = len(leads) == len(found)
    print_goal(
        "the grid at 4× the best peer as a geometric mean",
        mean_ratio(list(found.values()), BEST, "fused"),
        whole and geometric_mean(leads.values()) >= 4,
    )
    sgemm = max(sgemm, sgemm_rate())  # A busy moment must not lower the bar.
    short = sum(lead < 2 and rate(cell, found[cell]) < 0.75 * sgemm for cell, lead in leads.items())
    print_goal(
        "every cell at 2×, or else at 75% of this machine's sgemm rate",
        f"{short} of {len(leads)} cells are at neither, by the better of two sgemm rates, {sgemm:.0f}",
        whole and not short,
    )


if __name__ == "__main__":
    main()
