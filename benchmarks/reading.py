"""Reading a CSV file in a warm process: `read_table` beside the faster of `pandas.read_csv`'s C and Arrow engines.

mlpkit also works out the file's layout and each column's type, and numbers the labels; pandas does not.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import csv

from benchmarks.meters import Cost, call_cost
from benchmarks.report import print_duels, print_lead, print_setting
from mlpkit.data.tables.reading import read_table

TARGET = "label"


def made_up(rows: int, numbers: int = 8, seed: int = 0) -> pd.DataFrame:
    """Columns of numbers, two of categories, and one of three classes that depends on the numbers."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, numbers)).round(4)
    return (
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(
            colour=generator.choice(["red", "green", "blue"], rows),
            region=generator.choice([f"zone {letter}" for letter in "ABCDEFGHIJKL"], rows),
            **{
                TARGET: np.array(["low", "middle", "high"])[
                    np.digitize(x[:, 0] * x[:, 1] + x[:, 2], [-0.5, 0.5])
                ]
            },
        )
    )


def write(frame: pd.DataFrame, path: Path) -> Path:
    csv.write_csv(pyarrow.Table.from_pandas(frame), path, csv.WriteOptions(quoting_style="none"))
    return path


def duels(rows: int, repeats: int, folder: Path) -> Iterator[tuple[str, Cost, Cost]]:
    readers = [
        partial(read_table, target=TARGET),
        *(partial(pd.read_csv, engine=e) for e in ("c", "pyarrow")),
    ]
    for read in readers:
        read(write(made_up(100), folder / "warm.csv"))
    for count, numbers in ((1000, 8), (rows // 10, 8), (rows, 8), (rows // 200, 1000)):
        path = write(made_up(count, numbers), folder / f"{count}-{numbers}.csv")
        ours, *theirs = (call_cost(partial(read, path), repeats) for read in readers)
        yield (
            f"{count:,} rows, {numbers + 3:,} columns, {path.stat().st_size / 1e6:.1f} MB",
            ours,
            min(theirs),
        )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**6, help="of the longest table")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(argv)
    print_setting("cpu", ("pandas", "pyarrow"))
    with tempfile.TemporaryDirectory() as folder:
        print_lead(
            "reading a table", print_duels("pandas", duels(options.rows, options.repeats, Path(folder)))
        )


if __name__ == "__main__":
    main()
