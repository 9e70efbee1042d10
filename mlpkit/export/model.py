"""A predictor's networks, their mean and its decoding as ONNX."""

import json

import numpy as np
import onnx

from mlpkit.data.decoding import Classes, Coded, Values
from mlpkit.errors import InputError
from mlpkit.export.graph import Graph
from mlpkit.export.inputs import encoded
from mlpkit.networks import MLP, RBF
from mlpkit.networks.network import cut
from mlpkit.predictor import Part, Predictor

MAX_WEIGHTS = 500_000_000  # One ONNX file holds 2 GB.
FUNCTIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "linear": "Identity", "softmax": "Softmax"}


def to_onnx(model: Predictor) -> onnx.ModelProto:
    parts, decoding, graph = model.parts, model.decoding, Graph()
    if isinstance(decoding, Coded) or hasattr(parts[0].encoding, "offset"):
        raise InputError(
            f"A model that reads {parts[0].encoding.kind} cannot be written as ONNX, as it needs mlpkit to "
            "prepare its inputs. Use mlpkit predict, or mlpkit.load in Python."
        )
    if (count := sum(p.numel() for part in parts for p in part.network.parameters())) > MAX_WEIGHTS:
        raise InputError(
            f"An ONNX file can hold {MAX_WEIGHTS:,} weights, got {count:,}. Train a smaller model."
        )
    inputs = {
        encoding: encoded(graph, encoding) for encoding in dict.fromkeys(part.encoding for part in parts)
    }
    whole, shares = sum(part.weight for part in parts), []
    for part in parts:
        logits = _logits(graph, part, inputs[part.encoding])
        if isinstance(decoding, Values):
            answer = graph(FUNCTIONS[part.output], logits)
        else:
            answer = _probabilities(graph, logits, part.output, decoding.outputs)
        shares.append(graph("Mul", answer, part.weight / whole))
    mean = graph("Sum", *shares)
    if isinstance(decoding, Values):
        _values(graph, mean, decoding)
        return graph.model({"targets": json.dumps(decoding.names)})
    ranked = mean
    if len(parts) == 1:  # Saturated outputs tie where their logits still differ.
        ranked = logits
        if decoding.outputs == 1:
            ranked = graph("Pad", logits, [0, 1, 0, 0], cut(parts[0].output))
    _labels(graph, graph("ArgMax", ranked, axis=1, keepdims=0), decoding)
    graph.output("probabilities", mean, np.float32, [len(decoding.names)])
    return graph.model({"classes": json.dumps(decoding.names)})


def _logits(graph: Graph, part: Part, x: str) -> str:
    network = part.network
    if type(network) is MLP:
        for layer, (weight, bias) in enumerate(zip(network.weights, network.biases, strict=True)):
            x = graph("Gemm", graph(FUNCTIONS[network.activation], x) if layer else x, weight, bias, transB=1)
        return x
    if type(network) is RBF:
        origin = network.centres.mean(0)
        x, centres = graph("Sub", x, origin), network.centres - origin
        products = graph("Gemm", x, -2 * centres, centres.square().sum(1), transB=1)
        squares = graph("Add", products, graph("ReduceSumSquare", x, [1]))
        hidden = graph("Exp", graph("Mul", squares, -0.5 / network.widths**2))
        return graph("Gemm", hidden, network.weight, network.bias, transB=1)
    raise InputError(
        f"Only an MLP or RBF can be exported, got {type(network).__name__}. Use torch.onnx.export on it."
    )


def _probabilities(graph: Graph, logits: str, output: str, outputs: int) -> str:
    """As `mlpkit.predictor.probabilities`."""
    if outputs == 1:
        other = graph("Sub", 1.0 if output == "linear" else 0.0, logits)
        logits = graph("Concat", other, logits, axis=1)
    if output == "linear":
        lacking = graph("Div", graph("Sub", 1.0, graph("ReduceSum", logits, [1])), float(max(2, outputs)))
        values = graph("Relu", graph("Add", logits, lacking))
        return graph("Div", values, graph("ReduceSum", values, [1]))
    if output != "softmax":
        logits = graph("Neg", graph("Softplus", graph("Mul", logits, -2.0 if output == "tanh" else -1.0)))
    return graph("Softmax", logits)


def _values(graph: Graph, outputs: str, decoding: Values) -> None:
    values = graph("Mul", graph.cast(outputs, float), np.array(decoding.scale, float))
    values = graph("Add", values, np.array(decoding.mean, float))
    if decoding.limits:
        low, high = decoding.bounds
        values = graph("Min", graph("Max", values, low), high)
    if decoding.outputs == 1:
        graph.output("prediction", graph("Squeeze", values, [1]), float)
    else:
        graph.output("prediction", values, float, [decoding.outputs])


def _labels(graph: Graph, numbers: str, decoding: Classes) -> None:
    labels = np.array(decoding.names)
    if labels.dtype.kind not in "bif":
        labels = np.array([str(name) for name in decoding.names], object)
    graph.output("prediction", graph("Gather", labels, numbers), labels.dtype)
