"""How figures look, and how they are saved."""

import base64
import io
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from secondthoughts.activations.colours import BLUE, VERMILION
from secondthoughts.activations.files import replacing
from secondthoughts.experiments.display.phrases import Numbers, direction

# Blue and vermilion stand for the two readings, so formats take the other colours of the same palette.
INK, GREY, GREEN, PURPLE, AMBER, SKY = "#222222", "#8a8a8a", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
PALETTE = (INK, GREEN, PURPLE, AMBER, SKY, "#6a3d9a", "#8c510a", "#999933")
READINGS = LinearSegmentedColormap.from_list("readings", [VERMILION, "white", BLUE])
WIDTH = 8.0
MOST_PANELS, MOST_ROWS = 12, 60

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a dollar sign in a family's name is a dollar sign
}


def panels(count: int, height: float = 2.7) -> tuple[Figure, list[Axes]]:
    """A grid of up to three columns with one vertical scale."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTH if columns > 1 else 0.7 * WIDTH, rows * height + 0.4))
    axes = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def short(name: str, width: int = 36) -> str:
    return textwrap.wrap(name, width)[0] + "…" if len(name) > width else name


def floats(values: Any) -> np.ndarray:
    """From JSON, where NaN is null."""
    return np.array(values, dtype=float)


def band(axes: Axes, positions: Sequence[float], estimate: Numbers, colour: str, label: str, sign: int = 1) -> None:
    value, low, high = (sign * floats(estimate[name]) for name in ("value", "low", "high"))
    label = " " * label.startswith("_") + label  # or matplotlib leaves it out of the legend
    axes.plot(positions, value, color=colour, label=label, linewidth=1.8)
    axes.fill_between(positions, low, high, color=colour, alpha=0.15, linewidth=0)


def forest(axes: Axes, names: Sequence[str], estimates: Sequence[Numbers], colours: Sequence[str]) -> None:
    """A dot and an interval for each name, from the top down."""
    for row, (estimate, colour) in enumerate(zip(estimates, colours, strict=True)):
        axes.plot(floats([estimate["low"], estimate["high"]]), [row, row], color=colour, linewidth=2)
        axes.plot(floats(estimate["value"]), row, "o", color=colour, clip_on=False)
    axes.set_yticks(range(len(names)), [short(name, 48) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.axvline(0, color=GREY, linewidth=0.8, zorder=0)


def colour_of(estimate: Numbers | None) -> str:
    return {1: BLUE, -1: VERMILION, 0: GREY}[direction(estimate)]


def changes(names: Sequence[str], estimates: Sequence[Numbers], label: str) -> Figure | None:
    """A forest of changes in points, coloured where they are clear."""
    if not (names := names[:MOST_ROWS]):
        return None
    figure = Figure(figsize=(WIDTH, 0.9 + 0.26 * len(names)))
    axes, shown = figure.subplots(), estimates[:MOST_ROWS]
    forest(axes, names, shown, list(map(colour_of, shown)))
    axes.set(xlim=(-100, 100), xlabel=label)
    return figure


def whiskers(axes: Axes, places: Sequence[float], estimates: Sequence[Numbers], colour: str, label: str) -> None:
    value, low, high = (floats([estimate[name] for estimate in estimates]) for name in ("value", "low", "high"))
    axes.plot(places, value, "o-", color=colour, label=label, markersize=4, linewidth=1.4)
    axes.vlines(places, low, high, color=colour, linewidth=1, alpha=0.6)


def shared_legend(figure: Figure) -> None:
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if len(entries) > 1:
        figure.legend(
            entries.values(), entries, loc="outside upper center", ncols=min(len(entries), 3 if len(entries) > 4 else 4)
        )


def draw_all(figures: Mapping[str, Callable[[Any], Figure | None]], numbers: Any, folder: Path) -> dict[str, str]:
    """Saves those that have something to show, and returns their PNGs in base64."""
    images = {}
    with matplotlib.rc_context(STYLE):
        for name, draw in figures.items():
            stem = folder / "figures" / name
            if figure := draw(numbers):
                images[name] = base64.b64encode(_save(figure, stem)).decode()
            else:  # one left from an earlier report would pass for current
                for suffix in (".png", ".pdf"):
                    stem.with_suffix(suffix).unlink(missing_ok=True)
    return images


def _save(figure: Figure, stem: Path) -> bytes:
    """As PNG and PDF. Returns the PNG."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=160)
    figure.set_layout_engine("none")  # the PDF has the same layout
    with replacing(stem.with_suffix(".png")) as draft:
        draft.write_bytes(png.getvalue())
    with replacing(stem.with_suffix(".pdf")) as draft:
        figure.savefig(draft, format="pdf", metadata={"CreationDate": None})
    return png.getvalue()
