"""What the figures share: the page, users' text, and PNG. matplotlib loads on first use."""

import io
import struct
from functools import cache
from typing import TYPE_CHECKING, Any

from mlpkit.reporting.words import cut

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Paul Tol's "muted" scheme, which stays distinct with any common colour blindness.
COLOURS = ("#332288", "#CC6677", "#117733", "#DDCC77", "#88CCEE", "#882255", "#44AA99", "#999933", "#AA4499")
# matplotlib's own font, then those that systems bring for the scripts it lacks.
FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")


def page(title: str, width: float, height: float) -> "Figure":
    """Sizes are in inches, and go to the nearest quarter to make whole pixels."""
    from matplotlib.figure import Figure

    figure = Figure((round(4 * width) / 4, round(4 * height) / 4), dpi=100, layout="constrained")
    figure.suptitle(title, **plain())
    return figure


def plain() -> dict[str, Any]:
    """Properties for any text that holds a user's words, so that `$` starts no formula."""
    return {"parse_math": False, "usetex": False, "family": list(_fonts())}


def label(name: object, longest: int = 24) -> str:
    """`name` on one line, cut in the middle if long. A character that no font has becomes its escape."""
    return cut(name, longest, _drawable)


def png(figure: "Figure") -> bytes:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    buffer = io.BytesIO()
    FigureCanvasAgg(figure).print_png(buffer, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def png_size(data: bytes) -> tuple[int, int]:
    """Width and height."""
    return struct.unpack(">II", data[16:24])


@cache
def _fonts() -> tuple[str, ...]:
    from matplotlib.font_manager import get_font_names

    installed = set(get_font_names())
    return tuple(name for name in FONTS if name in installed)


@cache
def _drawable(letter: str) -> bool:
    from matplotlib.font_manager import FontProperties, findfont, get_font

    return letter.isprintable() and any(
        get_font(findfont(FontProperties(family=[name]))).get_char_index(ord(letter)) for name in _fonts()
    )
