"""`fit` off the grid: recipes and shapes drawn from a seed, beside JAX, stacked PyTorch, FANN and scikit-learn.

The units, loss, optimiser and depth are dealt from shuffled decks. The rest is drawn log-uniformly: 2 to 1,024 inputs
and units a layer, 2 to 32 outputs, and 100 to a million rows, rounded to whole batches; with 1, 8, 64 or 256 networks,
and a batch of 1, of all rows or between. That draw is repeated until an epoch is `within_bounds`, and for no other
reason. This favours small jobs, so each case is also dealt one extreme to keep, such as a million rows.

All start from given weights, so an RBF's k-means is not timed. Otherwise times are taken as in `benchmarks.grid`.
Peers do not shuffle a full batch. FANN has only online SGD on `sse`, without ReLU; neither it nor scikit-learn has
an RBF network.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.cells import Cell
from benchmarks.race import BEST, Contender, Heat, arguments, heats, mean_ratio, ratios, text
from benchmarks.report import figure, megabytes, print_goal, print_header, print_row, print_setting

WORK, MEMORY = 2e10, 5e8
NOISE = 0.95  # A ratio from here to 1 is a draw.
DECKS: dict[str, Sequence[Any]] = {
    "hidden": ("sigmoid", "tanh", "relu", "gaussian"),
    "output": ("sigmoid", "linear", "softmax", "softmax"),
    "optimizer": ("sgd", "adam"),
    "depth": (1, 2, 3, 4),
    "kept": (
        *({"rows": rows} for rows in (100, 10**5, 10**6)),
        *({"members": members} for members in (8, 64, 256)),
        *({"width": width} for width in (2, 300, 600, 1024)),
        *({"batch": batch} for batch in (1, math.inf)),
    ),
}
NETWORKS = (1, 8, 64, 256)
ENGINES = ("fused", "autograd")
CONTENDERS = (
    Contender("auto", "mlpkit_fit", {"engine": "auto"}, peer=False, longer=lambda cell: 5),
    *(Contender(e, "mlpkit_fit", {"engine": e}, peer=False, longer=lambda c: 5, probe=True) for e in ENGINES),
    Contender("jax", "jax_scan"),
    Contender("jax-tuned", "jax_scan", {"tuned": True}),
    Contender("torch", "stacked_torch", probe=True),
    Contender("fann", "fann", probe=True),
    Contender("scikit-learn", "scikit_learn", single=True, probe=True),
)


def within_bounds(cell: Cell) -> bool:
    """An epoch has at most WORK operations and MEMORY bytes.

    Beside the products, a unit's value counts as 100 operations, a weight's update as 20 and a layer's step as 20,000.
    """
    units, layers = sum(cell.sizes), len(cell.sizes) - 1
    work = cell.rows * (cell.flops + 100 * units) + cell.steps * (20 * cell.weights + 20_000 * layers)
    floats = 4 * cell.weights + 3 * cell.batch * units + 2 * cell.rows  # State, one batch, and the order.
    data = cell.rows * (cell.sizes[0] + cell.sizes[-1])
    return cell.members * work <= WORK and 4 * (cell.members * floats + data) <= MEMORY


def draw(seed: int, number: int) -> Cell:
    """Case `number`, counted from 0. It does not depend on how many others are drawn."""
    dealt = {}
    for index, (name, deck) in enumerate(DECKS.items()):
        deal, place = divmod(number, len(deck))
        dealt[name] = deck[np.random.default_rng([seed, index, deal]).permutation(len(deck))[place]]
    depth, kept = dealt.pop("depth"), dealt.pop("kept")
    generator = np.random.default_rng([seed, len(DECKS), number])

    def between(low: int, high: int) -> int:
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    while True:
        widths = [between(2, 1024) for _ in range(2 if dealt["hidden"] == "gaussian" else 1 + depth)]
        place = generator.integers(1, len(widths))
        widths[place] = kept.get("width", widths[place])
        rows = kept.get("rows", between(100, 10**6))
        batch = generator.choice([1, between(2, min(rows // 2, 1024)), rows], p=[0.3, 0.6, 0.1])
        batch = int(min(kept.get("batch", batch), rows))
        whole = batch * min(math.ceil(rows / batch), 10**6 // batch)
        members = kept.get("members", int(generator.choice(NETWORKS)))
        rate = min(0.001, 0.05 / max(widths))  # Low enough that nothing diverges.
        cell = Cell((*widths, between(2, 32)), batch, members, whole, rate=rate, **dealt)
        if within_bounds(cell):
            return cell


def describe(cell: Cell) -> list[str]:
    batch = "full" if cell.steps == 1 else f"{cell.batch:,}"
    recipe = f"{'RBF' if cell.hidden == 'gaussian' else cell.hidden}, {cell.output}, {cell.optimizer}"
    return [cell.shape, recipe, f"{cell.rows:,}", batch, str(cell.members)]


def regret(heat: Heat) -> float | None:
    """How many times as long `auto` took as an engine that it passed over, or 1 if it chose well."""
    if not (auto := heat.get("auto")):
        return None
    others = [heat[name] for name in ENGINES if name != auto.form and name in heat]
    return max(1, *(auto.seconds / other.seconds for other in others)) if others and all(others) else None


def print_summary(found: dict[int, Heat]) -> None:
    listed = list(found.values())
    print("\nGeometric means of each one's time over that of auto:\n")
    names = [name for name in (*(c.name for c in CONTENDERS[1:]), BEST) if ratios(listed, name, "auto")]
    for name in names:
        print(f"- {name}: {mean_ratio(listed, name, 'auto')}")

    def worst(values: dict[int, float], reverse: bool) -> str:
        numbers = sorted(values, key=values.__getitem__, reverse=reverse)[:5]
        return ", ".join(f"{figure(values[number], '×')} (case {number})" for number in numbers) or "none"

    leads = {number: ratio for number, heat in found.items() for ratio in ratios([heat], BEST, "auto")}
    regrets = {number: ratio for number, heat in found.items() if (ratio := regret(heat))}
    whole = len(leads) == len(found)
    print()
    print_goal(
        "off the grid, 2.5× the best peer as a geometric mean",
        mean_ratio(listed, BEST, "auto"),
        whole and math.prod(leads.values()) >= 2.5 ** len(leads),
    )
    print_goal(
        f"no case slower than the best peer by more than {1 - NOISE:.0%}",
        f"the worst are {worst(leads, reverse=False)}",
        whole and min(leads.values()) >= NOISE,
    )
    wrong = {number: ratio for number, ratio in regrets.items() if ratio > 1}
    print_goal(
        "engine=auto within 10% of the best engine",
        f"wrong choices in the {len(regrets)} cases compared: {worst(wrong, reverse=True)}",
        len(regrets) == len(found) and max(regrets.values()) <= 1.1,
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments(__doc__, CONTENDERS, seconds=0.1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=24)
    parser.add_argument("--only", nargs="+", type=int, metavar="CASE", help="these cases alone")
    parser.add_argument("--list", action="store_true", help="print the cases and time nothing")
    options = parser.parse_args(argv)
    cells = {number: draw(options.seed, number) for number in options.only or range(options.cases)}
    titles = ["Case", "Shape", "Units, outputs, optimiser", "Rows", "Batch", "Networks"]
    if options.list:
        print_header(titles)
        for number, cell in cells.items():
            print_row([number, *describe(cell)])
        return
    print_setting("cpu", ("numba", "torch", "scikit-learn", "jax"))
    print("Times are µs a network an example; ≈ marks one that a short probe showed to be hopeless.")
    print("GFLOP/s counts matrix products. Memory is what training adds to its process at the peak.\n")
    names = [contender.name for contender in CONTENDERS if contender.name in options.contenders]
    print_header([*titles, *names, "GFLOP/s", "MB, auto / best peer", "Best peer / auto"])
    found = {}
    timings = heats(CONTENDERS, list(cells.values()), options, repeats=2)
    for (number, cell), heat in zip(cells.items(), timings, strict=True):
        found[number], auto, best = heat, heat.get("auto"), heat.get(BEST)
        print_row(
            [
                number,
                *describe(cell),
                *(text(heat, name, 1e6) for name in names),
                figure(auto and 1e-9 * cell.flops / auto.seconds),
                f"{megabytes(auto and auto.peak)} / {megabytes(best and best.peak)}",
                mean_ratio([heat], BEST, "auto"),
            ]
        )
    print_summary(found)


if __name__ == "__main__":
    main()
