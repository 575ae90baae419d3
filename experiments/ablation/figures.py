"""The figures of the ablations."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from secondthoughts.activations import Run
from secondthoughts.activations.colours import BLUE, VERMILION
from secondthoughts.experiments.ablation.arms import CONTROL_NAMES, RESAMPLED, TEST
from secondthoughts.experiments.ablation.ledger import Ledger
from secondthoughts.experiments.ablation.listing import BEFORE_CANCELLATION, BEFORE_STATEMENT, forked
from secondthoughts.experiments.ablation.result import AblationResult, ArmTest
from secondthoughts.experiments.ablation.suite.arms import ADD, CLAMP, CONTROLS, ERASE, SUBTRACT
from secondthoughts.experiments.ablation.suite.result import Sites
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.style import AMBER, GREY, INK, MOST_PANELS, WIDTH

COLOURS = {ADD: BLUE, CLAMP: BLUE, SUBTRACT: VERMILION, ERASE: INK}


def steering(run: Run, result: AblationResult) -> Figure | None:
    if not (suite := result.suite):
        return None
    titles = {BEFORE_STATEMENT: suite.statement, BEFORE_CANCELLATION: suite.cancellation}
    tests = {title: test for title, test in titles.items() if test}
    heights = [len(test.arms) for test in tests.values()]
    figure = Figure(figsize=(WIDTH, 0.5 + 0.5 * len(tests) + 0.22 * sum(heights)))
    grid = figure.subplots(len(tests), 2, squeeze=False, sharex=True, sharey="row", height_ratios=heights)
    for row, (title, test) in zip(grid, tests.items(), strict=True):
        names = [name for name in (*COLOURS, *CONTROLS) if name in test.arms]
        traces = forked(run, title)
        for axes, measure in zip(row, ("reading", "answer"), strict=True):
            rates = {name: getattr(test.arms[name].rates, measure) for name in names}
            style.forest(axes, names, list(rates.values()), [COLOURS.get(name, GREY) for name in names])
            style.link_rows(axes, list(rates.values()), [traces] * len(rates))
            axes.axvline(rates[RESAMPLED].value, color=GREY, linestyle=":", linewidth=1)
            axes.set_xlim(0, 100)
        row[0].set_title(f"{title} ({test.forks} forks)", loc="left")
    grid[-1, 0].set_xlabel("Next stated reading is pragmatic (%)")
    grid[-1, 1].set_xlabel("Final answer is pragmatic (%)")
    return figure


def steering_sweep(run: Run, result: AblationResult) -> Figure | None:
    if not (suite := result.suite):
        return None
    figure, grid = style.panels(2, height=2.2)
    for axes, (measure, title) in zip(
        grid, {"reading": "Next reading", "answer": "Forced answer"}.items(), strict=True
    ):
        strengths = sorted({row.strength for row in suite.sweep})
        for strength, colour, marker in zip(strengths, style.PALETTE, style.MARKERS, strict=False):
            line = {row.layer: getattr(row.contrast, measure).value for row in suite.sweep if row.strength == strength}
            axes.plot(list(line), list(line.values()), marker=marker, color=colour, label=f"strength {strength:g}")
            axes.set(xticks=list(line), xlabel="Layer", title=title)
        axes.axhline(0, color=GREY, linewidth=0.8)
    grid[0].set_ylabel("Adding less subtracting (points)")
    style.shared_legend(figure)
    return figure


def steering_sites(run: Run, result: AblationResult) -> Figure | None:
    if not (suite := result.suite):
        return None
    both = {
        ("Writing the literal reading", "Lengths of the direction"): suite.writers,
        ("Carrying it to the answer", "Log-odds"): suite.carriers,
    }
    if not (shown := {labels: sites for labels, sites in both.items() if isinstance(sites, Sites)}):
        return None
    figure = Figure(figsize=(WIDTH, 4.2))
    grid = figure.subplots(2, len(shown), sharex="col", squeeze=False, height_ratios=(2, 1))
    for (above, below), ((title, unit), sites) in zip(grid.T, shown.items(), strict=True):
        most = np.abs(sites.heads).max() or 1
        colours = style.LOG_ODDS.reversed()
        figure.colorbar(above.imshow(sites.heads.T, cmap=colours, vmin=-most, vmax=most, aspect="auto", origin="lower"))
        above.set(title=title, ylabel="Head")
        bars = (-0.2, sites.heads.sum(axis=1), INK, "all heads"), (0.2, sites.mlps, AMBER, "MLP")
        for offset, values, colour, name in bars:
            below.bar(np.arange(len(values)) + offset, values, 0.4, color=colour, label=name)
        below.axhline(0, color=GREY, linewidth=0.8)
        below.set(xlabel="Layer", ylabel=unit)
        for axis in (above.yaxis, below.xaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
    grid[1, 0].legend()
    return figure


def tested_under(run: Run, test: ArmTest) -> Selection:
    """Returns the traces on which a given arm was tested, without those that only show its side effects."""
    stored = Ledger.read(run).arms.get(test.key)
    ids = {id_ for id_, role in stored.roles.items() if role == TEST} if stored else set()
    return Selection(f"Those tested under {test.arm}", [trace for trace in run.traces if trace.id in ids])


def ablation_tests(run: Run, result: AblationResult) -> Figure | None:
    if not (tests := result.tests(at_answer=False)[:MOST_PANELS]):
        return None
    heights = [len(test.controls) + 1 for test in tests]
    figure = Figure(figsize=(WIDTH, 0.4 + 0.6 * len(tests) + 0.24 * sum(heights)))
    for axes, test in zip(figure.subplots(len(tests), squeeze=False, height_ratios=heights).flat, tests, strict=True):
        names = ["the intervention", *(CONTROL_NAMES[role] for role in test.controls)]
        estimates = [test.holds, *(row.holds for row in test.controls.values())]
        style.forest(axes, names, estimates, [INK, *[GREY] * len(test.controls)])
        style.link_rows(axes, estimates[:1], [tested_under(run, test)])
        axes.set(title=f"{style.short(test.arm, 80)} ({test.mode}, n = {test.traces})", xlim=(0, 100))
    figure.supxlabel(f"Traces that end with the {tests[0].reading} answer (%)", fontsize="medium")
    return figure
