"""The chosen model: the figures that suit it, and its run in TensorBoard."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary

from mlpkit.data.decoding import Coded
from mlpkit.data.task import Task
from mlpkit.networks import RBF
from mlpkit.predictor import Predictor
from mlpkit.reporting.answers import actual, held_out, predicted
from mlpkit.reporting.board import MODEL_RUN
from mlpkit.reporting.drawing import png, png_size
from mlpkit.reporting.events import EventFile
from mlpkit.reporting.figures import confusion_matrix, predicted_against_actual, unit_pictures
from mlpkit.reporting.forecast import forecast
from mlpkit.reporting.surface import decision_surface

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BINS = 30


def write_model(folder: Path, model: Predictor, task: Task) -> dict[str, bytes]:
    """Write the run `chosen-model` whole, and return its `model_pictures`.

    `task` has the split that `model` was trained on. A model of several networks shows the weights of
    its first.
    """
    summary = Summary()
    for name, parameter in model.parts[0].network.named_parameters():
        values = parameter.detach().double().numpy()
        if (finite := values[np.isfinite(values)]).size:
            summary.value.add(tag=f"parameters/{name}", histo=_histogram(finite))
    pictures = model_pictures(model, task)
    for name, picture in pictures.items():
        width, height = png_size(picture)
        image = Summary.Image(width=width, height=height, colorspace=4, encoded_image_string=picture)
        summary.value.add(tag=f"figures/{name}", image=image)
    EventFile(Path(folder) / MODEL_RUN, [Event(wall_time=time.time(), summary=summary)])
    return pictures


def model_pictures(model: Predictor, task: Task) -> dict[str, bytes]:
    """`model_figures` as PNG files."""
    return {name: png(figure) for name, figure in model_figures(model, task).items()}


def model_figures(model: Predictor, task: Task) -> dict[str, "Figure"]:
    """By name: any `forecast`, `confusion_matrix` or `predicted_against_actual`, then `first_layer` or
    `decision_surface`.
    """
    split, rows = held_out(task)
    truth, answers, names = actual(task, rows), predicted(model, task, task.x[rows]), task.decoding.names
    figures = {}
    if task.baseline and task.times is not None:
        own = rows.numpy()
        figures["forecast"] = forecast(task.times[own], truth, answers, task.baseline[own], names, split)
    if isinstance(task.decoding, Coded):
        labels = task.decoding.labels[task.decoding.names[0]]
        figures["confusion_matrix"] = confusion_matrix(truth[:, 0], answers[:, 0], labels, split)
    elif task.classification:
        figures["confusion_matrix"] = confusion_matrix(truth, answers, names, split)
    else:
        figures["predicted_against_actual"] = predicted_against_actual(truth, answers, names, split)
    if task.image_shape:
        network = model.parts[0].network
        first = network.centres if isinstance(network, RBF) else next(network.parameters(), None)
        # A user's own module may begin with something else, such as a convolution.
        if first is not None and first.shape[1:] == (task.inputs,):
            units = first.detach().double().numpy().reshape(-1, *task.image_shape)
            signed = not isinstance(network, RBF)
            title = "First-layer weights of each unit" if signed else "Centre of each unit"
            figures["first_layer"] = unit_pictures(units, title, signed)
    if task.inputs == 2 and task.times is None:
        figures["decision_surface"] = decision_surface(model, task)
    return figures


def _histogram(values: np.ndarray) -> HistogramProto:
    counts, edges = np.histogram(values, BINS)
    return HistogramProto(
        min=edges[0],
        max=edges[-1],
        num=values.size,
        sum=values.sum(),
        sum_squares=np.square(values).sum(),
        bucket_limit=edges[1:].tolist(),
        bucket=counts.tolist(),
    )
