"""Each encoding as ONNX: from a consumer's inputs to a network's, (rows, inputs) float32."""

import numpy as np

from mlpkit.data.encoding import Encoding, Numbers
from mlpkit.data.pictures import LUMA
from mlpkit.data.pixels import SPREAD, Bits, Photo, Pixels
from mlpkit.data.tables.encoding import TableEncoding
from mlpkit.errors import InputError
from mlpkit.export.graph import Graph
from mlpkit.export.tables import encoded_table


def encoded(graph: Graph, encoding: Encoding) -> str:
    match encoding:
        case TableEncoding():
            return encoded_table(graph, encoding)
        case Numbers():
            x = graph("Sub", graph.input("x", float, [encoding.inputs]), np.array(encoding.mean, float))
            return graph.cast(graph("Div", x, np.array(encoding.scale, float)))
        case Photo():
            return _photo(graph, encoding)
        case Pixels():
            return _pixels(graph, encoding)
        case Bits():
            return graph("Flatten", graph.input("bits", np.float32, encoding.shape[1:]))
    raise InputError(f"A {type(encoding).__name__} cannot be exported. Use Task.from_arrays.")


def _photo(graph: Graph, encoding: Photo) -> str:
    pixels = graph.cast(graph.input("pixels", np.uint8, ["height", "width", 3]))
    if len(encoding.mean) == 1:
        pixels = graph("MatMul", pixels, LUMA[:, None])
    pixels = _resized(graph, graph("Transpose", pixels, perm=[0, 3, 1, 2]), encoding)
    mean, scale = 255 * np.array([encoding.mean, encoding.scale], np.float32)[..., None, None]
    return graph("Flatten", graph("Div", graph("Sub", pixels, mean), scale))


def _pixels(graph: Graph, encoding: Pixels) -> str:
    grey = graph("Unsqueeze", graph.input("grey", np.float32, ["height", "width"]), [1])
    grey = graph("Sub", grey, graph("ReduceMin", grey, [2, 3]))  # So that a flat picture stays exactly flat.
    x = graph("Flatten", _resized(graph, grey, encoding))
    x = graph("Sub", x, graph("ReduceMean", x, [1]))
    deviation = graph("Sqrt", graph("ReduceMean", graph("Mul", x, x), [1]))
    return graph("Div", graph("Mul", x, SPREAD), graph("Max", deviation, 1e-30))


def _resized(graph: Graph, pictures: str, encoding: Photo | Pixels) -> str:
    """pictures: (rows, channels, height, width)."""
    size = graph("Concat", graph("Shape", pictures, end=2), [encoding.height, encoding.width], axis=0)
    return graph("Resize", pictures, "", "", size, mode="linear", antialias=1, exclude_outside=1)
