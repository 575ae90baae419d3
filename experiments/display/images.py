"""Figures as files, and as images in a page."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from secondthoughts.activations.files import replacing
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.style import STYLE, LinkedPoint

PIXELS_PER_INCH = 104
"""On the page. The PNG has more, so that it is sharp on a fine screen."""


class Spot(NamedTuple):
    """A point that leads to traces, in percent of its figure from the top left."""

    left: float
    top: float
    selection: Selection


class Image(NamedTuple):
    """A figure's files in base64, its size on the page, and its links."""

    png: str
    pdf: str
    width: int
    height: int
    spots: list[Spot]


def draw_all(figures: Mapping[str, Callable[[], Figure | None]], folder: Path) -> dict[str, Image]:
    """Saves those that have something to show in the folder's `figures/`, and returns them."""
    images = {}
    with matplotlib.rc_context(STYLE):
        for name, draw in figures.items():
            stem = folder / "figures" / name
            if figure := draw():
                png, pdf = (base64.b64encode(file).decode() for file in _save(figure, stem))
                width, height = (round(PIXELS_PER_INCH * inches) for inches in figure.get_size_inches())
                images[name] = Image(png, pdf, width, height, _spots(figure))
            else:  # one left from an earlier report would pass for current
                for suffix in (".png", ".pdf"):
                    stem.with_suffix(suffix).unlink(missing_ok=True)
    return images


def _save(figure: Figure, stem: Path) -> tuple[bytes, bytes]:
    """Saves it as PNG and PDF, and returns both."""
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=160)
    figure.set_layout_engine("none")  # the PDF has the same layout
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    for suffix, file in ((".png", png), (".pdf", pdf)):
        with replacing(stem.with_suffix(suffix)) as draft:
            draft.write_bytes(file.getvalue())
    return png.getvalue(), pdf.getvalue()


def _spots(figure: Figure) -> list[Spot]:
    """Returns the places of its linked points, once it has been laid out. Points that coincide are one."""
    places: dict[tuple[float, float], list[Selection]] = {}
    for point in figure.findobj(LinkedPoint):
        ((x, y),) = (point.get_transform() - figure.transFigure).transform(point.get_xydata())
        places.setdefault((round(100 * x, 1), round(100 * (1 - y), 1)), []).append(point.selection)
    return [Spot(*place, _joined(selections)) for place, selections in places.items()]


def _joined(selections: Sequence[Selection]) -> Selection:
    names = dict.fromkeys(selection.name for selection in selections)
    return Selection("; ".join(names), list(dict.fromkeys(trace for each in selections for trace in each.traces)))
