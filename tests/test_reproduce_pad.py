"""The pad on the digits page, under a real mouse. One test shares one training among all drawings."""

import base64
import io

import numpy as np
import torch
from browser import PHONE
from PIL import Image

from mlpkit import load
from mlpkit.cli import main
from mlpkit.data.handwriting import coverage


def arc(x, y, across, up, start, end):
    """Degrees run clockwise from the right, as y runs down."""
    angles = np.radians(np.linspace(start, end, 9))
    return list(zip(x + across * np.cos(angles), y + up * np.sin(angles), strict=True))


# Strokes within a unit square.
DIGITS = [
    [arc(0.5, 0.5, 0.3, 0.5, -90, -450)],
    [[(0.55, 0), (0.45, 1)]],
    [[*arc(0.5, 0.25, 0.27, 0.25, 190, 390), (0.2, 1), (0.85, 1)]],
    [arc(0.45, 0.23, 0.28, 0.23, 210, 450) + arc(0.45, 0.73, 0.33, 0.27, 270, 510)],
    [[(0.45, 0), (0.15, 0.62), (0.85, 0.62)], [(0.65, 0.3), (0.62, 1)]],
    [[(0.8, 0), (0.28, 0), (0.24, 0.45), *arc(0.47, 0.7, 0.32, 0.3, 250, 510)]],
    [[(0.62, 0), (0.33, 0.25), *arc(0.5, 0.75, 0.29, 0.25, 180, -180)]],
    [[(0.15, 0), (0.85, 0), (0.4, 1)]],
    [arc(0.5, 0.23, 0.25, 0.23, 90, 450), arc(0.5, 0.73, 0.3, 0.27, -90, 270)],
    [[*arc(0.48, 0.25, 0.27, 0.25, 0, -360), (0.75, 0.75), (0.6, 1), (0.25, 0.97)]],
]
# Left, top and side, as shares of the pad.
PLACES = {"large": (0.1, 0.1, 0.8), "off-centre": (0.5, 0.03, 0.5), "small": (0.02, 0.72, 0.25)}


def draw(page, strokes, left, top, side):
    page.evaluate("document.getElementById('pad-clear').click()")
    pad = page.locator("#pad")
    pad.scroll_into_view_if_needed()
    box = pad.bounding_box()
    for stroke in strokes:
        start, *rest = (np.array(stroke) * side + (left, top)) * box["width"] + (box["x"], box["y"])
        page.mouse.move(*start)
        page.mouse.down()
        for point in rest:
            page.mouse.move(*point)
        page.mouse.up()


def shown(page):
    return page.evaluate(
        """() => ({
            bits: [...document.querySelectorAll("#pad-bits div")].map(cell => cell.className === "on"),
            outputs: [...document.querySelectorAll("#pad-outputs progress")].map(bar => bar.value),
            answer: document.getElementById("pad-answer").value,
            picture: document.getElementById("pad").toDataURL().split(",")[1],
        })"""
    )


def answer_as_in_python(page, model):
    seen = shown(page)
    picture = Image.open(io.BytesIO(base64.b64decode(seen["picture"])))
    (part,), bits = model.parts, torch.tensor([seen["bits"]]).float()
    # A cell that is half ink may round either way.
    shares = coverage(torch.tensor(np.array(picture)[None, ..., 3]).float(), 9, 9).flatten(1)
    assert ((part.encoding.encode([picture]) == bits) | ((shares - 0.5).abs() < 1e-4)).all()
    outputs = part.network(bits)[0].detach().numpy()
    np.testing.assert_allclose(seen["outputs"], outputs, atol=1e-4)
    assert seen["answer"] == str(outputs.argmax())
    return int(seen["answer"])


def test_the_pad_reads_digits_of_any_size_and_place_as_python_does(tmp_path, visit):
    assert main(["reproduce", "digits", "--out", str(tmp_path)]) == 0
    model, page = load(tmp_path / "digits.safetensors"), visit(tmp_path / "index.html")
    for name, place in PLACES.items():
        answers = []
        for strokes in DIGITS:
            draw(page, strokes, *place)
            answers.append(answer_as_in_python(page, model))
        assert (np.array(answers) == np.arange(10)).sum() >= 8, (name, answers)

    for strokes in ([[(0.5, 0.5)]], [[(0.5, 0.5), (1.2, 0.5)]]):  # A dot, and a line that leaves the pad.
        draw(page, strokes, 0, 0, 1)
        answer_as_in_python(page, model)
    page.click("#pad-clear")
    blank = shown(page)
    assert not (any(blank["bits"]) or any(blank["outputs"]) or blank["answer"])

    phone = visit(tmp_path / "index.html", PHONE)
    draw(phone, DIGITS[0], *PLACES["large"])
    assert answer_as_in_python(phone, model) == 0
