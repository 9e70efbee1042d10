"""Train a small detector on drawn faces from the command line, and use it as people do."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image, ImageDraw, ImageFilter
from safetensors import safe_open

from mlpkit import MLP, InputError, Part, Predictor, Task
from mlpkit.cli import main
from mlpkit.detection import load_detector, save_detector, train_detector

PLACES = [(30, 40, 48), (150, 50, 108)]  # x, y and side of each crop in the scene.


def face(rng, side=36):
    picture = Image.new("L", (144, 144), int(rng.integers(60, 120)))
    pen, ink = ImageDraw.Draw(picture), int(rng.integers(50))
    pen.ellipse((24, 10, 120, 130), int(rng.integers(170, 240)))
    for box in ((41, 45, 61, 59), (83, 45, 103, 59), (54, 91, 90, 101)):
        pen.ellipse(list(box + rng.integers(-2, 3, 4)), ink)
    return picture.resize((side, side))


def scenery(rng):
    coarse = Image.fromarray(rng.integers(256, size=(20, 30), dtype=np.uint8))
    return coarse.resize((300, 200), Image.Resampling.BICUBIC).filter(ImageFilter.SMOOTH)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("detection"), np.random.default_rng(0)
    for name, draw, count in (("faces", face, 30), ("sceneries", scenery, 6)):
        (folder / name).mkdir()
        for number in range(count):
            draw(rng).save(folder / name / f"{number}.png")
    words = ["detect", "train", folder / "faces", folder / "sceneries", "--effort", 0.004, "--out", folder]
    assert main(list(map(str, words))) == 0
    scene = scenery(rng)
    for x, y, side in PLACES:
        scene.paste(face(rng, side), (x, y))
    scene.save(folder / "scene.png")
    return folder


@pytest.fixture
def detect(folder, capsys):
    def run(*words, model=folder):
        capsys.readouterr()
        status = main(["detect", str(model), *map(str, words)])
        out, err = capsys.readouterr()
        return status, list(csv.reader(io.StringIO(out))), err.splitlines()

    return run


def assert_on_the_faces(boxes):
    """The two best boxes are the middle 72% of the two crops."""
    for box, (x, y, side) in zip(sorted(np.array(boxes, float)[:2, :4].tolist()), PLACES, strict=True):
        np.testing.assert_allclose(
            box, np.array([x, y, 0, 0]) + side * np.array([5, 5, 26, 26]) / 36, atol=side / 7
        )


def test_boxes_are_printed_and_drawn(detect, folder, tmp_path):
    (tmp_path / "copy.png").write_bytes((folder / "scene.png").read_bytes())
    status, rows, errors = detect(folder / "scene.png", "--draw", tmp_path, folder / "scene.png")
    assert (status, errors, rows[0]) == (0, [], ["image", "x", "y", "width", "height", "score"])
    assert {row[0] for row in rows[1:]} == {str(folder / "scene.png")}
    assert_on_the_faces([row[1:] for row in rows[1:]])
    assert 0 < float(rows[2][5]) <= float(rows[1][5]) <= 1
    for name in ("scene.png.faces.png", "scene.png.2.faces.png"):
        with Image.open(tmp_path / name) as drawn, Image.open(folder / "scene.png") as scene:
            assert drawn.getpixel((int(rows[1][1]), int(rows[1][2]))) == (0, 255, 64)
            assert drawn.getpixel((299, 199)) == (scene.getpixel((299, 199)),) * 3
    assert {row[0] for row in detect(tmp_path)[1][1:]} == {str(tmp_path / "copy.png")}
    assert len(detect(folder / "scene.png", "--threshold", 1)[1]) == 1


def test_only_its_own_drawings_are_skipped_or_replaced(detect, folder, tmp_path):
    scene = (folder / "scene.png").read_bytes()
    names = ["a.png", "a.png.faces.png"]
    for name in names:
        (tmp_path / name).write_bytes(scene)
    for _ in range(2):
        status, rows, _ = detect(tmp_path, "--draw", tmp_path)
        assert (status, {row[0] for row in rows[1:]}) == (0, {str(tmp_path / name) for name in names})
        assert (tmp_path / names[1]).read_bytes() == scene
        drawn = {"a.png.2.faces.png", "a.png.faces.png.faces.png"}
        assert {file.name for file in tmp_path.iterdir()} == {*names, *drawn}


def test_a_drawing_that_cannot_be_saved_is_named_and_the_rest_go_on(detect, folder, tmp_path):
    long = tmp_path / f"{'a' * 250}.png"
    long.write_bytes((folder / "scene.png").read_bytes())
    status, rows, (error,) = detect(long, folder / "scene.png", "--draw", tmp_path)
    assert (status, long.name in error, rows[-1][0]) == (2, True, str(folder / "scene.png"))
    assert (tmp_path / "scene.png.faces.png").is_file()
    status, rows, (error,) = detect(folder / "scene.png", "--draw", long)
    assert (status, rows, "must be a folder" in error) == (2, [], True)


def test_twelve_bits_stored_as_sixteen_are_not_drawn_black(detect, tmp_path):
    Image.fromarray(np.array([[0, 819, 4095]], np.uint16)).save(tmp_path / "deep.png")
    assert detect(tmp_path / "deep.png", "--draw", tmp_path)[0] == 0
    with Image.open(tmp_path / "deep.png.faces.png") as drawn:
        assert np.array(drawn)[0, :, 0].tolist() == [0, 51, 255]


def test_a_name_stays_one_cell_of_text(detect, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "=1,2.png").write_bytes((folder / "scene.png").read_bytes())
    assert {(row[0], len(row)) for row in detect("=1,2.png")[1][1:]} == {("'=1,2.png", 6)}


def test_every_kind_of_picture_gives_the_same_boxes(folder, tmp_path):
    with Image.open(folder / "scene.png") as opened:
        scene = opened.copy()
    turned = Image.Exif()
    turned[0x0112] = 6
    clear = scene.convert("RGBA")
    clear.paste((0, 0, 0, 0), (0, 170, 300, 200))
    scene.convert("RGB").save(tmp_path / "colour.jpg", quality=95)
    scene.convert("CMYK").save(tmp_path / "print.jpg", quality=95)
    scene.convert("RGB").quantize(64).save(tmp_path / "palette.gif")
    clear.save(tmp_path / "clear.png")
    scene.rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=turned, quality=95)
    Image.fromarray(np.array(scene, np.uint16) * 200).save(tmp_path / "deep.png")
    pixels = np.array(scene)
    pictures = [*tmp_path.iterdir(), scene, pixels, pixels / 255, torch.tensor(pixels).repeat(3, 1, 1)]
    found = list(load_detector(folder).detect_each(pictures))
    assert len(found) == 10
    for boxes in found:
        assert_on_the_faces(boxes)


def test_hot_pixels_do_not_hide_the_faces_of_a_dim_picture(folder):
    with Image.open(folder / "scene.png") as scene:
        dim = np.array(scene, np.uint16)
    dim[-1, :3] = 65535, 20000, 3000
    assert_on_the_faces(load_detector(folder).detect(dim))


@pytest.mark.parametrize("shape", [(1, 1), (19, 500), (500, 19), (20, 20), (20, 3000), (90, 90)])
def test_a_small_or_blank_picture_has_no_faces(folder, shape):
    assert load_detector(folder).detect(np.full(shape, 7)).shape == (0, 5)


def test_large_and_small_pictures_keep_their_order(folder, monkeypatch):
    monkeypatch.setattr("mlpkit.detection.detector.LARGE", 10_000)
    small, large = np.zeros((50, 50)), folder / "scene.png"
    found = load_detector(folder).detect_each([small, large, small, small, large, large])
    assert [len(boxes) > 0 for boxes in found] == [False, True, False, False, True, True]


def test_bad_pictures_are_named_and_the_rest_go_on(detect, folder, tmp_path):
    (tmp_path / "text.jpg").write_text("no picture")
    (tmp_path / "cut.png").write_bytes((folder / "scene.png").read_bytes()[:999])
    (tmp_path / "empty").mkdir()
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    Image.new("1", (70_000, 20)).save(tmp_path / "long.png")
    names = ["text.jpg", "cut.png", "missing.png", "empty", "huge.png", "long.png"]
    status, rows, errors = detect(*(tmp_path / name for name in names), folder / "scene.png")
    assert status == 2
    assert [name in error for name, error in zip(names, errors, strict=True)] == [True] * 6
    assert "80,000,000 pixels" in errors[4]
    assert_on_the_faces([row[1:] for row in rows[1:]])


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--threshold", "nan"], "from -1 to 1"), (["--device", "cuda:99"], "not available")],
)
def test_bad_options_print_no_table(detect, folder, words, message):
    status, rows, (error,) = detect(folder / "scene.png", *words)
    assert (status, rows, message in error) == (2, [], True)


def test_a_saved_detector_is_the_same_detector(folder, tmp_path):
    save_detector(load_detector(folder), tmp_path / "again.safetensors")
    assert (tmp_path / "again.safetensors").read_bytes() == (folder / "model.safetensors").read_bytes()


def test_models_and_detectors_are_not_taken_for_each_other(detect, folder, tmp_path, capsys):
    task = Task.from_arrays(np.arange(40.0).reshape(20, 2), [0, 1] * 10)
    Predictor([Part(task.encoding, MLP([2, 1]))], task.decoding).save(tmp_path / "model.safetensors")
    assert "is a model for `mlpkit predict`" in detect(folder / "scene.png", model=tmp_path)[2][0]
    assert "not a detector" in detect(folder / "scene.png", model=folder / "scene.png")[2][0]
    assert (
        "would be lost"
        in detect(folder / "faces", folder / "sceneries", "--out", tmp_path, model="train")[2][0]
    )
    assert main(["predict", str(folder), str(folder / "scene.png")]) == 2
    assert "mlpkit detect" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda about, _: about.update(format=2), "Upgrade mlpkit"),
        (lambda about, _: about.update(stride=0), "stride must be from 1"),
        (lambda about, _: about.update(stages=[]), "no stage"),
        (lambda about, _: about["stages"][0]["view"].update(side=14), "do not fit"),
        (lambda about, _: about["stages"][0].pop("threshold"), "lacks 'threshold'"),
        (lambda _, tensors: tensors["1.aligner.biases.0"].fill_(np.nan), "not finite"),
        (lambda _, tensors: tensors["1.aligner.weights.0"].mul_(1e30), "huge"),
        (lambda _, tensors: tensors.pop("0.0.biases.0"), "damaged"),
    ],
)
def test_a_damaged_file_is_refused(folder, tmp_path, damage, message):
    with safe_open(folder / "model.safetensors", "pt") as stored:
        about = json.loads(stored.metadata()["mlpkit-detector"])
        tensors = {key: stored.get_tensor(key).clone() for key in stored.offset_keys()}
    damage(about, tensors)
    safetensors.torch.save_file(
        tensors, tmp_path / "model.safetensors", {"mlpkit-detector": json.dumps(about)}
    )
    with pytest.raises(InputError, match=message):
        load_detector(tmp_path)


def test_the_lectures_design_learns_from_lists_and_repeats_on_any_number_of_threads(folder):
    rng, before, found = np.random.default_rng(1), torch.get_num_threads(), []
    faces, sceneries = [face(rng) for _ in range(20)], [np.array(scenery(rng))[:100, :100] for _ in range(3)]
    for threads in (1, 2):
        torch.set_num_threads(threads)
        try:
            detector = train_detector(faces, sceneries, "lecture", effort=0.002).detector
        finally:
            torch.set_num_threads(before)
        found.append(detector.detect(folder / "scene.png", threshold=-1))
    assert_on_the_faces(found[0])
    np.testing.assert_allclose(*found, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positives": "nowhere"}, "nowhere is not a folder"),
        ({"positives": [np.zeros((36, 36))]}, "at least 10 positives, got 1"),
        ({"backgrounds": [np.zeros((9, 9))] * 3}, "at least 20 pixels"),
        ({"design": "rowley"}, "one of best, lecture"),
        ({"effort": 0}, "effort must be"),
    ],
)
def test_bad_training_input(folder, change, message):
    with pytest.raises(InputError, match=message):
        train_detector(**{"positives": folder / "faces", "backgrounds": folder / "sceneries"} | change)


def test_help_does_not_wait_for_torch():
    script = (
        "import sys; sys.modules['torch'] = None; from mlpkit.cli import main; main(['detect', '--help'])"
    )
    assert (
        "--draw"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )
