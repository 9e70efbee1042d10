"""How long a user waits before any training, as whole processes.

start      help and config errors beside a stock Hydra and Lightning program's, and a small run beside the imports
compile    a small run from a new copy of the package with empty caches, beside the same run again
read-only  the same, from a copy that cannot be written to
widths     the same as compile, for a sweep over 20 widths
"""

import argparse
import compileall
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path

import mlpkit
from benchmarks.meters import TRAIN, Cost, python
from benchmarks.report import figure, print_duels, print_goal, print_setting

SMALL = ("task=digits", "train.epochs=10", "device=cpu")
WIDTHS = ("-m", *SMALL, "model.hidden=range(3,200,10)")
STOCK = ("-m", "benchmarks.stock_trial")
# Root may write anywhere, unless it gives up that right.
AS_A_USER = ("setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override")


def start(folder: Path, repeats: int) -> None:
    def best(*words: str, status: int = 0) -> Cost:
        return min(python(*words, status=status) for _ in range(repeats))

    def out() -> str:
        return f"out='{folder / str(next(numbers))}'"

    numbers = count()
    python(*TRAIN, *SMALL, out())
    helped, refused = best(*STOCK, "--help"), best(*STOCK, "hiden=3", status=1)
    quick = [
        ("`mlpkit --help`", best("-m", "mlpkit", "--help"), helped),
        ("an unknown key", best(*TRAIN, "model.hiden=3", out(), status=2), refused),
        ("a wrong value", best(*TRAIN, "optim.lr=fast", out(), status=2), refused),
    ]
    small = min(python(*TRAIN, *SMALL, out()) for _ in range(repeats))
    imports = best("-c", "import torch, lightning")
    print_duels("Stock", [*quick, ("a small run, beside `import torch, lightning`", small, imports)])
    print_goal(
        "help and a config error under 1 s",
        ", ".join(f"{figure(ours.seconds)} s for {job}" for job, ours, _ in quick),
        all(ours.seconds < 1 for _, ours, _ in quick),
    )
    more = small.seconds - imports.seconds
    print_goal("a small run at most 2 s more than importing torch and Lightning", f"{more:+.2f} s", more <= 2)


def first_run(folder: Path, job: str, words: Sequence[str], writable: bool = True) -> None:
    package = folder / "site" / "mlpkit"
    shutil.copytree(Path(mlpkit.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(package, quiet=1)  # As pip does.
    files, wrapper = {package, *package.rglob("*")}, ()
    if not writable:
        for path in files:
            path.chmod(path.stat().st_mode & ~0o222)
        wrapper = AS_A_USER if os.geteuid() == 0 else ()
    places = {
        "PYTHONPATH": os.pathsep.join(map(str, (package.parent, Path(__file__).parents[1]))),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "NUMBA_CACHE_DIR": "",
    }
    cold, warm = (
        python(*TRAIN, *words, f"out={name}", cwd=folder, wrapper=wrapper, **places)
        for name in ("cold", "warm")
    )
    if not writable and set(package.rglob("*")) - files:
        sys.exit("The copy of the package could be written to after all, so this shows nothing.")
    print_duels("Again", [(job, cold, warm)])
    said, again = ("compiling" in cost.printed.lower() for cost in (cold, warm))
    more = cold.seconds - warm.seconds
    print_goal(
        f"{job} compiles for under 15 s, and says so",
        f"{more:.1f} s more than the second run, {'' if said else 'not '}announced"
        + ", and it compiles again" * again,
        more < 15 and said and not again,
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {
        "start": lambda folder: start(folder, options.repeats),
        "compile": partial(first_run, job="a first run", words=SMALL),
        "read-only": partial(
            first_run, job="a first run from a read-only folder", words=SMALL, writable=False
        ),
        "widths": partial(first_run, job="a first sweep over 20 widths", words=WIDTHS),
    }
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--repeats", type=int, default=2, help="for start; the best counts")
    options = parser.parse_args(argv)
    print_setting("cpu", ("torch", "numba", "lightning", "hydra-core"))
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder))


if __name__ == "__main__":
    main()
