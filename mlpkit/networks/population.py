"""Networks of one shape, seen as rows of one matrix."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from mlpkit.errors import InputError
from mlpkit.networks.mlp import MLP
from mlpkit.networks.network import Network
from mlpkit.networks.rbf import RBF

ROWS = 4096  # Rows that go through a network at once.
PLAIN = (int, float, str)


class Population:
    """The shape that some networks share, and the way between them and a matrix of their weights.

    A member's `weights` are its trainable parameters, flattened and joined in the module's own order. Its
    `extras` are what else a module holds: buffers and frozen parameters.
    """

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        first = networks[0]
        name = type(first).__name__
        if any(map(nn.parameter.is_lazy, first.parameters())):
            raise InputError(f"{name} has lazy parameters. Call it once on some rows first.")
        if isinstance(first, Network) and type(first).forward is not Network.forward:
            raise InputError(
                f"Training goes through `logits`, so {name} must override that and not `forward`."
            )
        try:
            self.template = copy.deepcopy(first)
        except (RuntimeError, TypeError) as error:
            raise InputError(f"Training works on copies, but {name} cannot be copied: {error}") from None
        parameters = dict(self.template.named_parameters())
        self.shapes = {name: p.shape for name, p in parameters.items() if p.requires_grad}
        if not self.shapes:
            raise InputError(f"{type(self.template).__name__} has no parameters to train.")
        reach = self.template.reach if isinstance(self.template, MLP) else None
        self.reach = None if reach is None else reach.cpu()
        self.counts = [shape.numel() for shape in self.shapes.values()]
        self.size = sum(self.counts)
        like = parameters[next(iter(self.shapes))]
        self.dtype, self.device = like.dtype, like.device
        # A subclass may compute anything, so only these two are known to the hand-written engines.
        every = list(self.template.named_parameters(remove_duplicate=False))
        self.builtin = type(self.template) in (MLP, RBF) and len(self.shapes) == len(every)
        # Each place that holds a tensor, and the tensor's first name. They differ where weights are tied.
        names = {id(tensor): name for name, tensor in _held(self.template).items()}
        self.slots = {f"network.{name}": names[id(tensor)] for name, tensor in _slots(self.template)}
        # Of another module, only the amount of work can be told: that of one layer with as many weights.
        self.sizes = self.template.sizes if isinstance(self.template, Network) else (self.size, 1)
        signature = _signature(first)
        for index, network in enumerate(networks):
            if index and _signature(network) != signature:
                raise InputError(
                    f"Networks trained together must differ only in their weights, but network {index} is "
                    f"not built like network 0. Call fit once for each kind."
                )

    def stack(
        self, networks: Sequence[nn.Module], out: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Copies of the networks' weights: (members, size), in `out` if given, and extras: name -> (members, ...)."""
        held = [_held(network) for network in networks]
        with torch.no_grad():
            parts = [own.pop(name).flatten() for own in held for name in self.shapes]
            weights = torch.cat(parts, out=None if out is None else out.view(-1))
            extras = {name: torch.stack([own[name] for own in held]) for name in held[0]}
        return self.connected(weights.view(len(held), self.size)), extras

    def connected(self, weights: Tensor) -> Tensor:
        """weights: (..., size), with 0 for those outside an MLP's receptive fields."""
        if self.reach is None or "weights.0" not in self.shapes:
            return weights
        weights = weights.clone()
        self.split(weights)["weights.0"].masked_fill_(~self.reach.to(weights.device), 0)
        return weights

    def split(self, weights: Tensor) -> dict[str, Tensor]:
        """weights: (..., size) -> views by parameter name, each (..., *shape)."""
        parts = zip(self.shapes.items(), weights.split(self.counts, dim=-1), strict=True)
        return {name: part.view(weights.shape[:-1] + shape) for (name, shape), part in parts}

    def decays(self, name: str) -> bool:
        """Weight decay spares biases, widths and other vectors, and centres."""
        return len(self.shapes[name]) > 1 and name != "centres"

    def decayed(self) -> Tensor:
        """(size,): 1 where weight decay acts."""
        # repeat_interleave would wake a thread on every core, which costs more than a short fit.
        sized = zip(self.shapes, self.counts, strict=True)
        return torch.cat([torch.full((count,), self.decays(name), dtype=self.dtype) for name, count in sized])

    def logits(self, tensors: dict[str, Tensor], x: Tensor, *more: Any) -> Tensor:
        """One member's logits, from its tensors by name. A user's own module gives them as its output."""
        named = {slot: tensors[name] for slot, name in self.slots.items()}
        return functional_call(_Logits(self.template), named, (x, *more), tie_weights=False)

    def member(
        self, networks: Sequence[nn.Module], weights: Tensor, extras: dict[str, Tensor], number: int
    ) -> nn.Module:
        """A copy of one of `networks` that holds its row of `weights` and `extras`, in evaluation mode."""
        network = copy.deepcopy(networks[number])
        own = self.split(self.connected(weights[number]))
        own |= {name: tensor[number] for name, tensor in extras.items()}
        with torch.no_grad():
            for name, tensor in _held(network).items():
                tensor.copy_(own[name])
        return network.eval()


def _slots(network: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Each place that holds a parameter or buffer. PyTorch's own iterators take several times as long."""
    for prefix, part in network.named_modules():
        for name, tensor in (part._parameters | part._buffers).items():
            if tensor is not None and not (name == "reach" and isinstance(part, MLP)):  # Members share that.
                yield f"{prefix}.{name}" if prefix else name, tensor


def _held(network: nn.Module) -> dict[str, Tensor]:
    """Each parameter and buffer, under its first name."""
    first: dict[int, tuple[str, Tensor]] = {}
    for slot in _slots(network):
        first.setdefault(id(slot[1]), slot)
    return dict(first.values())


def logits_of(network: nn.Module, x: Tensor, *more: Any) -> Tensor:
    """x: (rows, inputs) -> (rows, outputs), before any output function."""
    logits = network.logits(x, *more) if isinstance(network, Network) else network(x)
    if not isinstance(logits, Tensor):
        raise InputError(f"{type(network).__name__} must return one tensor, got {type(logits).__name__}.")
    return logits.reshape(len(x), -1)


def logits_in_pieces(network: nn.Module, x: Tensor, to: torch.dtype | torch.device) -> Tensor:
    """As `logits_of`, in bounded memory. Each piece of x is first taken `to` that type or device."""
    return torch.cat([logits_of(network, some.to(to)) for some in x.split(ROWS)])


class _Logits(nn.Module):
    """`functional_call` reaches only `forward`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, *more: Any) -> Tensor:
        return logits_of(self.network, x, *more)


def _signature(network: nn.Module) -> object:
    """What members must share: their parts, those parts' plain attributes, and their parameters' kinds."""

    fields = network.fields if isinstance(network, MLP) else None  # Plain already, and long.

    def plain(value: object) -> object:
        if value is fields or isinstance(value, PLAIN):
            return value
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return getattr(value, "__qualname__", None)

    own = ("training", "seed", "width", "ridge") if isinstance(network, RBF) else ("training", "seed")
    return [
        (
            type(part),
            [plain(value) for name, value in vars(part).items() if name[0] != "_" and name not in own],
            [(p.shape, p.dtype, p.requires_grad) for p in part._parameters.values() if p is not None],
        )
        for part in network.modules()
    ]
