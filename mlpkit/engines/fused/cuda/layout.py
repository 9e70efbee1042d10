"""How a network is cut into tiles, and how it lies in memory for the kernels."""

from dataclasses import dataclass, replace
from itertools import accumulate, product
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from mlpkit.engines import chance
from mlpkit.engines.fused.cuda.cuts import BlockCut, Cut, RowCut
from mlpkit.engines.fused.rules import KINDS
from mlpkit.engines.span import Recipe
from mlpkit.networks import MLP, Population

Nested = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Layout:
    """All that a kernel is compiled for. Level 0 is the inputs, and layer l leads from level l to level l + 1."""

    rows: int  # Taken at once. 1 means `resident`, and more means `blocked`.
    vector: int  # Neighbouring weights that one thread holds.
    layers: int
    sizes: tuple[int, ...]  # By level.
    axes: tuple[int, ...]  # The axis of a tile along which a level's units lie.
    chunks: tuple[int, ...]  # How many tiles a level's values take, when they are all held at once.
    widths: Nested  # By level, then chunk.
    starts: Nested
    rbf: bool
    fields: bool  # Whether the first layer has receptive fields.
    activation: int
    output: int
    cross_entropy: bool
    drop_below: tuple[int, ...]  # By layer.
    keep_scale: tuple[float, ...]
    adam: bool
    penalty: bool  # Whether any member has one. Those that do not get the same bits either way.
    accumulates: bool  # Whether a batch has more than `rows` rows.

    def for_scoring(self) -> Self:
        """Without dropout, and alike for all ways of learning, so that they can share a compiled kernel."""
        none = (0,) * self.layers
        off: dict[str, Any] = dict.fromkeys(("adam", "penalty", "accumulates", "fields"), False)
        return replace(self, drop_below=none, keep_scale=none, **off)


@dataclass(frozen=True)
class Resident(Layout):
    """A packed member is its tiles one after another, by layer: the weights', then the biases'.

    Biases take the first line of a tile shaped like their weights' and are `folded` out of it, which spreads
    both over threads in the same way.
    """

    reads_ahead: bool
    tiles: int
    first: tuple[int, ...]  # By layer. Input chunk i meets output chunk j at first + i * chunks + j.
    first_bias: tuple[int, ...]
    shapes: Nested  # By tile.
    offsets: tuple[int, ...]
    folded: tuple[int, ...]  # The axis to sum away, or -1.
    decays: tuple[bool, ...]


@dataclass(frozen=True)
class Blocked(Layout):
    """A packed member is each layer's matrix, a padded row for each output, and then its biases.

    A row of scratch has a batch row's values at every level, and then its deltas likewise.
    """

    precision: str
    stages: int
    blocks: Nested  # By layer: a weight tile's outputs and inputs.
    strides: tuple[int, ...]  # By level: the size, padded.
    matrices: tuple[int, ...]  # By layer: where it begins.
    biases: tuple[int, ...]
    columns: tuple[int, ...]  # By level: where its values begin in a row of scratch.
    deltas: int  # How far behind them its deltas are.


def lay_out(population: Population, recipe: Recipe, cut: Cut) -> tuple[Layout, Tensor]:
    """The layout, and for each cell of a packed member its place among the weights, or -1 for padding."""
    network, sizes = population.template, population.sizes
    dropouts = network.dropouts if isinstance(network, MLP) else (0.0, 0.0)
    shared = {
        "rows": cut.rows,
        "layers": len(sizes) - 1,
        "sizes": sizes,
        "rbf": not isinstance(network, MLP),
        "fields": population.reach is not None,
        "activation": KINDS[network.activation if isinstance(network, MLP) else "linear"],
        "output": KINDS[recipe.output],
        "cross_entropy": recipe.loss == "cross_entropy",
        "drop_below": tuple(map(chance.drop_below, dropouts)),
        "keep_scale": tuple(1 / (1 - share) for share in dropouts),
        "adam": recipe.optimizer == "adam",
        "penalty": False,
        "accumulates": recipe.batch_size > cut.rows,
    }
    places = population.split(torch.arange(population.size))
    names = [(f"weights.{layer}", f"biases.{layer}") for layer in range(len(sizes) - 1)]
    if shared["rbf"]:
        names = [("centres", "log_widths"), ("weight", "bias")]
    layers = [(places[weight], places[bias]) for weight, bias in names]
    return _resident(layers, cut, shared) if isinstance(cut, RowCut) else _blocked(layers, cut, shared)


def _chunked(widths: Nested, axes: tuple[int, ...]) -> dict[str, Any]:
    starts = tuple((0, *accumulate(level[:-1])) for level in widths)
    return {"axes": axes, "chunks": tuple(map(len, widths)), "widths": widths, "starts": starts}


def _padded(matrix: Tensor, rows: int, columns: int) -> Tensor:
    return pad(matrix, (0, columns - matrix.shape[1], 0, rows - matrix.shape[0]), value=-1)


def _resident(
    layers: list[tuple[Tensor, Tensor]], cut: RowCut, shared: dict[str, Any]
) -> tuple[Layout, Tensor]:
    axes = tuple(1 - level % 2 for level in range(len(cut.widths)))
    tiles: list[Tensor] = []
    first: list[int] = []
    first_bias: list[int] = []
    folded, decays = [], []
    for layer, (matrix, biases) in enumerate(layers):
        inputs, outputs, axis = cut.widths[layer], cut.widths[layer + 1], axes[layer + 1]
        for cells, bands, starts in ((matrix.T, inputs, first), (biases[None], inputs[-1:], first_bias)):
            starts.append(len(tiles))
            grid = [band.split(outputs, 1) for band in _padded(cells, sum(bands), sum(outputs)).split(bands)]
            for i, j in product(range(len(bands)), range(len(outputs))):
                tiles.append(grid[i][j] if axis else grid[i][j].T)
                folded.append(-1 if starts is first else 1 - axis)
                decays.append(starts is first and not (shared["rbf"] and layer == 0))
    layout = Resident(
        **shared,
        **_chunked(cut.widths, axes),
        vector=cut.vector,
        reads_ahead=cut.reads_ahead,
        tiles=len(tiles),
        first=tuple(first),
        first_bias=tuple(first_bias),
        shapes=tuple(tuple(tile.shape) for tile in tiles),
        offsets=(0, *accumulate(tile.numel() for tile in tiles[:-1])),
        folded=tuple(folded),
        decays=tuple(decays),
    )
    return layout, torch.cat([tile.flatten() for tile in tiles])


def _blocked(
    layers: list[tuple[Tensor, Tensor]], cut: BlockCut, shared: dict[str, Any]
) -> tuple[Layout, Tensor]:
    strides = tuple(-(-size // 8) * 8 for size in shared["sizes"])  # Whole 32-byte sectors.
    parts = []
    for layer, (matrix, biases) in enumerate(layers):
        parts += [_padded(matrix, len(matrix), strides[layer]), _padded(biases[None], 1, strides[layer + 1])]
    offsets = (0, *accumulate(part.numel() for part in parts[:-1]))
    layout = Blocked(
        **shared,
        # Only the outputs are ever held whole.
        **_chunked(((cut.blocks[-1][0],),) * len(strides), (1,) * len(strides)),
        vector=4,
        precision=cut.precision,
        stages=cut.stages,
        blocks=cut.blocks,
        strides=strides,
        matrices=offsets[::2],
        biases=offsets[1::2],
        columns=(0, 0, *accumulate(strides[1:-1])),
        deltas=sum(strides[1:]),
    )
    return layout, torch.cat([part.flatten() for part in parts])
