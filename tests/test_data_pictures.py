import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps
from sklearn.svm import SVC

from mlpkit.data import pictures
from mlpkit.data.digits import BITS, digits
from mlpkit.data.pixels import Pixels
from mlpkit.errors import InputError

STROKES = {
    0: [(5, 0), (2, 2), (2, 8), (5, 10), (8, 8), (8, 2), (5, 0)],
    2: [(2, 2), (4, 0), (7, 1), (7, 4), (2, 10), (9, 10)],
    3: [(2, 1), (5, 0), (7, 2), (4, 4), (8, 6), (7, 9), (5, 10), (2, 9)],
    6: [(6, 0), (3, 3), (2, 8), (5, 10), (8, 8), (7, 6), (3, 6)],
}
PHOTO = np.random.default_rng(0).integers(0, 256, (30, 32), np.uint8)


def draw(digit, canvas=(200, 200), corner=(20, 20), size=160, pen=22, mode="L", paper="white", ink="black"):
    image = Image.new(mode, canvas, paper)
    points = [(corner[0] + x * size / 10, corner[1] + y * size / 10) for x, y in STROKES[digit]]
    ImageDraw.Draw(image).line(points, ink, pen, joint="curve")
    return image


@pytest.fixture(scope="module")
def reader():
    task = digits()
    return SVC().fit(task.x[task.train], task.y[task.train])


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"canvas": (640, 200), "corner": (590, 8), "size": 40, "pen": 5},
        {"canvas": (900, 900), "size": 800, "pen": 2},
        {"canvas": (28, 28), "corner": (4, 4), "size": 20, "pen": 2, "paper": "black", "ink": "white"},
        {"mode": "RGB", "paper": "lightyellow", "ink": "blue", "pen": 6},
        {"mode": "RGBA", "paper": (0, 0, 0, 0), "ink": "black"},
        {"mode": "RGBA", "paper": (0, 0, 0, 0), "ink": "white"},
        {"mode": "1"},
    ],
    ids=[
        "plain",
        "small-in-a-corner",
        "hairline",
        "negative",
        "colour",
        "clear",
        "white-on-clear",
        "one-bit",
    ],
)
def test_drawn_digits_are_read_whatever_their_style(reader, style):
    drawings = [draw(digit, **style) for digit in STROKES]
    assert reader.predict(BITS.encode(drawings)).tolist() == list(STROKES)
    assert reader.predict(BITS.encode([np.asarray(image) for image in drawings])).tolist() == list(STROKES)


def test_bits_do_not_depend_on_place_polarity_or_neighbours():
    plain = BITS.encode(draw(3))
    assert torch.equal(BITS.encode(ImageOps.invert(draw(3))), plain)
    assert torch.equal(BITS.encode([draw(0, pen=1), draw(3), draw(2, canvas=(190, 250))])[1:2], plain)
    assert torch.equal(BITS.encode(draw(3, canvas=(500, 300), corner=(320, 100))), plain)


@pytest.mark.parametrize("place", [np.s_[7, 9], np.s_[7, 2:18], np.s_[2:18, 9]])
def test_a_dot_or_a_line_gives_some_bits(place):
    picture = np.zeros((20, 20))
    picture[place] = 1
    assert BITS.encode(picture).any()


def test_every_form_of_a_picture_gives_the_same_row(tmp_path):
    image, pixels = Image.fromarray(PHOTO), Pixels(30, 32)
    image.save(tmp_path / "plain.png")
    Image.fromarray(PHOTO.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    colour = np.asarray(image.convert("RGB"))
    forms = [
        *(tmp_path / name for name in ("plain.png", "deep.png", "turned.png")),
        str(tmp_path / "plain.png"),
        *(image.convert(mode) for mode in ("L", "P", "RGB", "RGBA", "CMYK")),
        *(PHOTO / 255, PHOTO.tolist(), colour, torch.tensor(colour).permute(2, 0, 1), PHOTO[None]),
    ]
    wanted = torch.tensor((PHOTO - PHOTO.mean()) / PHOTO.std() / 4).float().view(1, 960)
    for form in forms:
        torch.testing.assert_close(pixels.encode(form), wanted)
    torch.testing.assert_close(pixels.encode(forms[:-1]), wanted.expand(len(forms) - 1, -1))
    larger = pixels.encode(image.resize((128, 120), Image.Resampling.NEAREST))
    assert torch.cosine_similarity(larger, wanted) > 0.9
    assert pixels.encode([]).shape == (0, 960)
    assert not pixels.encode(np.full((77, 91), 0.1)).any()


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (np.zeros((9, 9)), "blank"),
        (np.full((9, 9), np.nan), "NaN"),
        (np.arange(81), r"got \(81,\)"),
        ([0, 1, 0], r"got \(3,\)"),
        (np.ones((2, 9, 9, 9)), "height, width, channels"),
        (np.eye(81)[:3], "flattened"),
        (None, "a path, a PIL image or an array"),
        ("no-such.png", "no-such.png as a picture: No such file"),
        (__file__, "as a picture: it is damaged"),
    ],
)
def test_what_is_no_picture_is_refused(raw, message):
    with pytest.raises(InputError, match=message):
        BITS.encode(raw)


def test_a_cut_or_huge_file_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "photo.png"
    Image.fromarray(PHOTO).save(path)
    path.write_bytes(path.read_bytes()[:400])
    with pytest.raises(InputError, match=r"photo\.png as a picture: .*truncated"):
        BITS.encode(path)
    monkeypatch.setattr(pictures, "MAX_PIXELS", 900)
    with pytest.raises(InputError, match="over 900 pixels"):
        BITS.encode(path)


def test_sixteen_bits_survive_a_transparent_value(tmp_path):
    Image.fromarray(np.array([[0, 300, 60_000]], np.uint16)).save(tmp_path / "deep.png", transparency=0)
    assert next(pictures.grey_batches(tmp_path / "deep.png")).tolist() == [[[0, 300, 60_000]]]


def test_a_refused_picture_is_named_with_our_own_reason(tmp_path):
    Image.fromarray(np.full((2, 2), np.nan, np.float32)).save(tmp_path / "gaps.tif")
    (tmp_path / "vast.pgm").write_bytes(b"P5 20000 20000 255 ")
    for name, reason in (("gaps.tif", "NaN"), ("vast.pgm", "over 80,000,000 pixels")):
        with pytest.raises(InputError, match=f"{name}.*{reason}"):
            next(pictures.grey_batches(tmp_path / name))
