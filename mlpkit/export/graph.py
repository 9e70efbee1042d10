"""An ONNX graph under construction."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor

OPSET, IR_VERSION = 20, 9  # The first with regular expressions.
OUTPUT_NAMES = ("prediction", "probabilities")


class Graph:
    """`graph("Add", a, 1.0)` adds a node and names its result.

    Any operand but a name becomes a constant: a float or a tensor as float32, an array in its own type.
    """

    def __init__(self) -> None:
        self.proto = helper.make_graph([], "mlpkit", [], [])
        self._names = (f"mlpkit/{number}" for number in count())

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        self.proto.node.append(helper.make_node(operator, names, [result := next(self._names)], **attributes))
        return result

    def cast(self, value: str, dtype: Any = np.float32) -> str:
        return self("Cast", value, to=_type(dtype))

    def input(self, name: str, dtype: Any, shape: Sequence[int | str] = ()) -> str:
        """`shape` is that of one row. Parts that name the same input share it."""
        name += " (input)" * (name in OUTPUT_NAMES or name.startswith("mlpkit/"))
        if all(known.name != name for known in self.proto.input):
            self.proto.input.append(helper.make_tensor_value_info(name, _type(dtype), ["rows", *shape]))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Sequence[int] = ()) -> None:
        self.proto.node.append(helper.make_node("Identity", [value], [name]))
        self.proto.output.append(helper.make_tensor_value_info(name, _type(dtype), ["rows", *shape]))

    def model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            self.proto, opset_imports=opsets, ir_version=IR_VERSION, producer_name="mlpkit"
        )
        helper.set_model_props(model, metadata)
        return model

    def _constant(self, value: Any) -> str:
        if isinstance(value, Tensor):
            value = value.float().numpy(force=True)
        array = np.asarray(value, np.float32 if type(value) is float else None)
        self.proto.initializer.append(numpy_helper.from_array(array, name := next(self._names)))
        return name


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
