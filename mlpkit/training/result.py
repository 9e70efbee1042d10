"""What training gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor, nn

from mlpkit.training.state import CURVES, DIVERGED, GOING, PATIENCE, THRESHOLD, State

REASONS = {GOING: "epochs", THRESHOLD: "threshold", PATIENCE: "patience", DIVERGED: "diverged"}


@dataclass(frozen=True)
class Result:
    """Every list has an entry a member, in the order of the networks given."""

    engine: str
    device: str
    state: State = field(repr=False)  # Pass it as `state=` to train on.
    curves: tuple[str, ...] = field(repr=False)
    network: Callable[[int], nn.Module] = field(repr=False)  # Builds one of `networks` alone.

    @cached_property
    def networks(self) -> list[nn.Module]:
        """Trained copies, in evaluation mode, each on the device of its original."""
        return [self.network(member) for member in range(len(self.state.epoch))]

    @property
    def status(self) -> list[str]:
        """`ok` or `diverged`."""
        return ["diverged" if stop == DIVERGED else "ok" for stop in self.state.stop.tolist()]

    @property
    def reason(self) -> list[str]:
        """Why training ended: `epochs`, `threshold`, `patience` or `diverged`."""
        return [REASONS[stop] for stop in self.state.stop.tolist()]

    @property
    def epochs(self) -> list[int]:
        return self.state.epoch.tolist()

    @property
    def best_epoch(self) -> list[int]:
        """The epoch with the lowest validation loss (0 is before training), or without validation the last."""
        return self.state.best_epoch.tolist()

    @property
    def history(self) -> dict[str, Tensor]:
        """`train_loss`, and where they apply `train_accuracy`, `val_loss` and `val_accuracy`.

        Each is (members, epochs), and NaN after a member has stopped. Training rows are scored as they are
        shown, with dropout; validation rows after the epoch, without.
        """
        longest = int(self.state.epoch.max())
        return {name: self.state.curves[:, :longest, CURVES.index(name)] for name in self.curves}
