"""How a network is cut into the tiles that one Triton program holds."""

from dataclasses import dataclass
from itertools import accumulate, product

import torch
from torch import Tensor

from mlpkit.engines import chance
from mlpkit.engines.fused.rules import KINDS
from mlpkit.engines.span import Recipe
from mlpkit.networks import MLP, Population

Nested = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Cut:
    """Triton's tiles have sides that are powers of two, so each level of units is cut into such chunks.

    Level 0 is the inputs. With `rows` = 1, a chunk's values are a row vector on even levels and a column on odd
    ones: products are then sums along one side of a weight tile, and no value moves between threads to change
    its shape. With more rows, values are (rows, chunk) and products use `tl.dot`.
    """

    rows: int
    warps: int
    widths: Nested  # By level, then chunk.
    vector: int = 4  # Neighbouring cells of a tile that one thread holds.
    reads_ahead: bool = False  # Whether to spend registers on the next row's inputs.
    flip: bool = False
    precision: str = "tf32x3"


@dataclass(frozen=True)
class Layout:
    """All that the kernel is compiled for. Tiles are numbered by layer: its weights, then its biases.

    In memory, a packed member is its tiles one after another, padded with zeros. Biases take the first line of a
    tile shaped like their weights' and are `folded` out of it, which spreads both over threads in the same way.
    """

    rows: int
    vector: int
    precision: str
    reads_ahead: bool
    layers: int
    sizes: tuple[int, ...]  # By level.
    axes: tuple[int, ...]  # The axis along which a level's units lie.
    chunks: tuple[int, ...]
    widths: Nested
    starts: Nested
    first: tuple[int, ...]  # By layer: its first tile. Input chunk i meets output chunk j at i * chunks + j.
    first_bias: tuple[int, ...]
    tiles: int
    shapes: Nested  # By tile.
    offsets: tuple[int, ...]
    folded: tuple[int, ...]  # The axis to sum away, or -1.
    decays: tuple[bool, ...]
    rbf: bool
    activation: int
    output: int
    cross_entropy: bool
    drop_below: tuple[int, ...]  # By layer.
    keep_scale: tuple[float, ...]
    adam: bool
    penalty: bool  # Whether any member has one. Those that do not get the same bits either way.
    accumulates: bool  # Whether a batch has more than `rows` rows.


def lay_out(population: Population, recipe: Recipe, cut: Cut) -> Layout:
    network = population.template
    sizes, widths = network.sizes, cut.widths
    layers, rbf = len(sizes) - 1, not isinstance(network, MLP)
    axes = tuple(1 - level % 2 if cut.rows == 1 else 1 - cut.flip for level in range(layers + 1))
    shapes: list[tuple[int, ...]] = []
    first, first_bias, folded, decays = [], [], [], []
    for layer in range(layers):
        first.append(len(shapes))
        pairs = list(product(widths[layer], widths[layer + 1]))
        first_bias.append(len(shapes) + len(pairs))
        folded += [-1] * len(pairs) + [1 - axes[layer + 1]] * len(widths[layer + 1])
        pairs += product(widths[layer][-1:], widths[layer + 1])
        shapes += [pair if axes[layer + 1] else pair[::-1] for pair in pairs]
        decays += [
            tile < first_bias[-1] and not (rbf and layer == 0) for tile in range(first[-1], len(shapes))
        ]
    dropouts = network.dropouts if isinstance(network, MLP) else (0.0, 0.0)
    return Layout(
        rows=cut.rows,
        vector=cut.vector,
        precision=cut.precision,
        reads_ahead=cut.reads_ahead,
        layers=layers,
        sizes=sizes,
        axes=axes,
        chunks=tuple(map(len, widths)),
        widths=widths,
        starts=tuple((0, *accumulate(level[:-1])) for level in widths),
        first=tuple(first),
        first_bias=tuple(first_bias),
        tiles=len(shapes),
        shapes=tuple(shapes),
        offsets=(0, *accumulate(rows * columns for rows, columns in shapes[:-1])),
        decays=tuple(decays),
        folded=tuple(folded),
        rbf=rbf,
        activation=KINDS[network.activation if isinstance(network, MLP) else "linear"],
        output=KINDS[recipe.output],
        cross_entropy=recipe.loss == "cross_entropy",
        drop_below=tuple(map(chance.drop_below, dropouts)),
        keep_scale=tuple(1 / (1 - share) for share in dropouts),
        penalty=False,
        adam=recipe.optimizer == "adam",
        accumulates=recipe.batch_size > cut.rows,
    )


def tile_index(population: Population, layout: Layout) -> Tensor:
    """For every cell of every tile in turn, its place among a member's weights, or -1 for padding."""
    places = population.split(torch.arange(population.size, dtype=torch.int64))
    names = [(f"weights.{layer}", f"biases.{layer}") for layer in range(layout.layers)]
    if layout.rbf:
        names = [("centres", "log_widths"), ("weight", "bias")]
    tiles = []
    for layer, (weight, bias) in enumerate(names):
        outputs = layout.widths[layer + 1]
        for cells, inputs in (
            (places[weight].T, layout.widths[layer]),
            (places[bias][None], layout.widths[layer][-1:]),
        ):
            padding = (0, sum(outputs) - cells.shape[1], 0, sum(inputs) - cells.shape[0])
            for band in torch.nn.functional.pad(cells, padding, value=-1).split(inputs):
                tiles += [tile if layout.axes[layer + 1] else tile.T for tile in band.split(outputs, dim=1)]
    return torch.cat([tile.flatten() for tile in tiles])
