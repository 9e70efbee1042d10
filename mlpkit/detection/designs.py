"""The two systems: the lecture's, and the best that we know."""

from dataclasses import dataclass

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
    false_rate: float  # False detections a megapixel that the default threshold allows on held-out scenes.


def lecture_fields() -> list[list[int]]:
    """4 regions of 10×10, 16 of 5×5, and 6 overlapping stripes that are 20 wide and 5 high."""
    window = (WINDOW, WINDOW)
    return tiles(window, (10, 10)) + tiles(window, (5, 5)) + tiles(window, (5, WINDOW), (3, WINDOW))


_EQUALISED, _SLIGHT = View("equalised", WINDOW), Jitter(0.03, 0.1, 5, worn=0.4)

DESIGNS = {
    "best": Design(
        (
            Plan(View("standardised", 12, 1.2), Jitter(0.1, 0.12, 9, 0.5), 0.95, 20, 0.5, 100_000, (48, 16)),
            Plan(
                View("gradients", 20, 1.2, cells=5),
                Jitter(0.12, 0.16, 11, 0.5),
                0.95,
                24,
                3,
                80_000,
                (96, 32),
                aligner=(96, 32),
            ),
            Plan(
                View("gradients", 30, 1.25, cells=9),
                Jitter(0.04, 0.08, 5, 0.6),
                0.985,
                50,
                16,
                60_000,
                (192, 48),
                members=2,
                dropout=0.15,
                lr=0.002,
            ),
        ),
        stride=2,
        false_rate=0.5,
    ),
    "lecture": Design(
        (
            Plan(_EQUALISED, _SLIGHT, 0.93, 16, 0.25, 60_000, copies=2),
            Plan(_EQUALISED, _SLIGHT, 0.9, 24, 0.75, 60_000, copies=3, members=2),
        ),
        stride=1,
        false_rate=4,
    ),
}
