"""How figures look."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from secondthoughts.activations.colours import BLUE, VERMILION
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import direction
from secondthoughts.experiments.statistics import Band, Effect, Estimate

# Blue and vermilion stand for pragmatic and literal, so formats take the other colours of the same palette.
INK, GREY, GREEN, PURPLE, AMBER, SKY = "#222222", "#8a8a8a", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
PALETTE = (INK, GREEN, PURPLE, AMBER, SKY, "#6a3d9a", "#8c510a", "#999933")
MARKERS = "os^vDPX*"
LOG_ODDS = LinearSegmentedColormap.from_list("log_odds", [VERMILION, "white", BLUE])
WIDTH = 8.0
MOST_PANELS, MOST_ROWS, LABEL_WIDTH = 12, 60, 48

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


class LinkedPoint(Line2D):
    """An unseen point, which the page makes a link to some traces."""

    selection: Selection


def link(axes: Axes, x: float, y: float, selection: Selection) -> None:
    """Makes a drawn point lead to the traces behind it."""
    if selection.traces and np.isfinite([x, y]).all():
        point = LinkedPoint([x], [y], visible=False)
        point.selection = selection
        axes.add_artist(point)


def link_rows(axes: Axes, estimates: Sequence[Estimate], selections: Iterable[Selection]) -> None:
    """Does that for the dots of a `forest`."""
    for row, (estimate, selection) in enumerate(zip(estimates[:MOST_ROWS], selections, strict=False)):
        link(axes, estimate.value, row, selection)


def panels(count: int, height: float = 2.7) -> tuple[Figure, list[Axes]]:
    """Returns a grid of up to three columns with one vertical scale."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTH if columns > 1 else 0.7 * WIDTH, rows * height + 0.4))
    axes = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def short(name: str, width: int = 36) -> str:
    return textwrap.wrap(name, width)[0] + "…" if len(name) > width else name


def band(
    axes: Axes, positions: ArrayLike, curve: Band, colour: str, label: str = "", sign: int = 1, marker: str = ""
) -> None:
    """Draws a line with its interval shaded. A `marker` at its end tells it from others without colour."""
    label = f" {label}" if label.startswith("_") else label  # or matplotlib leaves it out of the legend
    axes.plot(
        positions,
        sign * curve.value,
        color=colour,
        label=label,
        linewidth=1.8,
        marker=marker,
        markevery=[-1],
        clip_on=False,
    )
    axes.fill_between(positions, sign * curve.low, sign * curve.high, color=colour, alpha=0.15, linewidth=0)


def whiskers(axes: Axes, places: ArrayLike, estimates: Sequence[Estimate], colour: str, label: str = "") -> None:
    """Draws joined dots, each with an upright interval."""
    curve = as_band(estimates)
    marker = MARKERS[PALETTE.index(colour)] if colour in PALETTE else "o"
    axes.plot(places, curve.value, marker=marker, color=colour, label=label, markersize=4, linewidth=1.4)
    axes.vlines(places, curve.low, curve.high, color=colour, linewidth=1, alpha=0.6)


def as_band(estimates: Sequence[Estimate]) -> Band:
    value, low, high = np.array([(estimate.value, estimate.low, estimate.high) for estimate in estimates]).T
    return Band(value, low, high, min(estimate.groups for estimate in estimates))


def forest(axes: Axes, names: Sequence[str], estimates: Sequence[Estimate], colours: Sequence[str]) -> None:
    """Draws a dot and an interval for each name, from the top down."""
    for row, (estimate, colour) in enumerate(zip(estimates, colours, strict=True)):
        axes.plot([estimate.low, estimate.high], [row, row], color=colour, linewidth=2)
        axes.plot(estimate.value, row, "o", color=colour, clip_on=False)
    axes.set_yticks(range(len(names)), [short(name, LABEL_WIDTH) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.axvline(0, color=GREY, linewidth=0.8, zorder=0)


def colour_of(estimate: Estimate | None) -> str:
    return {1: BLUE, -1: VERMILION, 0: GREY}[direction(estimate)]


def changes(names: Sequence[str], estimates: Sequence[Estimate], label: str) -> Figure | None:
    """Returns a forest plot of changes in points, coloured where they are clear."""
    if not (names := names[:MOST_ROWS]):
        return None
    figure = Figure(figsize=(WIDTH, 0.9 + 0.26 * len(names)))
    axes, shown = figure.subplots(), estimates[:MOST_ROWS]
    forest(axes, names, shown, list(map(colour_of, shown)))
    axes.set(xlim=(-100, 100), xlabel=label)
    return figure


def effect_label(name: str, effect: Effect, measure: str, items: int | None = None) -> str:
    """Returns a row's name for `changes`. A star marks forced answers, and the counts are never cut off."""
    notes = [] if items is None else [f", n = {items}"]
    if effect.left_out:
        notes.append(f", {effect.left_out} left out")
    if measure == "forced":
        notes.append(" *")
    ending = "".join(notes)
    return short(name, LABEL_WIDTH - len(ending) - 1) + ending


def shared_legend(figure: Figure) -> None:
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if len(entries) > 1:
        figure.legend(
            entries.values(), entries, loc="outside upper center", ncols=min(len(entries), 3 if len(entries) > 4 else 4)
        )
