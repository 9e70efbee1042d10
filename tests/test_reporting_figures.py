"""What the figures say, and the chosen model's run. A missing glyph warns, and so fails a test."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from mlpkit import MLP, RBF, InputError
from mlpkit.data.digits import digits
from mlpkit.data.encoding import Numbers
from mlpkit.data.task import Task
from mlpkit.predictor import Part, Predictor
from mlpkit.reporting.drawing import label, png
from mlpkit.reporting.figures import confusion_matrix, predicted_against_actual, unit_pictures
from mlpkit.reporting.model import model_figures, write_model
from mlpkit.reporting.surface import decision_surface

RAW = np.random.default_rng(0).uniform([200, 1000], [1000, 3000], (400, 2))
AWKWARD = ["$\\nope{ to $5", "_<b>한글</b>\n" + "long" * 40]


def model_of(task, network, output=""):
    return Predictor([Part(task.encoding, network, output)], task.decoding)


def counts(figure):
    return {text.get_position()[::-1]: int(text.get_text()) for text in figure.axes[0].texts}


def test_the_chosen_model_has_histograms_and_pictures(tmp_path):
    task, network = digits(), MLP([81, 5, 10])
    for _ in range(2):
        write_model(tmp_path, model_of(task, network), task)
    reader = EventAccumulator(str(tmp_path / "chosen-model"), purge_orphaned_data=False).Reload()
    assert reader.Tags()["images"] == ["figures/confusion_matrix", "figures/first_layer"]
    for tag in reader.Tags()["images"]:
        (event,) = reader.Images(tag)
        assert Image.open(io.BytesIO(event.encoded_image_string)).size == (event.width, event.height)
    for name, parameter in network.named_parameters():
        histogram = reader.Histograms(f"parameters/{name}")[0].histogram_value
        assert (sum(histogram.bucket), histogram.max) == (parameter.numel(), parameter.max().item())


def test_the_confusion_matrix_counts_what_the_model_predicts_for_raw_test_rows():
    task = Task.from_arrays(RAW, (RAW[:, 0] // 334).astype(int))
    model = model_of(task, MLP([2, 3], seed=1))
    pairs = list(zip(task.y[task.test].tolist(), model.predict(RAW[task.test]).tolist(), strict=True))
    figure = model_figures(model, task)["confusion_matrix"]
    assert counts(figure) == {pair: pairs.count(pair) for pair in pairs}
    assert f"{np.mean([a == p for a, p in pairs]):.1%} of 80 test rows" in figure.get_suptitle()
    assert (figure.axes[0].get_ylabel(), figure.axes[0].get_xlabel()) == ("Actual", "Predicted")


def test_of_200_classes_the_commonest_mistakes_are_shown():
    actual, predicted = np.arange(200).repeat(3), np.arange(200).repeat(3)
    predicted[actual == 150] = 199
    predicted[:300:3] += 1
    figure = confusion_matrix(actual, predicted, range(200))
    names = [text.get_text() for text in figure.axes[0].get_xticklabels()]
    assert len(names) == 31 and counts(figure)[names.index("150"), names.index("199")] == 3
    assert sum(counts(figure).values()) == 30 * 3 and "30 of 200" in figure.get_suptitle()


def test_regression_is_drawn_in_the_targets_units():
    task = Task.from_arrays(RAW, RAW.sum(1), test=0)
    model = model_of(task, RBF([2, 4, 1]))
    figures = model_figures(model, task)
    raw = RAW[task.validation]
    dots = figures["predicted_against_actual"].axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(dots, np.c_[raw.sum(1), model.predict(raw)], rtol=1e-5)
    assert all("validation rows" in figure.get_suptitle() for figure in figures.values())


def test_many_rows_and_targets_are_cut_and_the_title_says_so():
    actual = np.zeros((5000, 9))
    figure = predicted_against_actual(actual, actual + 2, "abcdefghi")
    assert "2,000 of 5,000" in figure.get_suptitle() and "6 of 9" in figure.get_suptitle()
    assert [axes.get_title() for axes in figure.axes] == [f"{name}: RMSE 2" for name in "abcdef"]


def test_a_large_error_is_written_as_in_the_tables():
    actual = np.zeros((5, 1))
    figure = predicted_against_actual(actual, actual + 11315, ["price"])
    assert figure.axes[0].get_title() == "price: RMSE 11,315"


def test_the_surface_changes_colour_where_the_model_changes_its_mind():
    task = Task.from_arrays(RAW, RAW[:, 0] > 400)
    encoding = Numbers.learn(RAW, np.arange(len(RAW)), ("F1", "F2"))
    task, network = replace(task, x=encoding.encode(RAW), encoding=encoding), MLP([2, 1])
    with torch.no_grad():
        network.weights[0].copy_(torch.tensor([[1.0, 0.0]]))
        network.biases[0].fill_(-encoding.encode([400, 2000])[0, 0])
    figure = decision_surface(model_of(task, network), task)
    (axes,) = figure.axes
    np.testing.assert_allclose(axes.lines[0].get_xydata(), RAW[task.test[task.y[task.test] == 0]], rtol=1e-5)
    assert {text.get_text(): text.get_position()[0] > 400 for text in axes.texts} == {"False": 0, "True": 1}
    for line in axes.lines:
        line.set_visible(False)
    image = Image.open(io.BytesIO(png(figure)))

    def colour(*point):
        x, y = axes.transData.transform(point)
        return image.getpixel((int(x), image.height - int(y)))

    assert colour(210, 2900) == colour(385, 1100) != colour(415, 1100) == colour(990, 2900)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("F1", "F2")


@pytest.mark.parametrize("targets", [np.resize(AWKWARD, 400), np.arange(400) % 200, RAW[:, 0]])
def test_any_labels_draw_inside_the_page(targets):
    task = Task.from_arrays(RAW * [1, 0], targets, input_names=AWKWARD, test=0.5, validation=0)
    if not task.classification:
        task = replace(task, decoding=replace(task.decoding, names=(AWKWARD[0],)))
    for figure in model_figures(model_of(task, MLP([2, task.outputs])), task).values():
        png(figure)
        drawn = figure.get_tightbbox()
        assert drawn.min.min() >= 0 and (drawn.max <= figure.get_size_inches()).all()


def test_labels_stay_as_typed():
    assert label("<b>$5 é</b>") == "<b>$5 é</b>"
    assert label("a\nb") == "a\\nb"
    assert label("a" + "-" * 99 + "z", 8) == "a---…--z"


def test_each_unit_is_a_tile_the_right_way_up():
    units = np.arange(5 * 6.0).reshape(5, 1, 2, 3)
    mosaic = unit_pictures(units, "Weights").axes[0].images[0].get_array()
    np.testing.assert_array_equal(mosaic[:2, 4:7], units[1, 0])
    np.testing.assert_array_equal(mosaic[3:5, :3], units[3, 0])
    assert "144 of 500" in unit_pictures(np.zeros((500, 3, 2, 2)), "Weights").get_suptitle()


def test_an_rbf_shows_its_centres_and_a_convolution_no_first_layer():
    task, network = digits(), RBF([81, 1, 10])
    picture = model_figures(model_of(task, network), task)["first_layer"].axes[0].images[0].get_array()
    np.testing.assert_array_equal(picture, network.centres.detach().reshape(9, 9))
    own = nn.Sequential(nn.Unflatten(1, (1, 9, 9)), nn.Conv2d(1, 10, 9))
    assert list(model_figures(model_of(task, own, "softmax"), task)) == ["confusion_matrix"]


def test_a_model_of_another_split_is_refused():
    task, other = (Task.from_arrays(RAW, RAW[:, 0] > 400, split_seed=seed) for seed in range(2))
    with pytest.raises(InputError, match="task it trained on"):
        model_figures(model_of(task, MLP([2, 1])), other)


def test_matplotlib_loads_late_and_without_pyplot():
    code = """if True:
        import sys, numpy
        from mlpkit.reporting import drawing, figures, model
        assert "matplotlib" not in sys.modules
        drawing.png(figures.confusion_matrix(numpy.arange(2), numpy.arange(2), "ab"))
        assert "matplotlib.pyplot" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)
