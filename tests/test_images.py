import shutil
import struct

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from mlpkit import MLP, InputError, fit, load
from mlpkit.data import images as module
from mlpkit.data.images import images, labelled_pictures, pictures_in
from mlpkit.data.pixels import Photo
from mlpkit.predictor import Part, Predictor

COLOURS = {"red": (200, 60, 60), "green é": (60, 130, 60), "=1+1": (60, 60, 200)}
PLAIN = Photo(8, 8, (0.0,) * 3, (1.0,) * 3)


def fill(root, count=10, colours=COLOURS):
    generator = np.random.default_rng(0)
    for name, colour in colours.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = generator.integers(-40, 40, (*generator.integers(9, 60, 2), 1)) + colour
            suffix = ("png", "JPG", "bmp", "TIFF", "webp")[number % 5]
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{number}.{suffix}")
    return root


def ramp():
    return (np.arange(40)[:, None] * 4 + np.arange(64)).astype(np.uint8)


def test_a_saved_model_predicts_from_paths(tmp_path):
    task = images(fill(tmp_path / "my pictures"), size=[6, 8])
    assert task.image_shape == (3, 6, 8)
    network = MLP([task.inputs, 8, 3], "relu", "softmax")
    result = fit(network, task.x, task.y, rows=task.train, epochs=30, lr=0.01)
    Predictor([Part(task.encoding, result.networks[0])], task.decoding).save(tmp_path / "model")
    paths = [task.origin.files[task.origin.file[row]] for row in task.test]
    model = load(tmp_path / "model")
    assert model.predict(paths).tolist() == [path.split("/")[-2] for path in paths]
    assert torch.equal(model.parts[0].encoding.encode(paths), task.x[task.test])


def test_stray_and_hidden_files_change_nothing(tmp_path):
    clean = images(fill(tmp_path))
    for name in (
        ".git/a.png",
        "__MACOSX/red/a.png",
        "red/._0.png",
        "red/.ipynb_checkpoints/0.png",
        "red/a.txt",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("junk")
    (tmp_path / "empty").mkdir()
    task = images(tmp_path)
    assert task.content_hash == clean.content_hash
    assert "1 .txt" in task.origin.account
    assert pictures_in(tmp_path) == labelled_pictures(tmp_path)[0] == list(task.origin.files)


@pytest.mark.parametrize(
    "form", ["P.gif", "RGBA.png", "LA.png", "CMYK.jpg", "CMYK.tif", "16.png", "16.tif", "16.pgm", "F.tif"]
)
def test_every_mode_gives_the_same_picture(tmp_path, form):
    mode = form.partition(".")[0]
    deep = {"16": ramp().astype(np.uint16) * 257, "F": ramp().astype(np.float32) / 255}
    image = Image.fromarray(deep[mode]) if mode in deep else Image.fromarray(ramp()).convert(mode)
    image.save(tmp_path / form)
    torch.testing.assert_close(PLAIN.encode(tmp_path / form), PLAIN.encode(ramp()), atol=0.02, rtol=0)


def test_arrays_of_any_type_give_the_same_picture():
    forms = [
        ramp() / 255,
        ramp().astype(int),
        ramp().astype(np.uint16) * 257,
        torch.tensor(ramp()).expand(3, -1, -1),
    ]
    torch.testing.assert_close(PLAIN.encode(forms), PLAIN.encode([ramp()] * 4), atol=0.005, rtol=0)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_rotation_is_undone(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(ramp())).save(tmp_path / f"a.{suffix}", exif=exif)
    torch.testing.assert_close(
        PLAIN.encode(tmp_path / f"a.{suffix}"), PLAIN.encode(ramp()), atol=0.02, rtol=0
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone_even_beside_a_mistyped_tag(tmp_path, orientation):
    turned, resolution = struct.pack("<HHII", 274, 3, 1, orientation), struct.pack("<HHI4s", 282, 2, 3, b"72")
    for name, tags in (("sound.png", [turned]), ("odd.png", [turned, resolution])):
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + b"".join(tags) + bytes(4)
        Image.fromarray(ramp()).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / "sound.png") as sound:
        upright = np.asarray(ImageOps.exif_transpose(sound))
    assert torch.equal(PLAIN.encode(tmp_path / "odd.png"), PLAIN.encode(upright))


@pytest.mark.parametrize(("ink", "backdrop"), [(0, 1.0), (255, 0.0)])
def test_a_drawing_on_a_clear_ground_stays_visible(ink, backdrop):
    pixels = np.full((8, 8, 4), ink, np.uint8)
    pixels[..., 3] = np.eye(8) * 255
    assert PLAIN.encode(pixels)[0, :2].tolist() == [ink / 255, backdrop]


def test_grey_pictures_take_one_channel_and_keep_their_brightness(tmp_path):
    task = images(fill(tmp_path, 4, {"dark": (50,) * 3, "light": (200,) * 3}), 4)
    assert task.image_shape == (1, 4, 4)
    assert torch.equal(task.x.mean(1) > 0, task.y == 1)
    assert images(tmp_path, 4, colour=True).inputs == 48


def test_test_pictures_do_not_shape_the_encoding(tmp_path):
    task = images(fill(tmp_path))
    Image.new("RGB", (9, 9), "white").save(task.origin.files[task.test[0]])
    assert images(tmp_path).encoding == task.encoding


def test_copies_stay_on_one_side_of_the_split(tmp_path):
    for file in pictures_in(fill(tmp_path)):
        shutil.copy(file, "{} (copy).{}".format(*file.rsplit(".", 1)))
    task = images(tmp_path)
    assert len(task.test) == 12
    assert torch.cdist(task.x[torch.cat([task.test, task.validation])], task.x[task.train]).min() > 0.1


def test_a_link_that_loops_is_named(tmp_path):
    (fill(tmp_path) / "red" / "up").symlink_to(tmp_path)
    with pytest.raises(InputError, match="red/up links"):
        images(tmp_path)


def test_pictures_in_a_linked_folder_are_found(tmp_path):
    (fill(tmp_path / "new", 1) / "more").symlink_to(fill(tmp_path / "elsewhere", 1))
    assert len(pictures_in(tmp_path / "new")) == 6


def test_the_users_own_split_is_kept(tmp_path):
    fill(tmp_path / "Train")
    fill(tmp_path / "test", 2)  # The two red ones are copies of training pictures.
    task = images(tmp_path)
    assert task.decoding.names == tuple(sorted(COLOURS))
    assert [task.origin.files[row].split("/")[-3] for row in task.test] == ["test"] * 6
    assert (len(task.train), len(task.validation)) == (24, 4)
    assert torch.cdist(task.x[task.test], task.x[torch.cat([task.train, task.validation])]).min() > 0.1
    assert "Left out 2" in task.origin.account


@pytest.mark.parametrize("damage", ["empty", "cut", "postscript", "huge"])
def test_an_unreadable_picture_is_named(tmp_path, damage):
    file = fill(tmp_path) / "red" / "0.png"
    contents = {
        "empty": b"",
        "cut": file.read_bytes()[:100],
        "postscript": b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n",
        "huge": b"P5 10000 9000 255 ",
    }
    file.write_bytes(contents[damage])
    cause = {"huge": "80,000,000 pixels", "cut": "truncated"}.get(damage, "unknown format")
    with pytest.raises(InputError, match=rf"red/0\.png.*{cause}"):
        images(tmp_path)


def test_bad_folders_and_options_are_refused(tmp_path, monkeypatch):
    root, one = fill(tmp_path / "a", 4), fill(tmp_path / "b", 4, {"red": COLOURS["red"]})
    for arguments, message in [
        ((tmp_path / "none",), "not a folder"),
        ((root / "red",), "no folders with pictures"),
        ((one,), "one class"),
        ((root, 0), "at least 1"),
        ((root, 5000), "at most 1024"),
        ((root, [1, 2, 3]), "height and a width"),
    ]:
        with pytest.raises(InputError, match=message):
            images(*arguments)
    for limit, message in [("MAX_VALUES", "smaller size"), ("MAX_CLASSES", "Too many classes")]:
        monkeypatch.setattr(module, limit, 2)
        with pytest.raises(InputError, match=message):
            images(root)
