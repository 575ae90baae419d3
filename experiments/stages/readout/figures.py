"""The readouts' figure: what each method gets for the tokens that it spends."""

from itertools import cycle

from matplotlib.figure import Figure

from secondthoughts.activations.colours import BLUE
from secondthoughts.experiments.display import figures as style
from secondthoughts.experiments.display.figures import AMBER, GREEN, GREY, INK, PURPLE, SKY, WIDTH
from secondthoughts.experiments.report.summary import Summary
from secondthoughts.experiments.stages.readout.remedy import ALL

COLOURS = {
    "entertained": BLUE,
    "settled": INK,
    "prompt-gate": SKY,
    "budget": GREY,
    "confidence": GREEN,
    "stability": PURPLE,
}
MEASURES = {"accuracy": "Answers as expected (%)", "unchanged": "Answers unchanged (%)"}


def readout(summary: Summary) -> Figure | None:
    if "cells" not in (result := summary["readout"]):
        return None
    figure, whole = Figure(figsize=(WIDTH, 4.0)), result["cells"][ALL]
    methods = {name: row for name, row in whole["methods"].items() if row}
    for axes, (measure, label) in zip(figure.subplots(1, 2, sharex=True), MEASURES.items(), strict=True):
        for name, curve in result["sweeps"].items():
            width = 2 if name in ("entertained", "settled") else 1.1
            axes.plot(curve["tokens"], curve[measure], color=COLOURS[name], linewidth=width, label=name)
        markers = cycle("s^vDP")
        for name, row in methods.items():
            spot, colour = (row["tokens"], row[measure]["value"]), COLOURS.get(name.removesuffix("-plain"))
            if colour:
                axes.plot(*spot, "o", color=colour, markerfacecolor="white" if name.endswith("-plain") else colour)
            elif not name.startswith("budget"):
                told = name if row["traces"] == whole["traces"] else f"{name} (only {row['traces']} traces)"
                axes.plot(*spot, next(markers), color=AMBER, markeredgecolor=INK, markeredgewidth=0.5, label=told)
        axes.set(xlabel="Mean tokens spent", ylabel=label)
    style.shared_legend(figure)
    return figure
