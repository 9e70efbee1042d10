"""Write a model as ONNX. docs/export.md states the file's inputs and outputs."""

import os
from importlib.util import find_spec

from mlpkit.errors import InputError
from mlpkit.files import write_whole
from mlpkit.predictor import Predictor, load

__all__ = ["export"]


def export(model: Predictor | str | os.PathLike[str], file: str | os.PathLike[str]) -> None:
    """`model` is what `load` gives, or what it takes."""
    if find_spec("onnx") is None:
        raise InputError("Exporting needs the onnx extra. Install it with: pip install 'mlpkit[onnx]'")
    from mlpkit.export.model import to_onnx

    if not os.fspath(file).lower().endswith(".onnx"):  # A table or a model must not be written over.
        raise InputError(f"{file} is not named like an ONNX file. Give a name that ends in .onnx.")
    write_whole(file, to_onnx(model if isinstance(model, Predictor) else load(model)).SerializeToString())
