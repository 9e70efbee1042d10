"""Warps do what their options say, and training on them keeps every promise of training without."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from mlpkit import MLP, InputError, Training, cli, fit, load
from mlpkit.data.augmentation import Warps
from mlpkit.data.decoding import Classes
from mlpkit.data.digits import digits
from mlpkit.data.pixels import Photo
from mlpkit.data.task import Task
from mlpkit.training import augmenting

ALL = {"shift": 0.1, "rotate": 15, "scale": 0.1, "bend": 0.05, "mirror": ["left", "right"]}


def pictures(x, names=("left", "right", "up")):
    """x: (rows, channels, height, width). The last third is held out."""
    rows, channels, height, width = x.shape
    photo = Photo(height, width, (0.0,) * channels, (1.0,) * channels)
    kept = rows * 2 // 3
    y = torch.arange(rows) % len(names)
    return Task.from_rows(x.flatten(1), y, range(kept), range(kept, rows), [], photo, Classes(names))


@pytest.fixture(scope="module")
def task():
    return pictures(torch.randn(45, 3, 5, 7, generator=torch.Generator().manual_seed(0)))


def warped(task, epoch=0, rows=None, **options):
    rows = torch.arange(len(task.x)) if rows is None else rows
    return Warps(task, **options)(epoch, rows, task.x[rows], task.y[rows])


def spots(**options):
    """Where a spot 8 pixels right of the centre of a 31×61 picture goes, as x + iy from the centre."""
    place = torch.complex(*torch.meshgrid(torch.arange(-30.0, 31), torch.arange(-15.0, 16), indexing="xy"))
    spot = torch.exp(-((place - 8).abs() ** 2) / 2)
    x, _ = warped(pictures(spot.expand(300, 1, -1, -1)), **options)
    return ((x * place.flatten()).sum(1) / x.sum(1)).numpy()


def spans(values, low, high):
    return [values.min(), values.max()] == pytest.approx([low, high], abs=0.03 * (high - low))


def test_each_option_moves_a_spot_as_far_as_it_says():
    shifted, rotated, scaled, bent = spots(shift=0.1), spots(rotate=60), spots(scale=0.25), spots(bend=0.05)
    assert spans(shifted.real, 8 - 6.1, 8 + 6.1)
    assert spans(shifted.imag, -3.1, 3.1)
    assert spans(np.angle(rotated, deg=True), -60, 60)
    assert np.abs(rotated) == pytest.approx(8, abs=0.05)
    assert spans(scaled.real, 6, 10)
    assert 0.05 * 61 / 2 < np.abs(bent.real - 8).max() < 0.05 * 61


def test_a_mirror_swaps_the_named_classes_of_just_the_pictures_that_it_turns(task):
    x, y = warped(task, mirror=["right", "left"])
    turned = ~torch.isclose(x, task.x, atol=1e-5).all(1)
    assert 10 < turned.sum() < 35
    torch.testing.assert_close(x[turned], task.x.view(-1, 3, 5, 7).flip(3).flatten(1)[turned])
    assert torch.equal(y, torch.where(turned, torch.tensor([1, 0, 2])[task.y], task.y))
    assert torch.equal(warped(task, shift=0.1)[1], task.y)
    assert torch.equal(warped(task, mirror=["left", "left"])[1], task.y)


@pytest.mark.parametrize("bits", [False, True])
def test_a_warp_depends_on_epoch_and_row_alone(task, bits):
    task, options = (digits(), ALL | {"mirror": False}) if bits else (task, ALL)
    whole = warped(task, 3, **options)
    for rows in map(torch.tensor, ([17], [40, 2, 9], range(5, 38))):
        for part, everything in zip(warped(task, 3, rows, **options), whole, strict=True):
            assert torch.equal(part, everything[rows])
    assert (warped(task, 4, **options)[0] != whole[0]).any(1).float().mean() > 0.99


def test_characters_are_warped_before_they_become_bits():
    task = digits()
    changed = (warped(task)[0] != task.x).float().mean()
    slightly, _ = warped(task, shift=0.02)
    assert slightly.unique().tolist() == [0, 1]
    assert changed < 0.02
    assert 2 * changed < (slightly != task.x).float().mean() < 0.1
    assert torch.equal(warped(replace(task, ink=None), shift=0.02)[0], task.x)


def test_rows_cut_from_a_task_cannot_be_taken_for_its_test_characters():
    task = digits()
    with pytest.raises(InputError, match=r"rows=task\.train"):
        fit(MLP([81, 10]), task.x[task.train], task.y[task.train], augment=Warps(task, shift=0.1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shift": 2}, "shift must be from 0 to 0.5"),
        ({"rotate": -5}, "degrees"),
        ({"scale": "big"}, "got 'big'"),
        ({"bend": float("nan")}, "got nan"),
        ({"mirror": True}, r"augment.mirror=\[left,right\]"),
        ({"mirror": "left"}, "in pairs"),
        ({"mirror": ["left"]}, "in pairs"),
        ({"mirror": ["left", "rigth"]}, "the classes are left, right, up"),
        ({"mirror": ["left", "right", "left", "up"]}, "two pairs"),
    ],
)
def test_bad_options_are_named(task, options, message):
    with pytest.raises(InputError, match=message):
        Warps(task, **options)


def test_what_cannot_be_warped_or_mirrored_is_refused(task):
    with pytest.raises(InputError, match="has none"):
        Warps(Task.from_arrays(task.x, task.y), shift=0.1)
    with pytest.raises(InputError, match="mirror=false"):
        Warps(digits(), mirror=True)
    with pytest.raises(InputError, match="'Turn Left' into 'turn right'"):
        Warps(replace(task, decoding=Classes(("Turn Left", "stop", "turn right"))), mirror=True)


def networks(task, seeds):
    return [MLP([task.inputs, 6, 3], "tanh", "softmax", dropout=0.1, seed=seed) for seed in seeds]


@pytest.mark.parametrize("engine", ["reference", "autograd", "fused"])
def test_every_engine_learns_each_epochs_rows_and_scores_the_plain_ones(task, engine):
    warps, rows, nets = Warps(task, **ALL), task.train, networks(task, [0, 1])
    options = {"engine": engine, "device": "cpu", "lr": 0.02, "batch_size": 8, "class_weight": [1, 3, 2]}
    weight = torch.linspace(1, 2, len(task.x))
    state = None
    for epoch in range(3):
        x, y = warps(epoch, rows, task.x[rows], task.y[rows])
        state = fit(nets, x, y, epochs=epoch + 1, state=state, sample_weight=weight[rows], **options).state
    before = task.x.clone()
    options |= {"rows": rows, "sample_weight": weight}
    run = Training(nets, task.x, task.y, epochs=3, augment=warps, **options)
    while not run.done:
        run.advance()
    torch.testing.assert_close(run.state.weights, state.weights, rtol=0, atol=1e-5)
    plain = Training(run.result().networks, task.x, task.y, **options)
    torch.testing.assert_close(run.score(rows), plain.score(rows), rtol=0, atol=1e-5)
    assert torch.equal(task.x, before)


def test_spans_neighbours_pieces_and_resumes_change_no_bit(task, monkeypatch):
    def start(seeds, folds, **more):
        held = [range(15 * fold, 15 * fold + 15) for fold in folds]
        options = {"epochs": 9, "lr": 0.02, "engine": "fused", "device": "cpu", "augment": Warps(task, **ALL)}
        return Training(networks(task, seeds), task.x, task.y, validation_rows=held, **options | more)

    def finish(run, span=None):
        while not run.done:
            run.advance(span)
        return run.state

    alone = finish(start([1], [1]))
    monkeypatch.setattr(augmenting, "NUMBERS_AT_ONCE", 4 * task.inputs)
    uneven = finish(start([0, 1, 2], [0, 1, 2], epochs=[2, 5, 7]), 2)
    together = finish(start([0, 1, 2], [0, 1, 2], state=uneven, patience=[1, None, None]))
    assert together.epoch[0] < 9
    assert torch.equal(together.weights[1], alone.weights[0])
    assert torch.equal(together.curves[1, :9], alone.curves[0, :9])


def test_no_member_learns_from_its_held_out_rows_or_validates_on_warped_ones(task):
    asked = set()

    def spoil(epoch, rows, x, y):
        asked.update(rows.tolist())
        return x + 100 * (rows >= 15)[:, None], y

    folds = {"rows": [range(15), range(15, 30)], "validation_rows": [range(15, 30), range(15)], "epochs": 3}
    plain, spoilt = (fit(networks(task, [0, 1]), task.x, task.y, augment=a, **folds) for a in (None, spoil))
    assert asked == set(range(30))
    assert torch.equal(spoilt.state.curves[0, :3], plain.state.curves[0, :3])
    assert not torch.equal(spoilt.state.weights[1], plain.state.weights[1])


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        ({"shift": 0.1}, "must be a function"),
        (lambda epoch, rows, x, y: x, "a pair"),
        (lambda epoch, rows, x, y: (x[1:], y[1:]), "keep the shape"),
        (lambda epoch, rows, x, y: (x / 0, y), "augmented x holds NaN"),
        (lambda epoch, rows, x, y: (x, y + 1), "augmented y holds 3"),
    ],
)
def test_a_faulty_function_is_named(task, augment, message):
    with pytest.raises(InputError, match=message):
        fit(networks(task, [0]), task.x, task.y, epochs=1, augment=augment)


def train(out, *words):
    assert cli.main(["train", *words, "report=false", "tensorboard=none", f"out={out}"]) == 0
    with (out / "results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_images_best_learns_from_a_mirror_what_no_picture_shows(tmp_path):
    """Bars at the left are red and bars at the right are blue, so colour alone tells the folders apart."""
    generator = np.random.default_rng(0)

    def bar(left, channel):
        pixels = generator.integers(0, 40, (8, 8, 3), np.uint8)
        pixels[:, slice(0, 3) if left else slice(5, 8), channel] = 255
        return pixels

    for name, channel in (("left", 0), ("right", 2)):
        (tmp_path / "bars" / name).mkdir(parents=True)
        for number in range(15):
            Image.fromarray(bar(name == "left", channel)).save(tmp_path / "bars" / name / f"{number}.png")
    words = ["experiment=images_best", f"task.path={tmp_path / 'bars'}", "task.size=8", "train.epochs=20"]
    train(tmp_path / "run", *words, "augment.mirror=[left,right]")
    model = load(tmp_path / "run")
    assert list(model.predict([bar(True, 2), bar(False, 0)])) == ["left", "right"]


@pytest.mark.parametrize("name", ["faces", "optdigits"])
def test_the_best_recipes_beat_chance_in_a_few_epochs(name, data_folder, tmp_path):
    data_folder(name)
    (row,) = train(tmp_path, f"experiment={name}_best", f"train.epochs={20 if name == 'faces' else 2}")
    assert float(row["val_accuracy"]) > 0.6
    assert len(load(tmp_path).parts) > 1
