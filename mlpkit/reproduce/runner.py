"""Run experiments, and write their page and claims.csv."""

import io
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, fields
from pathlib import Path

import matplotlib.style

from mlpkit.data.downloads import data_root, locate
from mlpkit.errors import InputError
from mlpkit.files import write_whole
from mlpkit.reporting.page import render
from mlpkit.reproduce import options
from mlpkit.reproduce.catalogue import Experiment
from mlpkit.reproduce.charts import STYLE
from mlpkit.reproduce.claims import VERDICTS, Claim
from mlpkit.reproduce.lesson import Lesson
from mlpkit.spreadsheet import write_rows

PAGE, CLAIMS = "index.html", "claims.csv"
COLUMNS = [field.name for field in fields(Claim)]
# What shows that a file is an earlier run's, and so may be replaced.
MARKS = {PAGE: '<h1 id="reproduced">', CLAIMS: ",".join(COLUMNS)}


def run(experiments: Sequence[Experiment], words: Sequence[str], folder: Path, quick: bool = False) -> int:
    """The exit status: 1 if a claim is false. Of several experiments, one that lacks its data is passed over."""
    _check_folder(folder)
    lessons = []
    for experiment in experiments:
        started = time.perf_counter()
        lessons.append(lesson := _teach(experiment, words, folder, quick, alone=len(experiments) == 1))
        outcome = f"not run. {lesson.skipped}" if lesson.skipped else _tally(lesson.claims)
        print(f"{experiment.name}: {outcome} ({time.perf_counter() - started:.1f} s)", flush=True)

    claims = [claim for lesson in lessons for claim in lesson.claims]
    table = io.StringIO(newline="")
    write_rows(table, [COLUMNS, *map(astuple, claims)])
    write_whole(folder / CLAIMS, table.getvalue())
    template = Path(__file__).with_name("templates") / "lectures.html"
    write_whole(folder / PAGE, render(template, lessons=lessons, claims=claims, tally=_tally(claims)))

    false = [claim for claim in claims if claim.holds == "false"]
    for claim in false:
        print(f"false: {claim.experiment}: {claim.claim}: {claim.measured}, not {claim.tolerance}")
    print(f"Claims: {_tally(claims)}. Open {folder / PAGE}")
    return int(bool(false))


def _teach(experiment: Experiment, words: Sequence[str], folder: Path, quick: bool, alone: bool) -> Lesson:
    function = experiment.load()
    varied = options.parse(function, words)
    keys = options.spelled(options.defaults(function))
    lesson = Lesson(experiment, folder, options.spelled(varied), keys, quick)
    try:
        for name in experiment.data:
            locate(name, data_root())
    except InputError as error:
        if alone:
            raise
        lesson.skipped = str(error)
        lesson.uncheckable("", "Every claim of this experiment", "", f"Not run. {error}")
        return lesson
    with matplotlib.style.context(["default", STYLE]):
        function(lesson, **varied)
    return lesson


def _check_folder(folder: Path) -> None:
    for name, mark in MARKS.items():
        try:
            foreign = (folder / name).exists() and mark.encode() not in (folder / name).read_bytes()
        except OSError as error:
            raise InputError(f"Cannot use {folder / name}: {error.strerror}. Give another --out.") from error
        if foreign:
            raise InputError(f"{folder / name} is not from mlpkit reproduce. Move it, or give another --out.")


def _tally(claims: Sequence[Claim]) -> str:
    counts = Counter(claim.holds for claim in claims)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
