"""The figures of `probe` and `locate`. Each is drawn from the summary alone, and is None with nothing to draw."""

from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from secondthoughts.activations.colours import VERMILION
from secondthoughts.experiments.display import figures as style
from secondthoughts.experiments.display.figures import GREY, INK, WIDTH
from secondthoughts.experiments.display.phrases import Words, number, words_for
from secondthoughts.experiments.report.summary import Summary

COLOURS = style.PALETTE[:5]


def probe(summary: Summary) -> Figure | None:
    scores = summary["probe"].get("scores")
    if not scores or scores["probe"]["within_r"]["value"] is None:
        return None
    titles = {"within_r": "As it is", "adjusted_r": "Position and first answer removed"}
    titles = {key: title for key, title in titles.items() if key in scores["probe"]}
    figure, grid = style.panels(len(titles), height=0.7 + 0.28 * len(scores))
    lowest = min(score[key]["low"] or 0 for score in scores.values() for key in titles)
    for axes, (key, title) in zip(grid, titles.items(), strict=True):
        colours = [INK if name == "probe" else GREY for name in scores]
        style.forest(axes, list(scores), [score[key] for score in scores.values()], colours)
        axes.set(xlim=(min(lowest, 0) - 0.05, 1), title=title)
    figure.supxlabel("Correlation with the forced answers within traces", fontsize="medium")
    return figure


def calibration(summary: Summary) -> Figure | None:
    if not (bins := summary["probe"].get("calibration")):
        return None
    figure, (axes,) = style.panels(1, height=3)
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    value, low, high = (style.floats([one[name] for one in bins["forced"]]) for name in ("value", "low", "high"))
    axes.vlines(bins["estimated"], low, high, color=INK)
    axes.plot(bins["estimated"], value, "o", color=INK, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="The probe's probability", ylabel="Mean forced probability")
    return figure


def learning_curve(summary: Summary) -> Figure | None:
    if len(steps := summary["probe"].get("learning_curve", ())) < 2:
        return None
    figure, (axes,) = style.panels(1)
    traces = [step["traces"] for step in steps]
    scores = {name: [step["within_r"][name] for step in steps] for name in ("value", "low", "high")}
    style.band(axes, traces, scores, INK, "")
    axes.plot(traces, style.floats(scores["value"]), "o", color=INK)
    axes.set(xscale="log", xlabel="Traces, of which each fit sees four fifths", ylabel="Within-trace r")
    axes.set_xticks(traces)
    axes.minorticks_off()
    axes.xaxis.set_major_formatter(ScalarFormatter())
    return figure


def heat_map(summary: Summary) -> Figure | None:
    if not (grid := summary["probe"].get("heat_map")):
        return None
    values, layers = style.floats(grid["r"]), grid["layers"]
    figure = Figure(figsize=(WIDTH, 1.2 + min(0.34 * len(layers), 7)))
    axes = figure.subplots()
    mesh = axes.pcolormesh(grid["edges"], np.arange(len(layers) + 1) - 0.5, values, cmap="PRGn", vmin=-1, vmax=1)
    if len(layers) <= 40:
        for (row, column), value in np.ndenumerate(values):
            if not np.isnan(value):
                middle, colour = np.mean(grid["edges"][column : column + 2]), "white" if abs(value) > 0.65 else INK
                axes.text(middle, row, number(value, ".2f"), ha="center", va="center", color=colour, fontsize=8)
    step = len(layers) // 40 + 1
    axes.set_yticks(range(0, len(layers), step), layers[::step])
    axes.set(xlabel="Share of the trace read", ylabel="Layer")
    figure.colorbar(mesh, label="Correlation", aspect=12)
    return figure


def survival(summary: Summary) -> Figure | None:
    if not (rows := [row for row in summary["locate"].get("families", ()) if row.get("survival")][: len(COLOURS)]):
        return None
    figure, (axes,) = style.panels(1)
    for row, colour in zip(rows, cycle(COLOURS)):
        own = row["survival"]
        style.band(
            axes, own["positions"], own["rate"], colour, f"{style.short(row['family'], 20)} (n = {own['traces']})"
        )
    axes.set(ylim=(-2, 102), xlabel="Thinking tokens read", ylabel=f"Not yet {_words(summary).past} (%)")
    axes.margins(x=0)
    axes.legend(loc="lower left")
    return figure


def aligned(summary: Summary) -> Figure | None:
    if not (grid := summary["locate"].get("aligned")):
        return None
    names, values = list(grid["log_odds"]), style.floats(list(grid["log_odds"].values()))
    figure, reach = Figure(figsize=(WIDTH, 1.2 + min(0.3 * len(names), 7))), np.abs(values).max()
    axes, colours = figure.subplots(), style.READINGS
    mesh = axes.pcolormesh(grid["offsets"], range(len(names)), values, cmap=colours, vmin=-reach, vmax=reach)
    shown = range(len(names) - 1, -1, -(len(names) // 40 + 1))
    axes.set_yticks(shown, [f"layer {names[row]}" if names[row].isdecimal() else names[row] for row in shown])
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set(xlabel=f"Tokens after the {_words(summary).noun} (n = {grid['traces']})")
    figure.colorbar(mesh, label="Mean log-odds", aspect=12)
    return figure


def cancellations(summary: Summary) -> Figure | None:
    agreement = summary["locate"].get("probe")
    if not agreement or not agreement["pairs"]:
        return None
    forced, by_probe = style.floats(agreement["pairs"]).T
    missed, near, end = np.isnan(by_probe), agreement["near"], 1.05 * np.nanmax([forced, by_probe])
    figure, (axes,) = style.panels(1, height=3.4)
    line = np.array([0, end])
    axes.fill_between(line, line - near, line + near, color=GREY, alpha=0.2, linewidth=0, label=f"within {near} tokens")
    axes.plot(forced[~missed], by_probe[~missed], "o", color=VERMILION, alpha=0.7, label="located by both")
    axes.plot(forced[missed], 0 * forced[missed], "x", color=INK, clip_on=False, label="missed by the probe")
    axes.set(
        xlim=(0, end),
        ylim=(0, end),
        xlabel=f"{_words(summary).noun.capitalize()} by forced answers (token)",
        ylabel="By the probe (token)",
    )
    style.shared_legend(figure)
    return figure


def _words(summary: Summary) -> Words:
    return words_for(summary["run"]["reading"])


FIGURES = (probe, calibration, learning_curve, heat_map, survival, aligned, cancellations)
