"""`model.init`: a saved model, as the networks that training starts from."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import nn

from mlpkit.data.decoding import Decoding
from mlpkit.data.encoding import Encoding
from mlpkit.errors import InputError
from mlpkit.networks import MLP, RBF
from mlpkit.predictor import FILE_NAME, load
from mlpkit.sweeps.config.flat import Config
from mlpkit.sweeps.config.variants import BINS
from mlpkit.training.bins import FLOOR, Bins


@dataclass(frozen=True)
class SavedModel:
    """`networks[i]` takes its inputs cut by `bins[i]`, where that is not None."""

    encoding: Encoding
    decoding: Decoding
    networks: list[nn.Module]
    bins: list[Bins | None]
    digest: str

    @classmethod
    def read(cls, name: str, own: nn.Module | None) -> Self:
        path = Path(name).expanduser()
        model = load(path, own)
        if len({part.encoding for part in model.parts}) > 1:
            raise InputError(f"model.init needs a model whose networks share one encoding, unlike {name}.")
        pairs = [_unabsorbed(part.network) for part in model.parts]
        digest = hashlib.sha256((path / FILE_NAME if path.is_dir() else path).read_bytes()).hexdigest()
        return cls(
            model.parts[0].encoding, model.decoding, [n for n, _ in pairs], [b for _, b in pairs], digest
        )

    def forms(self) -> tuple[Config, ...]:
        """The keys that each network was built with, and whether it takes bins."""
        pairs = zip(self.networks, self.bins, strict=True)
        return tuple(_form(network) | {BINS: bins is not None} for network, bins in pairs)


def _form(network: nn.Module) -> Config:
    if type(network) not in (MLP, RBF):
        return {}
    assert isinstance(network, MLP | RBF)
    arguments = network.arguments()
    form = {
        f"model.{name}": value for name, value in arguments.items() if name not in ("sizes", "seed", "fields")
    }
    hidden = list(arguments["sizes"][1:-1])
    target = {"model._target_": f"mlpkit.{type(network).__name__}"}
    return target | form | {"model.hidden": hidden if hidden[1:] else sum(hidden)}


@torch.no_grad()
def _unabsorbed(whole: nn.Module) -> tuple[nn.Module, Bins | None]:
    """Undo `Bins.absorb`. As a layer, bins have large terms that cancel, and the first step would part them."""
    if type(whole) is not MLP or len(whole.sizes) < 4 or whole.sizes[1] <= whole.sizes[0]:
        return whole, None
    inputs, first, offsets = whole.sizes[0], whole.weights[0], whole.biases[0]
    sources = first.argmax(1)
    if not (offsets[:inputs] == -FLOOR).all() or not torch.equal(first, torch.eye(inputs).to(first)[sources]):
        return whole, None
    sources = sources[inputs:]
    bins = Bins(sources, -offsets[inputs:].float(), (sources[:-1] == sources[1:]).nonzero()[:, 0])
    direct, hinges = whole.weights[1].double().split([inputs, len(sources)], dim=1)
    binned = hinges.cumsum(1)[:, bins.lower] * bins.edges.diff()[bins.lower]
    arguments = whole.arguments()
    arguments["sizes"] = [inputs + len(bins), *whole.sizes[2:]]
    network = MLP(**arguments)
    network.weights[0].copy_(torch.cat([direct, binned], dim=1))
    network.biases[0].copy_(whole.biases[1] - FLOOR * direct.sum(1) + binned.sum(1) / 2)
    for layer in range(1, len(network.weights)):
        network.weights[layer].copy_(whole.weights[layer + 1])
        network.biases[layer].copy_(whole.biases[layer + 1])
    return network, bins
