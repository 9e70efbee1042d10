"""The detector's file: safetensors, with a description in JSON. Loading it runs no code."""

import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from mlpkit.detection.cascade import Stage
from mlpkit.detection.detector import Detector
from mlpkit.detection.features import KINDS, View
from mlpkit.errors import InputError, check_choice
from mlpkit.files import write_whole
from mlpkit.networks import MLP
from mlpkit.predictor import FILE_NAME

KEY, FORMAT = "mlpkit-detector", 1
MAX_SIDE = 64
MAX_WEIGHT = 1e4  # Far above any that training gives, and far below what overflows in a scan.
FIX = f"Use the {FILE_NAME} that `mlpkit reproduce face-detection` or `mlpkit detect train` wrote"


def save_detector(detector: Detector, path: str | os.PathLike[str]) -> None:
    tensors: dict[str, Tensor] = {}

    def stored(network: MLP, name: str) -> dict[str, Any]:
        for key, tensor in network.named_parameters():
            tensors[f"{name}.{key}"] = tensor.detach().cpu().contiguous().clone()
        return {"layers": len(network.weights), "activation": network.activation, "output": network.output}

    stages = [
        {
            "view": asdict(stage.view),
            "threshold": stage.threshold,
            "networks": [stored(network, f"{number}.{i}") for i, network in enumerate(stage.networks)],
            "aligner": stage.aligner and stored(stage.aligner, f"{number}.aligner"),
        }
        for number, stage in enumerate(detector.stages)
    ]
    description = {"format": FORMAT, **vars(detector), "stages": stages}
    write_whole(Path(path).expanduser(), safetensors.torch.save(tensors, {KEY: json.dumps(description)}))


def check_place(file: Path) -> None:
    """Before the minutes of training: `file` can be written, and would replace nothing but a detector."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=file.parent).close()
        if file.exists():
            with suppress(SafetensorError), safe_open(file, "pt") as stored:
                if KEY in (stored.metadata() or {}):
                    return
            raise InputError(f"{file} is not a detector, and would be lost. Move it, or give another --out.")
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror or error}. Give another --out.") from error


def load_detector(path: str | os.PathLike[str]) -> Detector:
    """Read a detector's file, or the one in a run's folder."""
    file = Path(path).expanduser()
    if file.is_dir():
        file /= FILE_NAME
    if not file.is_file():
        raise InputError(f"{file} is not there. {FIX}.")
    try:
        with safe_open(file, "pt") as stored:
            metadata = stored.metadata() or {}
            if KEY in metadata and (description := json.loads(metadata[KEY]))["format"] == FORMAT:
                return _detector(description, stored)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror or error}. Check its permissions.") from error
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{file} is damaged or not a detector ({cause:.160}). {FIX}.") from error
    if KEY in metadata:
        raise InputError(f"{file} has format {description['format']!r:.20}, not {FORMAT}. Upgrade mlpkit.")
    what = "a model for `mlpkit predict`, not" if "mlpkit" in metadata else "not"
    raise InputError(f"{file} is {what} a detector. {FIX}.")


def _detector(description: dict[str, Any], stored: Any) -> Detector:
    stages = tuple(_stage(entry, stored, number) for number, entry in enumerate(description["stages"]))
    if not stages:
        raise ValueError("it has no stage")
    return Detector(
        stages,
        _within(description, "stride", 1, stages[0].view.side),
        _within(description, "votes", 1, 1000),
        _within(description, "threshold", -1.0, 1.0),
    )


def _stage(entry: dict[str, Any], stored: Any, number: int) -> Stage:
    seen = entry["view"]
    check_choice("kind", seen["kind"], KINDS)
    side = _within(seen, "side", 8, MAX_SIDE)
    if side % 2:
        raise ValueError(f"side must be even, got {side}")
    cells = _within(seen, "cells", int(seen["kind"] == "gradients"), side // 2)
    view = View(seen["kind"], side, _within(seen, "context", 1.0, 2.0), cells)
    networks = [
        _network(own, stored, f"{number}.{i}", view.size, 1) for i, own in enumerate(entry["networks"])
    ]
    if not networks:
        raise ValueError("a stage has no network")
    aligner = (
        _network(entry["aligner"], stored, f"{number}.aligner", view.size, 4) if entry["aligner"] else None
    )
    return Stage(view, tuple(networks), _within(entry, "threshold", -1e6, 1e6), aligner)


def _network(entry: dict[str, Any], stored: Any, name: str, inputs: int, outputs: int) -> MLP:
    keys = (f"{part}.{layer}" for layer in range(entry["layers"]) for part in ("weights", "biases"))
    state = {key: stored.get_tensor(f"{name}.{key}") for key in keys}
    shapes = [tuple(tensor.shape) for tensor in state.values()][::2]
    sizes = [inputs, *(shape[0] for shape in shapes)]
    if shapes != list(zip(sizes[1:], sizes, strict=False)) or sizes[-1] != outputs:
        raise ValueError("its weights do not fit its windows")
    if not all(tensor.float().abs().max() < MAX_WEIGHT for tensor in state.values()):
        raise ValueError("its weights are huge or not finite")
    network = MLP(sizes, entry["activation"], entry["output"])
    network.load_state_dict(state)
    return network.eval()


def _within(entry: dict[str, Any], key: str, low: float, high: float) -> Any:
    """A whole number if `low` is one."""
    if not isinstance(entry[key], int | type(low)) or not low <= entry[key] <= high:
        raise ValueError(f"{key} must be from {low:g} to {high:g}, got {entry[key]!r:.20}")
    return entry[key]
