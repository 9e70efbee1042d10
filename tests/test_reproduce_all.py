"""`mlpkit reproduce all`. It is one test, so that parallel workers run it only once.

test_install.py checks that a wheel holds the same files.
"""

import csv
from xml.etree import ElementTree

from browser import PHONE, overflows

from mlpkit.cli import main
from mlpkit.reproduce import Lesson
from mlpkit.reproduce.catalogue import catalogue

NOT_TRUE = [
    ("xor", "Qiu 42", "uncheckable"),
    ("decision-tree", "Kwak 11", "refuted"),
    ("circle", "Magdon-Ismail 15", "refuted"),
    ("circle", "Week 03, Architecture", "refuted"),
    ("backprop", "Qiu 43", "uncheckable"),
    ("overfitting", "Week 03, Learning Issues", "uncheckable"),
    ("face-pose", "Examples 10", "uncheckable"),
]


def test_every_claim_figure_and_link(tmp_path, data_folder, visit, monkeypatch):
    for experiment in catalogue().values():
        for name in experiment.data:
            monkeypatch.setenv("MLPKIT_DATA", str(data_folder(name).parent))
    write, out, reduced = Lesson.figure, tmp_path / "out", set()

    def checked(lesson, name, figure, caption):
        assert figure.get_suptitle(), name
        assert caption, name
        for axes in figure.axes:
            assert axes.get_label() == "<colorbar>" or (axes.get_xlabel() and axes.get_ylabel()), name
        if lesson.reduced:
            reduced.add(lesson.experiment.name)
        write(lesson, name, figure, caption)

    monkeypatch.setattr(Lesson, "figure", checked)
    assert main(["reproduce", "all", "--quick", "--out", str(out)]) == 0

    with (out / "claims.csv").open(encoding="utf-8") as file:
        claims = list(csv.DictReader(file))
    assert ",".join(claims[0]) == "experiment,slide,claim,lecture,measured,tolerance,holds,reason"
    assert list(dict.fromkeys(claim["experiment"] for claim in claims)) == list(catalogue())
    judged = [c for c in claims if c["experiment"] not in reduced or c["holds"] != "uncheckable"]
    assert [(c["experiment"], c["slide"], c["holds"]) for c in judged if c["holds"] != "true"] == NOT_TRUE
    assert {claim["experiment"] for claim in judged if claim["holds"] == "true"} == set(catalogue())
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
