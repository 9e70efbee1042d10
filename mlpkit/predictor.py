"""A trained model: from raw input to answer, and its file. docs/model-file.md describes the format."""

import copy
import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional

from mlpkit.data.decoding import Classes, Coded, Decoding, Values
from mlpkit.data.encoding import Encoding, Numbers, first_guess
from mlpkit.data.letters import Letters
from mlpkit.data.phonemes import Phonemes
from mlpkit.data.pixels import Bits, Photo, Pixels
from mlpkit.data.tables.encoding import TableEncoding
from mlpkit.data.weather import Weather
from mlpkit.data.windows import Windows
from mlpkit.errors import InputError, check_choice
from mlpkit.files import write_whole
from mlpkit.networks.mlp import MLP
from mlpkit.networks.network import OUTPUTS, Network, classify
from mlpkit.networks.population import logits_of
from mlpkit.networks.rbf import RBF

FORMAT = 1
FILE_NAME = "model.safetensors"
ROWS = 4096  # Rows that go through a network at once.

# All that a file can make the loader build.
NETWORKS: dict[str, type[Network]] = {"mlp": MLP, "rbf": RBF}
ENCODINGS: dict[str, type] = {
    known.kind: known for known in (Numbers, Bits, Pixels, Photo, TableEncoding, Windows, Letters, Weather)
}
DECODINGS: dict[str, type] = {known.kind: known for known in (Classes, Values, Phonemes)}


@dataclass(frozen=True)
class Part:
    """One network and the encoding that feeds it. `weight` is its say in the model's mean.

    `output` names the function from the network's logits to its outputs. An MLP or RBF knows its own. For any
    other module it is "softmax" ("sigmoid" for two classes) after cross-entropy, and "linear" after sse.
    """

    encoding: Encoding
    network: nn.Module
    output: str = ""
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not self.output and isinstance(self.network, Network):
            object.__setattr__(self, "output", self.network.output)
        check_choice("A part's output", self.output, OUTPUTS)
        if not 0 < self.weight < math.inf:
            raise InputError(f"A part's weight must be above 0, got {self.weight}.")


class Predictor:
    """The weighted mean of its parts. It holds its own copies of their networks, on the CPU.

    Every method takes one raw input or many, and gives one row for each.
    """

    def __init__(self, parts: Sequence[Part], decoding: Decoding) -> None:
        if not parts:
            raise InputError("A model needs at least one network.")
        for part in parts:
            wanted = (part.encoding.inputs, decoding.outputs)
            if (
                isinstance(part.network, Network)
                and (part.network.sizes[0], part.network.sizes[-1]) != wanted
            ):
                raise InputError(
                    f"The task has {wanted[0]} inputs and {wanted[1]} outputs, "
                    f"but the network's sizes are {list(part.network.sizes)}."
                )
        self.parts = tuple(
            Part(part.encoding, copy.deepcopy(part.network).cpu().eval(), part.output, float(part.weight))
            for part in parts
        )
        self.decoding = decoding

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The labels, in the order of `predict_proba`'s columns. None for regression."""
        return self.decoding.names if isinstance(self.decoding, Classes) else None

    def predict(self, raw: Any) -> np.ndarray:
        """Labels: (rows,); or values in the targets' units: (rows,) for one target, else (rows, targets).

        Coded labels are (rows, labels): for NETtalk, a phoneme and a stress for each letter.
        """
        if isinstance(self.decoding, Coded):
            return self.decoding.decode(self.outputs(raw))
        if isinstance(self.decoding, Values):
            values = self.decoding.decode(self.outputs(raw))
            return values[:, 0] if self.decoding.outputs == 1 else values
        if len(self.parts) > 1:
            return self.decoding.decode(self._mean(raw, probabilities).argmax(-1))
        # Saturated outputs tie where their logits still differ.
        return self.decoding.decode(classify(self._mean(raw, lambda logits, _: logits), self.parts[0].output))

    def outputs(self, raw: Any) -> Tensor:
        """The mean of the networks' output units, before decoding: (rows, outputs)."""
        return self._mean(raw, lambda logits, output: OUTPUTS[output](logits))

    def predict_proba(self, raw: Any) -> np.ndarray:
        """(rows, classes), each row summing to 1."""
        if self.classes is None:
            raise InputError("This model has no class probabilities. Use predict.")
        return self._mean(raw, probabilities).numpy()

    def save(self, path: str | os.PathLike[str]) -> None:
        encodings = list(dict.fromkeys(part.encoding for part in self.parts))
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
                for part in self.parts
            ],
            "combine": "mean",
            "decoding": _describe(self.decoding, DECODINGS),
        }
        # Cloning parts tied weights, which safetensors would refuse.
        tensors = {
            f"{index}.{name}": tensor.clone(memory_format=torch.contiguous_format)
            for index, part in enumerate(self.parts)
            for name, tensor in part.network.state_dict().items()
        }
        write_whole(path, safetensors.torch.save(tensors, {"mlpkit": json.dumps(description)}))

    def _mean(self, raw: Any, finish: Callable[[Tensor, str], Tensor]) -> Tensor:
        tables = [part.encoding for part in self.parts if isinstance(part.encoding, TableEncoding)]
        if len(tables) == len(self.parts) and len({table.columns for table in tables}) == 1:
            # A table is read once for all parts, and is never in memory whole.
            return torch.cat([self._mean_at_once(batch, finish) for batch in tables[0].batches(raw)])
        return self._mean_at_once(raw, finish)

    def _mean_at_once(self, raw: Any, finish: Callable[[Tensor, str], Tensor]) -> Tensor:
        if isinstance(raw, Iterator):
            raw = list(raw)  # Each encoding reads it.
        total, whole = torch.zeros((), dtype=torch.float64), sum(part.weight for part in self.parts)
        for encoding in dict.fromkeys(part.encoding for part in self.parts):
            x = encoding.encode(raw)
            guess = torch.as_tensor(first_guess(encoding, x), dtype=torch.float64)
            if isinstance(self.decoding, Values):
                guess = guess / guess.new_tensor(self.decoding.scale)
            for part in self.parts:
                if part.encoding == encoding:
                    answers = finish(self._logits(part.network, x), part.output) + guess
                    total = total + part.weight / whole * answers
        return total

    @torch.no_grad()
    def _logits(self, network: nn.Module, x: Tensor) -> Tensor:
        logits = torch.empty(len(x), self.decoding.outputs, dtype=torch.float64)
        dtype = next(network.parameters(), x).dtype
        for start in range(0, len(x), ROWS):
            some = logits_of(network, x[start : start + ROWS].to(dtype))
            if some.shape[1] != logits.shape[1]:
                raise InputError(f"The network must give {logits.shape[1]} outputs, got {some.shape[1]}.")
            logits[start : start + ROWS] = some
        if not logits.isfinite().all():
            raise InputError(
                "The network's answer is not finite. Check the input for values far out of range."
            )
        return logits

    def __repr__(self) -> str:
        return f"<Predictor: {len(self.parts)} network(s), {len(self.decoding.names)} {self.decoding.kind}>"


def probabilities(logits: Tensor, output: str) -> Tensor:
    """logits: (..., outputs) -> (..., classes), summing to 1 and largest where `classify` says."""
    two = logits.shape[-1] == 1
    if output == "linear":
        values = torch.cat([1 - logits, logits], -1) if two else logits
        values = (values + (1 - values.sum(-1, keepdim=True)) / values.shape[-1]).clamp(min=0)
        return values / values.sum(-1, keepdim=True)
    if two:
        logits = torch.cat([-logits, logits], -1)
    elif output == "softmax":
        return logits.softmax(-1)
    # (1 + tanh z) / 2 is the sigmoid of 2z.
    return functional.logsigmoid(2 * logits if output == "tanh" else logits).softmax(-1)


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
