"""What an experiment tells its reader: words, tables, figures and claims, in order."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from mlpkit.files import write_whole
from mlpkit.reporting.drawing import png, png_size
from mlpkit.reporting.page import render
from mlpkit.reproduce.catalogue import Experiment
from mlpkit.reproduce.claims import Claim, Test, written

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURES = "figures"
Size = TypeVar("Size")


@dataclass
class Lesson:
    experiment: Experiment
    folder: Path  # For any further file, such as a model.
    varied: Sequence[str] = ()  # The `key=value` words that differ from the lecture's setting.
    keys: Sequence[str] = ()  # Every key, with its default.
    quick: bool = False  # Whether to run at a reduced size.
    reduced: bool = False  # Whether the experiment has such a size, and took it.
    skipped: str = ""  # Why it could not run.
    blocks: list[dict[str, Any]] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)

    def sized(self, full: Size, quick: Size) -> Size:
        """A number of seeds, epochs or rows, for an experiment that takes more than a few seconds in full."""
        self.reduced = self.quick
        return quick if self.quick else full

    def say(self, text: str) -> None:
        """A paragraph of plain text."""
        self.blocks.append({"kind": "text", "text": text})

    def table(self, caption: str, header: Sequence[object], rows: Iterable[Iterable[object]]) -> None:
        cells = [[cell if isinstance(cell, str) else written(cell, ".6g") for cell in row] for row in rows]
        self.blocks.append({"kind": "table", "caption": caption, "header": header, "rows": cells})

    def figure(self, name: str, figure: "Figure", caption: str) -> None:
        """Written as PNG and as SVG."""
        stem = f"{FIGURES}/{self.experiment.name}-{name}"
        write_whole(self.folder / f"{stem}.png", picture := png(figure))
        figure.set_layout_engine("none")  # Laying out is half the cost of drawing, and it is done.
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Title": figure.get_suptitle()})
        write_whole(self.folder / f"{stem}.svg", svg.getvalue())
        shown = {"svg": svg.getvalue(), "title": figure.get_suptitle(), "size": png_size(picture)}
        self.blocks.append({"kind": "figure", "stem": stem, "caption": caption, **shown})

    def include(self, template: Path, **values: Any) -> None:
        """A Jinja template, for a part of the page that the reader can use."""
        self.blocks.append({"kind": "html", "html": render(template, **values).decode()})

    def claim(
        self,
        slide: str,
        claim: str,
        lecture: str,
        measured: Any,
        test: Test,
        *,
        slip: str = "",
        always: bool = False,
    ) -> None:
        """`claim` says what is measured, and `lecture` what the slide expects of it.

        A claim that fails is false, unless `slip` tells why the lecture is wrong. A varied or reduced experiment
        is no longer the lecture's, so it judges only the claims that `always` hold.
        """
        passed = test.passes(measured)
        if (self.varied or self.reduced) and not always:
            change = f"Varied by {' '.join(self.varied)}" if self.varied else "Run at a reduced size"
            verdict = "uncheckable", f"{change}. The test would {'pass' if passed else 'fail'}."
        elif passed:
            verdict = "true", ""
        else:
            verdict = ("refuted", slip) if slip else ("false", "The measurement fails its test.")
        self._add(slide, claim, lecture, written(measured, test.form), test.words, *verdict)

    def uncheckable(self, slide: str, claim: str, lecture: str, reason: str, measured: str = "") -> None:
        self._add(slide, claim, lecture, measured, "", "uncheckable", reason)

    def _add(self, *cells: str) -> None:
        self.claims.append(Claim(self.experiment.name, *cells))
