"""Training pictures, moved a little in a new way every epoch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mlpkit.data.pixels import Bits
from mlpkit.data.task import Task
from mlpkit.errors import InputError

LIMITS = {"shift": 0.5, "rotate": 180, "scale": 0.5, "bend": 0.5}
KNOTS = 4  # A bend moves this many points a side, and the picture follows.
DRAWS = 6 + 2 * KNOTS**2  # For each row and epoch.
LANES = 16  # Floats in the widest vector.

Mirror = bool | Sequence[str | int]


class Warps:
    """`fit`'s `augment` for a task whose rows are pictures. Each amount is drawn evenly, up to its option.

    shift: along each side, as a share of it. rotate: in degrees, either way.
    scale: each side grows or shrinks by this share. bend: each part shifts on its own, by this share.
    mirror: True turns half of the pictures over, left to right. So does a list of the classes that then become
        each other, in pairs, such as `["left", "right"]`.

    A warp depends on the epoch and the row's number alone.
    """

    def __init__(
        self,
        task: Task,
        *,
        shift: float = 0.0,
        rotate: float = 0.0,
        scale: float = 0.0,
        bend: float = 0.0,
        mirror: Mirror = False,
    ) -> None:
        if task.image_shape is None:
            raise InputError("augment warps pictures, and this task has none. Drop the augment keys.")
        for (name, most), amount in zip(LIMITS.items(), (shift, rotate, scale, bend), strict=True):
            if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount <= most:
                unit = "degrees" if name == "rotate" else "a share of the picture's side"
                raise InputError(f"augment.{name} must be from 0 to {most} ({unit}), got {amount!r}.")
        self.task, self.shape = task, task.image_shape
        self.shift, self.rotate, self.scale, self.bend = shift, rotate, scale, bend
        self.mirrored = None if mirror is False else _mirrored_classes(task, mirror)

    def __call__(self, epoch: int, rows: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """x: (rows, inputs) and y: (rows,) are those `rows` of the task."""
        draws = _draws(epoch, rows.numpy())
        turned = (draws[:, 0] < 0) & (self.mirrored is not None)
        if self.mirrored is not None:
            y = torch.where(torch.from_numpy(turned).to(y.device), self.mirrored.to(y.device)[y], y)
        grid = self._grid(draws, turned).to(x)
        if not isinstance(self.task.encoding, Bits):
            warped = functional.grid_sample(x.view(-1, *self.shape), grid, "bilinear", "border", False)
            return warped.flatten(1), y
        ink = functional.grid_sample(self._ink(rows, x), grid, "bilinear", "zeros", False)
        return (ink > 0.5).flatten(1).to(x), y

    def _ink(self, rows: Tensor, x: Tensor) -> Tensor:
        """Bits lose what a small warp would show, so the characters behind them are warped where there are any."""
        if self.task.ink is None:
            return x.view(-1, *self.shape)
        if not torch.equal(x, self.task.x[rows].to(x)):
            raise InputError("Warps needs all of task.x as x. Choose the training rows with rows=task.train.")
        return self.task.ink().index_select(0, rows)[:, None].to(x)

    def _grid(self, draws: np.ndarray, turned: np.ndarray) -> Tensor:
        """Where each pixel comes from: (rows, height, width, 2) as x, y, from -1 to 1 across the picture.

        Only the knots are moved. Interpolating between them is exact for all but the bend, which it defines.
        """
        _, height, width = self.shape
        draws = draws[..., None, None]
        x, y = np.meshgrid(*(np.linspace(1 / side - 1, 1 - 1 / side, KNOTS) for side in (width, height)))
        angle = np.radians(self.rotate * draws[:, 1])
        cos, sin = np.cos(angle), np.sin(angle)
        knots = np.stack([cos * x - sin * height / width * y, sin * width / height * x + cos * y], 1)
        knots /= 1 + self.scale * draws[:, 2:4]
        knots[turned, 0] *= -1
        knots += 2 * (self.shift * draws[:, 4:6] + self.bend * draws[:, 6:].reshape(knots.shape))
        # As channels of one picture, rows are interpolated many at a time. Padding to whole vectors keeps
        # the last few from being rounded in another way.
        channels = torch.from_numpy(knots).float().view(1, -1, KNOTS, KNOTS)
        channels = functional.pad(channels, (0, 0, 0, 0, 0, -channels.shape[1] % LANES))
        channels = channels.contiguous(memory_format=torch.channels_last)
        grid = functional.interpolate(channels, (height, width), mode="bilinear", align_corners=True)
        return grid[0].unflatten(0, (-1, 2))[: len(knots)].permute(0, 2, 3, 1).contiguous()


def warps_for(task: Task, **options: float | Mirror) -> Warps | None:
    """None where every option is off."""
    return Warps(task, **options) if any(options.values()) else None  # type: ignore[arg-type]


def _draws(epoch: int, rows: np.ndarray) -> np.ndarray:
    """(rows, DRAWS) from -1 to 1. Each row has its own stretch of the epoch's stream."""
    first = int(rows.min())
    generator = np.random.Generator(np.random.PCG64(epoch).advance(first * DRAWS))
    return generator.uniform(-1, 1, (rows.max() + 1 - first, DRAWS))[rows - first]


def _mirrored_classes(task: Task, mirror: Mirror) -> Tensor:
    """The class that each becomes in a mirror: (classes,)."""
    if isinstance(task.encoding, Bits) or not task.classification:
        raise InputError("A mirror would change what these pictures mean. Use augment.mirror=false.")
    pairs = [] if mirror is True else mirror
    if not isinstance(pairs, list | tuple) or len(pairs) % 2:
        raise InputError(
            "augment.mirror must be false, true, or the classes that swap, in pairs, such as [left,right]. "
            f"Got {mirror!r}."
        )
    names, given = [str(name) for name in task.decoding.names], [str(name) for name in pairs]
    swaps: dict[str, str] = {}
    for place, name in enumerate(given):
        if name not in names:
            raise InputError(f"augment.mirror names {name!r}, but the classes are {', '.join(names[:20])}.")
        if swaps.setdefault(name, given[place ^ 1]) != given[place ^ 1]:
            raise InputError(f"augment.mirror has {name!r} in two pairs. Give each class one partner.")
    for name in names:
        other = name.lower().replace("left", "right")
        for partner in names:
            if other == partner.lower() != name.lower() and not {name, partner} & set(swaps):
                raise InputError(
                    f"A mirror turns {name!r} into {partner!r}. List the pair, as in "
                    f"augment.mirror=[{name},{partner}], or pair {name!r} with itself if it stays as it is."
                )
    return torch.tensor([names.index(swaps.get(name, name)) for name in names])
