"""Lightning as its tutorial has it, with a `DataLoader`, and no logger, checkpoint or progress bar.

It knows only the grid's recipe.
"""

import logging
import warnings
from collections.abc import Iterator
from itertools import pairwise

import lightning
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.cells import MOMENTUM, Cell, Run


class Module(lightning.LightningModule):
    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self.rate = cell.rate
        self.network = nn.Sequential(
            *(m for pair in pairwise(cell.sizes) for m in (nn.Linear(*pair), nn.Sigmoid()))
        )

    def training_step(self, batch: list[Tensor]) -> Tensor:
        x, targets = batch
        return 0.5 * (self.network(x) - targets).square().sum() / len(x)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), self.rate, MOMENTUM)


def forms(cell: Cell) -> Iterator[tuple[str, Run]]:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    torch.set_num_threads(1)
    loader = DataLoader(TensorDataset(*map(torch.from_numpy, cell.examples())), cell.batch, shuffle=True)

    def run(epochs: int) -> None:
        lightning.Trainer(accelerator="cpu", max_epochs=epochs, barebones=True).fit(Module(cell), loader)

    yield "", run
