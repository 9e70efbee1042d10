import numpy as np
from browser import PHONE, overflows

from mlpkit.reporting.figures import confusion_matrix
from mlpkit.reporting.page import render


def test_a_page_holds_its_pictures_and_keeps_text_as_text(tmp_path, visit):
    (tmp_path / "own.html").write_text(
        '{% extends "base.html" %}{% block body %}<h1>{{ name }}</h1>{{ plot | picture(name) }}{% endblock %}'
    )
    name = '"><b>é & {{ 1 }}</b>'
    figure = confusion_matrix(np.array([0, 1]), np.array([0, 0]), ["a", "b"])
    (tmp_path / "page.html").write_bytes(render(tmp_path / "own.html", name=name, plot=figure))
    page = visit(tmp_path / "page.html", PHONE)
    assert page.inner_text("h1") == page.get_attribute("img", "alt") == name
    assert page.evaluate("document.images[0].naturalWidth") == figure.bbox.width
    assert not overflows(page)
