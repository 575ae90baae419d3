"""The figures. Each is drawn from the summary alone, and is None where there is nothing to draw."""

from collections.abc import Callable
from itertools import cycle

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from secondthoughts.activations.colours import BLUE, VERMILION
from secondthoughts.experiments.ablation import figures as ablation_figures
from secondthoughts.experiments.display import figures as style
from secondthoughts.experiments.display.figures import GREY, INK, MOST_PANELS, PALETTE
from secondthoughts.experiments.display.phrases import Numbers, cell_name, leading
from secondthoughts.experiments.report.summary import Summary
from secondthoughts.experiments.stages.hypotheses import figures as study_figures
from secondthoughts.experiments.stages.hypotheses.figures import effect_label
from secondthoughts.experiments.stages.probe import figures as probe_figures
from secondthoughts.experiments.stages.readout.figures import readout

MOST_LINES = 3


def effects(summary: Summary) -> Figure | None:
    rows = [row for row in leading(summary["effects"], summary["study"]["top"]) if row[row["measure"]]["items"]]
    if not rows:
        return None
    several_doses, estimates = len({row["dose"] for row in rows}) > 1, [row[row["measure"]]["effect"] for row in rows]
    names = [
        effect_label(f"{cell_name(row)}, {row['dose']}" if several_doses else cell_name(row), effect, row["measure"])
        for row, effect in zip(rows, estimates, strict=True)
    ]
    label = f"Change in {summary['run']['reading']} answers against dose {rows[0]['baseline']} (points)"
    return style.changes(names, estimates, label)


def _rates(summary: Summary, positions: str, rate: str, label: str) -> Figure | None:
    families: dict[str, list[Numbers]] = {}
    for row in leading(summary["curves"]):
        families.setdefault(cell_name({**row, "format": ""}), []).append(row)
    panels = [
        (family, rows[start : start + MOST_LINES])
        for family, rows in families.items()
        for start in range(0, len(rows), MOST_LINES)
    ][:MOST_PANELS]
    if not panels:
        return None
    formats = dict.fromkeys(row["format"] for _, rows in panels for row in rows if row["format"])
    colours = {"": GREY if formats else INK} | dict(zip(formats, cycle(PALETTE)))
    figure, grid = style.panels(len(panels))
    for axes, (family, rows) in zip(grid, panels, strict=True):
        traces = sum(row["traces"] for row in rows)
        for row in rows:
            style.band(axes, row[positions], row[rate], colours[row["format"]], style.short(row["format"]))
        if positions == "positions":
            running = sum(row["traces"] * style.floats(row["running"]) for row in rows) / traces
            axes.plot(rows[0][positions], running, ":", color=GREY, label="still thinking")
        axes.set(title=f"{style.short(family, 24)} (n = {traces})", ylim=(-2, 102), xlabel=label)
        axes.set_ylabel(f"{rows[0]['reading'].capitalize()} answers (%)")
        axes.margins(x=0)
    style.shared_legend(figure)
    return figure


def curves(summary: Summary) -> Figure | None:
    return _rates(summary, "positions", "rate", "Thinking tokens read")


def curves_relative(summary: Summary) -> Figure | None:
    return _rates(summary, "relative_positions", "relative_rate", "Share of the trace read")


def rise_and_fall(summary: Summary) -> Figure | None:
    if not (rows := leading(summary["curves"])[: 2 * MOST_PANELS]):
        return None
    figure, grid = style.panels(len(rows), height=2.4)
    held = f"{summary['run']['reading']} answer"
    for axes, row in zip(grid, rows, strict=True):
        style.band(axes, row["positions"], row["gained"], BLUE, f"took up the {held} since cut 0")
        style.band(axes, row["positions"], row["lost"], VERMILION, "gave it up since cut 0", sign=-1)
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.set(title=f"{style.short(cell_name(row), 26)} (n = {row['traces']})", ylim=(-102, 102))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{abs(value):.0f}"))
        axes.margins(x=0)
    figure.supxlabel("Thinking tokens read", fontsize="medium")
    figure.supylabel("Traces (%)", fontsize="medium")
    style.shared_legend(figure)
    return figure


FIGURES: dict[str, Callable[[Summary], Figure | None]] = {
    draw.__name__: draw
    for draw in (
        effects,
        *study_figures.FIGURES,
        curves,
        curves_relative,
        rise_and_fall,
        *probe_figures.FIGURES,
        *ablation_figures.FIGURES,
        readout,
    )
}
