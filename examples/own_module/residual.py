"""An ordinary PyTorch module. mlpkit fills in `inputs` and `outputs` from the task."""

from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int = 64, blocks: int = 2) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.GELU(), nn.Linear(width, width)) for _ in range(blocks)
        )
        self.last = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        """(rows, inputs) -> logits: (rows, outputs)."""
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        return self.last(x)
