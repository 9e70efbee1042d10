"""Time everything that a user calls, beside the peer that they would otherwise use, then list the goals.

Each part is a benchmark of its own, run in a fresh process; see its `--help` for the method and for smaller sizes.
The exit status is 1 if a part failed to run. A missed goal is only reported.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Sequence

from benchmarks.report import GOAL, print_header, print_row

PARTS = {
    "grid": "grid",
    "shapes": "shapes",
    "estimators": "estimators",
    "train": "train",
    "sweep": "sweep",
    "search": "search --searches 1 --spaces same",
    "predict": "predict",
    "read": "reading",
    "detect": "detection",
    "start": "waiting start",
    "compile": "waiting compile",
    "read-only": "waiting read-only",
    "widths": "waiting widths",
}


def run(part: str, *more: str) -> tuple[list[str], bool]:
    """Pass on what a part prints. Give its lines about goals, and whether it ran to its end."""
    module, *words = *f"benchmarks.{PARTS[part]}".split(), *more
    print(f"## {part}: python -m {' '.join([module, *words])}\n", flush=True)
    goals = []
    with subprocess.Popen(
        [sys.executable, "-um", module, *words], stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            if line.startswith(GOAL):
                goals.append(line.strip())
    print()
    return goals, process.returncode == 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    parser.add_argument("--detector", metavar="MODEL", help="what `mlpkit reproduce face-detection` wrote")
    options = parser.parse_args(argv)
    rows, failed = [], False
    for part in options.only:
        if part == "detect" and not options.detector:
            rows.append([part, "-", "SKIPPED: it needs --detector MODEL."])
            continue
        started = time.perf_counter()
        goals, ended = run(part, options.detector) if part == "detect" else run(part)
        failed |= not ended
        lines = (goals or ["See above."]) if ended else [*goals, "FAILED to run."]
        rows += [[part, f"{time.perf_counter() - started:.0f}", line] for line in lines]
    print("## Summary\n")
    print_header(["Part", "Took, s", "Outcome"])
    for row in rows:
        print_row(row)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
