"""The two systems: the lecture's, and the best that we know."""

from dataclasses import dataclass, replace

from mlpkit.detection.features import View
from mlpkit.detection.patches import Jitter
from mlpkit.detection.pyramid import WINDOW
from mlpkit.networks import MLP
from mlpkit.networks.fields import tiles


@dataclass(frozen=True)
class Plan:
    """How one stage is built and bootstrapped."""

    view: View
    jitter: Jitter  # What it must tolerate in a face.
    recall: float  # The share of held-out faces' windows that its threshold lets pass.
    rounds: int
    megapixels: float  # Of scenery, scanned in each round.
    rows: int  # Shown in each round.
    hidden: tuple[int, ...] = ()
    copies: int = 0  # Of the lecture's 26 receptive fields, in place of `hidden`.
    members: int = 1
    dropout: float = 0.0
    aligner: tuple[int, ...] = ()  # Its hidden layers, if there is one.
    lr: float = 0.003

    def networks(self, seed: int) -> list[MLP]:
        seeds = range(seed, seed + self.members)
        if self.copies:
            fields = lecture_fields() * self.copies
            return [
                MLP([self.view.size, len(fields), 1], "tanh", "tanh", fields=fields, seed=s) for s in seeds
            ]
        return [
            MLP([self.view.size, *self.hidden, 1], "relu", input_dropout=self.dropout, seed=s) for s in seeds
        ]


@dataclass(frozen=True)
class Design:
    plans: tuple[Plan, ...]
    stride: int
    megapixels: float  # Of held-out scenes.
    false_rate: float  # False detections a megapixel that the default threshold allows on held-out scenes.


def lecture_fields() -> list[list[int]]:
    """4 regions of 10×10, 16 of 5×5, and 6 overlapping stripes that are 20 wide and 5 high."""
    window = (WINDOW, WINDOW)
    return tiles(window, (10, 10)) + tiles(window, (5, 5)) + tiles(window, (5, WINDOW), (3, WINDOW))


_SKIM = Plan(
    View("standardised", 12, context=1.2),
    Jitter(shift=0.1, zoom=0.12, turn=9, worn=0.5),
    recall=0.95,
    rounds=20,
    megapixels=0.4,
    rows=100_000,
    hidden=(48, 16),
)
_ALIGN = Plan(
    View("gradients", 20, context=1.2, cells=5),
    Jitter(shift=0.11, zoom=0.15, turn=10, worn=0.5),
    recall=0.97,
    rounds=24,
    megapixels=3,
    rows=80_000,
    hidden=(96, 32),
    aligner=(96, 32),
)
_JUDGE = Plan(
    View("gradients", 30, context=1.25, cells=9),
    Jitter(shift=0.04, zoom=0.08, turn=5, worn=0.6),
    recall=0.985,
    rounds=50,
    megapixels=16,
    rows=70_000,
    hidden=(192, 48),
    members=2,
    dropout=0.15,
    lr=0.002,
)
_LECTURE = Plan(
    View("equalised", WINDOW),
    Jitter(shift=0.03, zoom=0.1, turn=5, worn=0.3),
    recall=0.94,
    rounds=16,
    megapixels=0.25,
    rows=60_000,
    copies=2,
)
_ARBITERS = replace(_LECTURE, recall=0.92, rounds=24, megapixels=0.6, rows=80_000, copies=3, members=2)

DESIGNS = {
    "best": Design((_SKIM, _ALIGN, _JUDGE), stride=2, megapixels=20, false_rate=0.5),
    "lecture": Design((_LECTURE, _ARBITERS), stride=1, megapixels=6, false_rate=4),
}
