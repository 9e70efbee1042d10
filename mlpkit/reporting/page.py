"""Self-contained HTML pages: templates that extend base.html, with their pictures inside."""

import base64
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from mlpkit.reporting.drawing import png, png_size

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TEMPLATES = Path(__file__).with_name("templates")


def render(template: Path, **values: Any) -> bytes:
    """The page as UTF-8. Values are escaped, so users' text stays text. A missing value is an error."""
    page = _environment(template.parent).get_template(template.name).render(values)
    # A file name that is not UTF-8 holds lone surrogates.
    return page.encode("utf-8", "backslashreplace")


def picture(figure: "Figure | bytes", alt: str) -> Markup:
    """An `img` element that holds a figure or a PNG file. In a template: `{{ figure | picture("...") }}`."""
    data = figure if isinstance(figure, bytes) else png(figure)
    width, height = png_size(data)
    element = Markup('<img alt="{}" width="{}" height="{}" src="{}">')
    return element.format(alt, width, height, data_url(data, "image/png"))


def data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


@cache
def _environment(folder: Path) -> Environment:
    environment = Environment(
        loader=FileSystemLoader([folder, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"picture": picture, "data_url": data_url}
    return environment
