"""`mlpkit reproduce all` from an installed wheel. It is one test, so that parallel workers run it only once."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from browser import PHONE, overflows

from mlpkit.reproduce.catalogue import catalogue

ROOT = Path(__file__).parents[1]
SHIPPED = ("mlpkit", "conf", "experiments", "hydra_plugins")
NOT_TRUE = [
    ("xor", "Qiu 42", "uncheckable"),
    ("decision-tree", "Kwak 11", "refuted"),
    ("circle", "Magdon-Ismail 15", "refuted"),
    ("circle", "Week 03, Architecture", "refuted"),
    ("backprop", "Qiu 43", "uncheckable"),
    ("overfitting", "Kwak 23", "refuted"),
    ("overfitting", "Week 03, Learning Issues", "refuted"),
    ("face-pose", "Examples 10", "uncheckable"),
]
# The command, from the installed package, with every figure checked on its way to the page.
COMMAND = """
import sys
import mlpkit.experiments
from mlpkit.cli import main
from mlpkit.reproduce import Lesson

assert mlpkit.experiments.__file__.startswith(sys.argv[1])
write = Lesson.figure

def checked(lesson, name, figure, caption):
    assert figure.get_suptitle() and caption, name
    for axes in figure.axes:
        assert axes.get_label() == "<colorbar>" or (axes.get_xlabel() and axes.get_ylabel()), name
    write(lesson, name, figure, caption)

Lesson.figure = checked
sys.exit(main(["reproduce", "all", "--out", "out"]))
"""


def install(folder):
    source, site = folder / "source", folder / "site"
    for name in SHIPPED:
        shutil.copytree(
            ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--no-cache-dir"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, source], check=True
    )
    shutil.rmtree(source)
    return site


def test_every_claim_figure_and_link(tmp_path, data_folder, visit):
    for experiment in catalogue().values():
        for name in experiment.data:
            data_folder(name)
    site, out = install(tmp_path), tmp_path / "out"
    environment = os.environ | {"PYTHONPATH": str(site), "MLPKIT_DATA": str(data_folder("faces").parent)}
    command = [sys.executable, "-W", "error", "-c", COMMAND, str(site)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout

    with (out / "claims.csv").open(encoding="utf-8") as file:
        claims = list(csv.DictReader(file))
    assert ",".join(claims[0]) == "experiment,slide,claim,lecture,measured,tolerance,holds,reason"
    assert list(dict.fromkeys(claim["experiment"] for claim in claims)) == list(catalogue())
    assert [(c["experiment"], c["slide"], c["holds"]) for c in claims if c["holds"] != "true"] == NOT_TRUE
    assert all(c["slide"] and c["measured"] and bool(c["reason"]) == (c["holds"] != "true") for c in claims)

    page = visit(out / "index.html", PHONE)
    assert not overflows(page)
    assert page.locator(".claims tbody tr").count() == len(claims)
    assert page.locator(".slip").count() == sum(claim["holds"] == "refuted" for claim in claims)
    assert all(page.locator(f"#{name} img").count() for name in catalogue())
    drawn = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
    assert drawn == [True] * len(list(out.glob("figures/*.svg")))
    for link in page.evaluate("[...document.links].map(link => link.getAttribute('href'))"):
        assert page.locator(link).count() == 1 if link.startswith("#") else (out / link).is_file()
        assert not link.endswith(".svg") or ElementTree.parse(out / link).getroot().tag.endswith("svg")
