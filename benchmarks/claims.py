"""Write docs/claims.md, the table of lecture against measured, from the claims.csv of full runs."""

import argparse
import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.cells import cores
from benchmarks.report import processor

COLUMNS = ("slide", "claim", "lecture", "measured", "tolerance", "holds")
LONGEST = 90  # Of a measurement. One for each of many seeds is cut short.
OPENING = """\
# Lecture against measured

`make reproduce` writes this page, here on {machine}. [The lectures](lectures.md) explains the verdicts:
{tally}.

| Experiment | Slide | What is measured | The lecture | Measured | Test | Holds |
| --- | --- | --- | --- | --- | --- | --- |
"""


def page(claims: Sequence[dict[str, str]]) -> str:
    tally = ", ".join(
        f"{count} {verdict}" for verdict, count in Counter(c["holds"] for c in claims).most_common()
    )
    opening = OPENING.format(machine=f"{cores()} cores of an {processor()}", tally=tally)
    return opening + "".join(f"| {' | '.join(_cells(claim))} |\n" for claim in claims)


def _cells(claim: dict[str, str]) -> Iterable[str]:
    measured = claim["measured"]
    shown = claim | {
        "measured": measured
        if len(measured) <= LONGEST
        else f"{measured[:LONGEST].rpartition(',')[0]}, ...]",
        "holds": ": ".join(filter(None, (claim["holds"], claim["reason"]))),
    }
    # A spreadsheet's guard against formulas is not wanted here.
    return (shown[name].removeprefix("'").replace("|", r"\|") for name in ("experiment", *COLUMNS))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="CLAIMS")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs/claims.md")
    options = parser.parse_args(argv)
    claims = [row for path in options.files for row in csv.DictReader(path.read_text("utf-8").splitlines())]
    options.out.write_text(page(claims), "utf-8")


if __name__ == "__main__":
    main()
