"""Figures of the study's conditions, budgets and human rates."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from secondthoughts.activations import Dose, Run
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.phrases import cell_name, decimal, number
from secondthoughts.experiments.display.style import GREEN, INK, MOST_PANELS
from secondthoughts.experiments.stages.cells import reading_of
from secondthoughts.experiments.stages.hypotheses.result import DoseRate, HypothesesResult

BUDGET_LINES = (("plain", INK, "plain cap"), ("stop-phrase", GREEN, "stop phrase"))


def arms(run: Run, result: HypothesesResult) -> Figure | None:
    rows = [(row, row.against_plain) for row in result.arms if row.against_plain]
    names = [
        style.effect_label(f"{cell_name(row.family, '', row.condition)}, {row.dose}", effect, row.measure, row.items)
        for row, effect in rows
    ]
    return style.changes(names, [effect for _, effect in rows], "Against plain at the same dose (points)")


def budgets(run: Run, result: HypothesesResult) -> Figure | None:
    if not (response := result.dose_response):
        return None
    families = list(dict.fromkeys(row.family for row in response.rates))[:MOST_PANELS]
    figure, grid = style.panels(len(families))
    for axes, family in zip(grid, families, strict=True):
        budget_panel(axes, [row for row in response.rates if row.family == family], family)
    label_budgets(figure, reading_of(run.traces))
    return figure


def budget_panel(axes: Axes, rows: Sequence[DoseRate], title: str) -> None:
    doses = sorted({row.dose for row in rows}, key=lambda dose: Dose(dose).order)
    for shift, (condition, colour, label) in enumerate(BUDGET_LINES):
        if line := [row for row in rows if row.condition == condition]:
            places = [doses.index(row.dose) + 0.1 * shift for row in line]
            style.whiskers(axes, places, [row.rate for row in line], colour, label)
    used = {row.dose: row.tokens for row in reversed(rows)}
    axes.set_xticks(range(len(doses)), [f"{dose}\n({number(used[dose])})" for dose in doses])
    axes.set(title=style.short(title, 26), ylim=(-2, 102), xlim=(-0.4, len(doses) - 0.6))


def label_budgets(figure: Figure, reading: str = "pragmatic or correct") -> None:
    figure.supxlabel("Budget (and the mean of the thinking tokens really used)", fontsize="medium")
    figure.supylabel(f"{reading.capitalize()} answers (%)", fontsize="medium")
    style.shared_legend(figure)


def people(run: Run, result: HypothesesResult) -> Figure | None:
    """Draws log-odds where there are any, since with few seeds an item's rate is 0 or 100."""
    if not (rows := result.people[:MOST_PANELS]):
        return None
    has_log_odds = all(row.log_odds_rho for row in rows)
    figure, grid = style.panels(len(rows))
    for axes, row in zip(grid, rows, strict=True):
        values, rho = (row.log_odds, row.log_odds_rho) if has_log_odds else (row.model, row.rho)
        axes.scatter(row.human, values, s=14, color=INK, alpha=np.clip(40 / len(values), 0.1, 0.6), linewidths=0)
        axes.set(title=f"{style.short(row.family, 18)}, {row.dose}\nrho {decimal(rho)}", xlim=(-4, 104))
    figure.supxlabel(f"People who give the {reading_of(run.traces)} answer (%)", fontsize="medium")
    figure.supylabel("The model's log-odds" if has_log_odds else "The model's rate (%)", fontsize="medium")
    return figure
