"""`mlpkit reproduce`: list the experiments, or run some."""

import math
import os
from argparse import ArgumentParser
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from mlpkit.errors import InputError
from mlpkit.reproduce.catalogue import catalogue


def reproduce(words: Sequence[str]) -> int:
    """The exit status: 1 if a claim is false."""
    parser = ArgumentParser(
        prog="mlpkit reproduce",
        description="Compute the lectures' figures and numbers afresh, and check their claims.",
    )
    parser.add_argument(
        "name", nargs="?", metavar="NAME", help="an experiment, or all; without it, list them"
    )
    parser.add_argument("options", nargs="*", default=[], metavar="key=value", help="vary one experiment")
    parser.add_argument("--out", metavar="DIR", help="by default, runs/lectures/NAME")
    parser.add_argument("--quick", action="store_true", help="run the long experiments at a reduced size")
    args = parser.parse_intermixed_args(words)
    known = catalogue()
    if args.name is None:
        width = max(map(len, known))
        for name, experiment in known.items():
            keys = ", ".join(experiment.keys())
            print(f"{name:{width}}  {experiment.title}" + f" ({keys})" * bool(keys))
        print("\nRun one with `mlpkit reproduce NAME [key=value...] --out DIR`, or every one with NAME all.")
        return 0

    name = args.name.lower().replace("_", "-")
    if name != "all" and name not in known:
        guess = "".join(f" Did you mean {close}?" for close in get_close_matches(name, [*known, "all"], 1))
        raise InputError(f"There is no experiment {args.name!r:.60}.{guess} `mlpkit reproduce` lists them.")
    if name == "all" and args.options:
        raise InputError(f"Only one experiment at a time can be varied, got all and {args.options[0]!r:.60}.")
    folder = Path(os.path.expanduser(args.out or f"runs/lectures/{name}"))  # noqa: PTH111  As in cli.py.
    chosen = list(known.values()) if name == "all" else [known[name]]
    if name == "all" and not args.quick:
        minutes = math.ceil(sum(experiment.seconds for experiment in chosen) / 60)
        print(
            f"{len(chosen)} experiments take about {minutes} min on two cores. --quick is shorter.",
            flush=True,
        )

    from mlpkit.reproduce.runner import run

    return run(chosen, args.options, folder, args.quick)
