"""The figures of `probe`."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from secondthoughts.activations import Run
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import number
from secondthoughts.experiments.display.style import GREY, INK, WIDTH
from secondthoughts.experiments.stages.probe.result import ProbeResult
from secondthoughts.experiments.stages.tracks import load_tracks
from secondthoughts.probes.splits import distinct_thinking


def tracked(run: Run) -> Selection:
    tracks = load_tracks(run)
    return Selection(
        "Those that the answer probe follows", [t for t in distinct_thinking(run.traces) if t.id in tracks]
    )


def probe(run: Run, result: ProbeResult) -> Figure | None:
    scores = result.scores
    if math.isnan(scores["probe"].within_r.value):
        return None
    panels = {
        "As it is": [score.within_r for score in scores.values()],
        "Position and first answer removed": [score.adjusted_r for score in scores.values()],
    }
    figure, grid = style.panels(len(panels), height=0.7 + 0.28 * len(scores))
    traces = tracked(run)
    lowest = np.nanmin([0, *(r.low for estimates in panels.values() for r in estimates)])
    for axes, (title, estimates) in zip(grid, panels.items(), strict=True):
        style.forest(axes, list(scores), estimates, [INK if name == "probe" else GREY for name in scores])
        style.link_rows(axes, estimates[:1], [traces])
        axes.set(xlim=(lowest - 0.05, 1), title=title)
    figure.supxlabel("Correlation with the forced answers within traces", fontsize="medium")
    return figure


def calibration(run: Run, result: ProbeResult) -> Figure:
    estimated, forced = result.calibration.estimated, style.as_band(result.calibration.forced)
    figure, (axes,) = style.panels(1, height=3)
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    axes.vlines(estimated, forced.low, forced.high, color=INK)
    axes.plot(estimated, forced.value, "o", color=INK, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="The answer probe's probability", ylabel="Mean forced probability")
    return figure


def learning_curve(run: Run, result: ProbeResult) -> Figure | None:
    if len(steps := result.learning_curve) < 2:
        return None
    figure, (axes,) = style.panels(1)
    traces, scores = [step.traces for step in steps], style.as_band([step.within_r for step in steps])
    style.band(axes, traces, scores, INK)
    axes.plot(traces, scores.value, "o", color=INK)
    axes.set(xscale="log", xlabel="Traces, of which each fit sees four fifths", ylabel="Within-trace r")
    axes.set_xticks(traces)
    axes.minorticks_off()
    axes.xaxis.set_major_formatter(ScalarFormatter())
    return figure


def heat_map(run: Run, result: ProbeResult) -> Figure | None:
    if not (grid := result.heat_map):
        return None
    layers = grid.layers
    figure = Figure(figsize=(WIDTH, 1.2 + min(0.34 * len(layers), 7)))
    axes = figure.subplots()
    mesh = axes.pcolormesh(grid.edges, np.arange(len(layers) + 1) - 0.5, grid.r, cmap="PRGn", vmin=-1, vmax=1)
    if len(layers) <= 40:
        for row, column in np.argwhere(~np.isnan(grid.r)):
            r, middle = grid.r[row, column], grid.edges[column : column + 2].mean()
            colour = "white" if abs(r) > 0.65 else INK
            axes.text(middle, row, number(r, ".2f"), ha="center", va="center", color=colour, fontsize=8)
    step = len(layers) // 40 + 1
    axes.set_yticks(range(0, len(layers), step), map(str, layers[::step]))
    axes.set(xlabel="Share of the trace read", ylabel="Layer")
    figure.colorbar(mesh, label="Correlation", aspect=12)
    return figure
