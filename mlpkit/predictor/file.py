"""A model's file. docs/model-file.md describes the format."""

import copy
import json
import os
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from mlpkit.data.decoding import Classes, Decoding, Values
from mlpkit.data.encoding import Encoding, Numbers
from mlpkit.data.letters import Letters
from mlpkit.data.phonemes import Phonemes
from mlpkit.data.pixels import Bits, Photo, Pixels
from mlpkit.data.tables.encoding import TableEncoding
from mlpkit.data.timeseries.windows import Windows
from mlpkit.data.weather import Weather
from mlpkit.errors import InputError, check_choice
from mlpkit.files import write_whole
from mlpkit.networks.mlp import MLP
from mlpkit.networks.network import Network
from mlpkit.networks.rbf import RBF
from mlpkit.predictor.model import Predictor
from mlpkit.predictor.parts import Part

FORMAT = 1
FILE_NAME = "model.safetensors"

# All that a file can make the loader build.
NETWORKS: dict[str, type[Network]] = {"mlp": MLP, "rbf": RBF}
ENCODINGS: dict[str, type] = {
    known.kind: known for known in (Numbers, Bits, Pixels, Photo, TableEncoding, Windows, Letters, Weather)
}
DECODINGS: dict[str, type] = {known.kind: known for known in (Classes, Values, Phonemes)}


def save(model: Predictor, path: str | os.PathLike[str]) -> None:
    encodings = list(dict.fromkeys(part.encoding for part in model.parts))
    description = {
        "format": FORMAT,
        "encodings": [_describe(encoding, ENCODINGS) for encoding in encodings],
        "parts": [
            {
                "encoding": encodings.index(part.encoding),
                "network": _describe_network(part.network),
                "output": part.output,
                "weight": part.weight,
            }
            for part in model.parts
        ],
        "combine": "mean",
        "decoding": _describe(model.decoding, DECODINGS),
    }
    # Cloning parts tied weights, which safetensors would refuse.
    tensors = {
        f"{index}.{name}": tensor.clone(memory_format=torch.contiguous_format)
        for index, part in enumerate(model.parts)
        for name, tensor in part.network.state_dict().items()
    }
    write_whole(path, safetensors.torch.save(tensors, {"mlpkit": json.dumps(description)}))


def load(path: str | os.PathLike[str], network: nn.Module | None = None) -> Predictor:
    """Read a model file, or a run folder's. Nothing in the file is run or imported.

    A model of your own module needs `network`: one built as for training. It is copied, not changed.
    """
    file = Path(path).expanduser()
    if file.is_dir():
        file /= FILE_NAME
    if network is not None and not isinstance(network, nn.Module):
        raise InputError(f"network must be a torch.nn.Module, built as for training, got {network!r:.60}.")
    try:
        description, states = _read(file)
        check_choice("combine", description["combine"], ["mean"])
        encodings = dict(enumerate(_build(entry, ENCODINGS) for entry in description["encodings"]))
        parts = [
            Part(
                encodings[entry["encoding"]],
                _restore(entry["network"], states.pop(str(index)), network),
                entry["output"],
                entry["weight"],
            )
            for index, entry in enumerate(description["parts"])
        ]
        if states:
            raise ValueError("it has weights that belong to no network")
        return Predictor(parts, _build(description["decoding"], DECODINGS))
    except _Refused as error:
        raise InputError(f"{file} {error}") from None
    except (
        SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        RuntimeError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(
            f"{file} is damaged or not a model file ({cause:.160}). Use the {FILE_NAME} that a run wrote."
        ) from error


class _Refused(Exception):
    """A file that may be sound, but cannot be loaded as asked. The message follows its path."""


def _read(file: Path) -> tuple[dict[str, Any], dict[str, dict[str, Tensor]]]:
    """The description, and each part's tensors by its number as text."""
    if not file.is_file():
        raise _Refused(f"is not there. Give a run's folder or its {FILE_NAME}.")
    try:
        with safe_open(file, "pt") as stored:
            if "mlpkit-detector" in (stored.metadata() or {}):
                raise _Refused("is a face detector. Use it with `mlpkit detect MODEL IMAGE...`.")
            if "mlpkit" not in (stored.metadata() or {}):
                raise _Refused(f"was not written by mlpkit. Use the {FILE_NAME} that a run wrote.")
            description = json.loads(stored.metadata()["mlpkit"])
            if description["format"] > FORMAT:
                raise _Refused(f"has format {description['format']}, newer than {FORMAT}. Upgrade mlpkit.")
            if description["format"] != FORMAT:
                raise ValueError(f"there is no format {description['format']}")
            states: dict[str, dict[str, Tensor]] = {}
            for key in stored.offset_keys():
                index, _, name = key.partition(".")
                states.setdefault(index, {})[name] = stored.get_tensor(key)
    except OSError as error:
        raise _Refused(f"cannot be read: {error.strerror or error}. Check its permissions.") from error
    return description, states


def _describe(thing: Encoding | Decoding, kinds: dict[str, type]) -> dict[str, Any]:
    if type(thing) not in kinds.values():
        raise InputError(f"A model file cannot hold a {type(thing).__name__}. Use Task.from_arrays.")
    return {"kind": thing.kind} | asdict(thing)


def _describe_network(network: nn.Module) -> dict[str, Any]:
    for kind, known in NETWORKS.items():
        if type(network) is known:
            return {"kind": kind} | network.arguments()
    return {"kind": "own"}


def _build(entry: dict[str, Any], kinds: dict[str, Any]) -> Any:
    if entry["kind"] not in kinds:
        raise _Refused(f"has a part of unknown kind {entry['kind']!r:.40}. Upgrade mlpkit.")
    return kinds[entry["kind"]](**{name: _frozen(value) for name, value in entry.items() if name != "kind"})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _restore(entry: dict[str, Any], state: dict[str, Tensor], own: nn.Module | None) -> nn.Module:
    if entry["kind"] == "own":
        if own is None:
            raise _Refused(
                "holds your own module. Load it in Python with load(path, network=YourModule(...))."
            )
        network = copy.deepcopy(own).cpu()
    else:
        # Building allocates what the sizes say, so they must not say more than the file holds.
        sizes = [int(size) for size in entry.get("sizes", ())]
        held = sum(tensor.numel() for tensor in state.values())
        if len(sizes) > len(state) or sum(n * m for n, m in pairwise(sizes)) > held:
            raise ValueError("its sizes do not match its weights")
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise ValueError("its weights are not finite")
        network = _build(entry, NETWORKS)
        if any(tensor.dtype == torch.float64 for tensor in state.values()):
            network.double()
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    for name in sorted(shapes.keys() | state.keys()):
        if name not in state or shapes.get(name) != state[name].shape:
            if entry["kind"] == "own":
                raise _Refused(f"does not fit the given network at {name!r:.60}. Build it as for training.")
            raise ValueError("its sizes do not match its weights")
    network.load_state_dict(state)
    return network
