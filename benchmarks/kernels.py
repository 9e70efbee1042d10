"""Compile the Triton kernels for Ampere and Hopper, with no GPU present, and report what they need.

Each of the grid's shapes is compiled online and in batches of 32, with the grid's recipe. Further rows turn on
every other branch of the kernels. The exit status is 1 if one needs more shared memory than a card has, or
spills so much that it should have gone to autograd.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from benchmarks.report import print_header, print_row
from mlpkit import MLP, RBF
from mlpkit.engines import Recipe
from mlpkit.engines.fused.cuda import kernel
from mlpkit.engines.fused.cuda.compiled import compile_for, resources
from mlpkit.engines.fused.cuda.cuts import cut_for
from mlpkit.engines.fused.cuda.layout import lay_out
from mlpkit.networks import Network, Population
from mlpkit.networks.fields import tiles

SHARED_BYTES = 99 * 1024  # The least that a card of capability 8.0 or later gives one program.
SPILLED_BYTES = 2048


class Variant(NamedTuple):
    network: Network
    batch_size: int
    optimizer: str = "sgd"
    loss: str = "sse"
    note: str = ""
    dtype: str = "fp32"


GRID = ([2, 32, 10], [81, 120, 10], [960, 3, 4], [203, 80, 26])
DROPOUT = {"dropout": 0.1, "input_dropout": 0.1}
VARIANTS = [Variant(MLP(sizes), batch_size) for batch_size in (1, 32) for sizes in GRID] + [
    Variant(MLP([2, 32, 9, 1], "tanh", **DROPOUT), 1, "adam", "cross_entropy", "tanh, dropout"),
    Variant(
        MLP(GRID[1], "relu", "softmax", **DROPOUT), 100, "adam", "cross_entropy", "ReLU, softmax, dropout"
    ),
    Variant(MLP([2, 10], output="softmax"), 3, "sgd", "sse", "softmax, float64", "fp64"),
    Variant(MLP([16, 4, 1], fields=tiles((4, 4), (2, 2))), 1, note="fields"),
    Variant(MLP([400, 64, 1], fields=4 * tiles((20, 20), (5, 5))), 32, "adam", note="fields"),
    Variant(RBF(GRID[0]), 1, note="RBF"),
    Variant(RBF(GRID[1], "tanh"), 32, "adam", note="RBF"),
]


def measure(number: int, capability: int) -> dict[str, Any]:
    network, batch_size, optimizer, loss, note, dtype = VARIANTS[number]
    cut = cut_for(network.sizes, batch_size, optimizer == "adam", dtype == "fp64")
    assert cut, f"{network.sizes} must fit the chip"
    layout, _ = lay_out(Population([network]), Recipe(network.output, loss, optimizer, batch_size), cut)
    train = resources(compile_for(kernel.train, replace(layout, penalty=bool(note)), cut, capability, dtype))
    score = resources(compile_for(kernel.score, layout.for_scoring(), cut, capability, dtype))
    return {"cut": cut, "train": train, "score": score}


def main() -> None:
    jobs = [(number, capability) for number in range(len(VARIANTS)) for capability in (80, 90)]
    print_header(
        ["Network", "Batch", "Card", "Rows a pass", "Warps", "Registers", "Spilled bytes", "Shared bytes"]
    )
    too_much = False
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        for (number, capability), found in zip(
            jobs, pool.map(measure, *zip(*jobs, strict=True)), strict=True
        ):
            variant, cut = VARIANTS[number], found["cut"]
            name = ", ".join(
                filter(None, ["-".join(map(str, variant.network.sizes)), variant.optimizer, variant.note])
            )
            print_row(
                [
                    name,
                    *map(
                        str,
                        (
                            variant.batch_size,
                            f"sm_{capability}",
                            cut.rows,
                            cut.warps,
                            *found["train"].values(),
                        ),
                    ),
                ]
            )
            for needs in (found["train"], found["score"]):
                too_much |= needs["shared"] > SHARED_BYTES or needs["spilled"] > SPILLED_BYTES
    sys.exit(int(too_much))


if __name__ == "__main__":
    main()
