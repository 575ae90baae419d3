"""The figures of the ablations."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from secondthoughts.activations import Run
from secondthoughts.experiments.ablation.arms import CONTROL_NAMES
from secondthoughts.experiments.ablation.result import AblationResult, Attribution
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.style import AMBER, GREY, INK, MOST_PANELS, WIDTH
from secondthoughts.experiments.stages.cells import reading_of


def ablation_sweep(run: Run, result: AblationResult) -> Figure | None:
    if not (suite := result.suite):
        return None
    rows = [row for row in suite.sweep if row.role == "sweep"]
    (resampled,) = (row.merit for row in suite.sweep if row.role != "sweep")
    kinds = list(dict.fromkeys(row.kind for row in rows))
    colours = dict(zip(sorted({row.layer for row in rows}), style.PALETTE, strict=False))
    figure, grid = style.panels(len(kinds), height=2.4)
    for axes, kind in zip(grid, kinds, strict=True):
        for layer, colour in colours.items():
            line = [row for row in rows if (row.kind, row.layer) == (kind, layer)]
            strengths, merits = [f"{row.strength:g}" for row in line], [100 * row.merit for row in line]
            axes.plot(strengths, merits, "o-", color=colour, label=f"layer {layer}")
        axes.axhline(100 * resampled, color=GREY, linestyle=":", label="resampling")
        axes.set(title="erase (LEACE)" if kind == "erase" else f"add {kind}", xlabel="Strength", ylim=(0, 100))
    grid[0].set_ylabel(f"Probability of the\n{reading_of(run.traces)} answer (%)")
    style.shared_legend(figure)
    return figure


def ablation_tests(run: Run, result: AblationResult) -> Figure | None:
    if not (tests := result.tests(at_answer=False)[:MOST_PANELS]):
        return None
    heights = [len(test.controls) + 1 for test in tests]
    figure = Figure(figsize=(WIDTH, 0.4 + 0.6 * len(tests) + 0.24 * sum(heights)))
    for axes, test in zip(figure.subplots(len(tests), squeeze=False, height_ratios=heights).flat, tests, strict=True):
        names = ["the intervention", *(CONTROL_NAMES[role] for role in test.controls)]
        estimates = [test.holds, *(row.holds for row in test.controls.values())]
        style.forest(axes, names, estimates, [INK, *[GREY] * len(test.controls)])
        axes.set(title=f"{style.short(test.arm, 80)} ({test.mode}, n = {test.traces})", xlim=(0, 100))
    figure.supxlabel(f"Traces that end with the {tests[0].reading} answer (%)", fontsize="medium")
    return figure


def attribution(run: Run, result: AblationResult) -> Figure | None:
    if not (result.suite and isinstance(result.suite.attribution, Attribution)):
        return None
    heads, mlps = result.suite.attribution.changes
    figure = Figure(figsize=(WIDTH, 4.6))
    above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    colours, most = style.LOG_ODDS, np.abs(heads).max() or 1
    image = above.imshow(heads.T, cmap=colours, vmin=-most, vmax=most, aspect="auto", origin="lower")
    figure.colorbar(image, label="Change in log-odds")
    above.set_ylabel("Head")
    for offset, values, colour, name in ((-0.2, heads.sum(axis=1), INK, "all heads"), (0.2, mlps, AMBER, "MLP")):
        below.bar(np.arange(len(values)) + offset, values, 0.4, color=colour, label=name)
    below.axhline(0, color=GREY, linewidth=0.8)
    below.set(xlabel="Layer", ylabel="Change in log-odds")
    below.legend()
    for axis in (above.yaxis, below.xaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    return figure
