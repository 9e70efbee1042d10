"""`mlpkit diagnose`: its arguments. Nothing here imports torch, so that help comes at once."""

import os
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from mlpkit.importing import lasting_imports


def diagnose(words: Sequence[str]) -> int:
    """The exit status, which is 0 whatever is found."""
    parser = ArgumentParser(
        prog="mlpkit diagnose",
        description="Go through the troubleshooting checklist for a run, and try a remedy for each finding.",
    )
    parser.add_argument("run", metavar="RUN", help="the folder that has results.csv")
    parser.add_argument("--trial", type=int, metavar="N", help="by default, the chosen one")
    parser.add_argument("--data", metavar="PATH", help="where the run's task.path is now, if it has moved")
    parser.add_argument(
        "--all-rows", action="store_true", help="name every row of a finding, not the first 20"
    )
    parser.add_argument(
        "--trust", action="store_true", help="run the code that the folder names as task or model"
    )
    args = parser.parse_args(words)

    with lasting_imports():
        from mlpkit.sweeps.commands.examination import examine

    run = Path(os.path.expanduser(args.run))  # noqa: PTH111  As in cli.py.
    for text in examine(run, args.trial, args.data, args.trust, args.all_rows):
        print(text, flush=True)
    return 0
