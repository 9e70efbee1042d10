"""The detector's parts, each against values worked out another way."""

import numpy as np
import pytest
import torch
from scipy.stats import rankdata

from mlpkit import MLP
from mlpkit.detection import cascade, kernels
from mlpkit.detection.cascade import Stage, scan
from mlpkit.detection.designs import DESIGNS, lecture_fields
from mlpkit.detection.features import View
from mlpkit.detection.merging import merge
from mlpkit.detection.patches import Jitter, corrections
from mlpkit.detection.pyramid import MARGIN, Pyramid, moved
from mlpkit.detection.scenes import mit_cmu
from mlpkit.detection.scoring import Scene, curve
from mlpkit.detection.threads import across

VIEWS = [View("equalised", 20), View("standardised", 12, 1.2), View("gradients", 20, 1.2, 5)]


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def stage(view, threshold, aligner=False):
    mover = MLP([view.size, 4], output="linear") if aligner else None
    return Stage(view, (MLP([view.size, 5, 1], "relu"), MLP([view.size, 1], output="tanh")), threshold, mover)


def test_the_lectures_fields_are_squares_and_overlapping_stripes():
    spans = []
    for field in lecture_fields():
        rows, columns = np.divmod(field, 20)
        spans.append((np.ptp(rows) + 1, np.ptp(columns) + 1, len(field), rows.min()))
    assert [span[:3] for span in spans] == [(10, 10, 100)] * 4 + [(5, 5, 25)] * 16 + [(5, 20, 100)] * 6
    assert [span[3] for span in spans[20:]] == [0, 3, 6, 9, 12, 15]
    assert [plan.networks(0)[0].sizes for plan in DESIGNS["lecture"].plans] == [(400, 52, 1), (400, 78, 1)]


def test_equalising_takes_off_the_lighting_and_gives_ranks():
    window = noise(20, 20).numpy() ** 2
    plane = np.column_stack([np.ones(400), *np.divmod(np.arange(400), 20)])
    left = window.ravel() - plane @ np.linalg.lstsq(plane, window.ravel())[0]
    lit = 0.1 + 0.4 * window + np.linspace(0, 0.3, 20) + np.linspace(0.2, 0, 20)[:, None]
    inputs = VIEWS[0].inputs(torch.tensor(np.stack([window, lit, 0 * window + 0.5]), dtype=torch.float32))
    for own in inputs[:2]:
        np.testing.assert_allclose(own, (rankdata(left) - 0.5) / 200 - 1, atol=0.05)
    assert inputs[2].abs().max() < 1e-6


@pytest.mark.parametrize("view", [*VIEWS, View("gradients", 30, 1.25, 9)], ids=str)
def test_the_cpu_loops_agree_with_the_tensor_operations_that_a_gpu_runs(view, monkeypatch):
    pyramid = Pyramid(noise(61, 83))
    boxes = noise(50, 4) * torch.tensor([83, 61, 70, 1]) + torch.tensor([0, 0, 15, -0.5])
    cut, starts = pyramid.cut(boxes, view.side, view.context), torch.arange(0, 40, 3)

    def compute():
        return (
            pyramid.cut(boxes, view.side, view.context),
            view.inputs(cut),
            view.inputs_at(pyramid.sheet, starts),
        )

    looped = compute()
    monkeypatch.setattr(kernels, "serve", lambda _: False)
    for one, other in zip(looped, compute(), strict=True):
        assert one.shape == other.shape
        assert (
            (one - other).abs() < 1e-3
        ).float().mean() > 0.998  # Rounding may move a pixel to the next bin.


@pytest.mark.parametrize("view", VIEWS, ids=str)
def test_no_tensor_is_left_on_the_cpu_beside_another_device(view):
    pyramid = Pyramid(torch.empty(50, 60, device="meta"))
    boxes = torch.empty(7, 4, device="meta")
    inputs = view.inputs(pyramid.cut(moved(boxes, boxes), view.side, view.context))
    assert (inputs.device.type, inputs.shape) == ("meta", (7, view.size))


@pytest.mark.parametrize("device", ["tensors", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_whole_scan_is_the_same_without_the_loops(device, monkeypatch):
    stages = [stage(VIEWS[1], 0.1), stage(VIEWS[2], -9, aligner=True), stage(VIEWS[0], -9)]
    boxes, evidence = scan(Pyramid(noise(70, 90)), stages, 2)
    monkeypatch.setattr(kernels, "serve", lambda _: False)
    place = "cuda" if device == "cuda" else "cpu"
    for own in stages:
        for network in filter(None, (*own.networks, own.aligner)):
            network.to(place)
    other_boxes, other_evidence = scan(Pyramid(noise(70, 90).to(place)), stages, 2)
    assert len(boxes) > 20
    torch.testing.assert_close(other_boxes.cpu(), boxes, atol=0.02, rtol=0)
    torch.testing.assert_close(other_evidence.cpu(), evidence, atol=0.02, rtol=0)


@pytest.mark.parametrize("batch", [1 << 12, 1 << 20])
def test_every_position_of_every_level_is_tried_and_reported_where_it_lies(batch, monkeypatch):
    monkeypatch.setitem(cascade.BATCH_PIXELS, "cpu", batch)
    grey, first = noise(41, 50), stage(View("standardised", 20), -9)
    boxes, evidence = scan(Pyramid(grey), [first], 1)
    levels = [(round(41 / 1.2**k) + 2 * MARGIN, round(50 / 1.2**k) + 2 * MARGIN) for k in range(9)]
    assert len(boxes.unique(dim=0)) == len(boxes) == sum((h - 19) * (w - 19) for h, w in levels if h >= 20)
    (place,) = (boxes == torch.tensor([17.0, 15, 20, 0])).all(1).nonzero()
    torch.testing.assert_close(evidence[place], first.evidence(first.view.inputs(grey[None, 5:25, 7:27])))


def test_a_cut_window_shows_its_box_at_any_level():
    pyramid = Pyramid(torch.arange(300.0).add(0.5).repeat(200, 1))  # Each pixel holds its own x.
    upright, turned = pyramid.cut(torch.tensor([[150.0, 100, 100, 0], [60, 80, 20, np.pi / 2]]), 10, 1.0)
    np.testing.assert_allclose(upright[3], np.arange(105, 200, 10), atol=0.01)
    np.testing.assert_allclose(turned[:, 3], np.arange(69, 50, -2), atol=0.01)


def test_the_aligners_targets_lead_back_to_the_face():
    boxes = Jitter(0.2, 0.2, 20, 0).boxes(20, np.random.default_rng(0))
    np.testing.assert_allclose(moved(boxes, corrections(boxes)), [[0, 0, 1, 0]] * 20, atol=1e-6)


def test_merging_counts_votes_and_drops_what_overlaps_a_better_face():
    windows = [
        [50, 50, 40, 2],
        [52, 50, 40, 2],
        [51, 53, 40, 1],
        [45, 45, 20, 2.5],
        [200, 50, 40, 3],
        [95, 50, 40, 1],
    ]
    boxes, evidence = np.hsplit(np.array(windows, float), [3])
    expected = [[51, 50.6, 40, 2], [200, 50, 40, 1.5], [95, 50, 40, 0.5]]
    np.testing.assert_allclose(merge(boxes, evidence[:, 0], votes=2, floor=0), expected)


def test_the_hit_rule():
    face = np.array([[10, 10], [20, 10], [15, 20]])
    scene = Scene(None, np.stack([face, face + 100, face + 200, face[:, ::-1] + 300]))
    found = [
        [5, 5, 20, 20, 0.9],  # A hit.
        [6, 6, 20, 20, 0.8],  # The same face again.
        [305, 305, 20, 20, 0.7],  # On its side, so it does not count.
        [100, 100, 45, 45, 0.6],  # Too wide.
        [105, 105, 20, 14, 0.5],  # Without the mouth.
        [200, 200, 44, 44, 0.5],  # A hit, whose score no threshold can part from the last.
    ]
    scored = curve([scene], [np.array(found)])
    assert [scored.rate(false) for false in range(4)] == [1 / 3, 1 / 3, 1 / 3, 2 / 3]
    assert (scored.threshold(1), scored.at(0.6), scored.threshold(3)) == (0.6, (1 / 3, 1), -1)


def test_the_test_set_has_the_papers_faces(data_folder):
    scenes = mit_cmu(data_folder("face-detection") / "mit-cmu")
    counts = sum(len(scene.faces) for scene in scenes), sum(scene.upright.sum() for scene in scenes)
    assert (len(scenes), *counts) == (130, 511, 507)


def test_threads_keep_the_order_and_leave_pytorchs_setting():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert list(across(lambda n: (n, torch.get_num_threads()), range(20))) == [(n, 1) for n in range(20)]
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
