"""Figures of the study's formats, arms, budgets and human rates."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from secondthoughts.activations.doses import Dose
from secondthoughts.experiments.display import figures as style
from secondthoughts.experiments.display.figures import GREEN, INK, MOST_PANELS
from secondthoughts.experiments.display.phrases import Numbers, cell_name, decimal, dose_name, number
from secondthoughts.experiments.report.summary import Summary

LABEL_WIDTH = 48


def effect_label(name: str, effect: Numbers, measure: str, size: int | None = None) -> str:
    """A star marks forced answers. Only the name is shortened, so that the counts always show."""
    notes = [] if size is None else [f", n = {size}"]
    if effect["left_out"]:
        notes.append(f", {effect['left_out']} left out")
    if measure == "forced":
        notes.append(" *")
    ending = "".join(notes)
    return style.short(name, LABEL_WIDTH - len(ending) - 1) + ending


def formats(summary: Summary) -> Figure | None:
    """Of the families that were put in more than one way."""
    top = summary["study"]["top"]
    rows = [row for row in summary["effects_by_format"] if (row["condition"], row["dose"]) == ("plain", top)]
    families = [row["family"].removesuffix("-unsaid") for row in rows]
    order = sorted(range(len(rows)), key=lambda at: families.index(families[at]))
    rows = [rows[at] for at in order if families.count(families[at]) > 1]
    shown = [(row, numbers) for row in rows if (numbers := row[row["measure"]])["items"]]
    names = [
        effect_label(cell_name(row), numbers["effect"], row["measure"], numbers["items"]) for row, numbers in shown
    ]
    label = f"Change in {summary['run']['reading']} answers with {dose_name(top)} (points)"
    return style.changes(names, [numbers["effect"] for _, numbers in shown], label)


def arms(summary: Summary) -> Figure | None:
    rows = [row for row in summary["study"]["arms"] if row["against_plain"]]
    names = [
        effect_label(f"{cell_name(row)}, {row['dose']}", row["against_plain"], row["measure"], row["items"])
        for row in rows
    ]
    return style.changes(names, [row["against_plain"] for row in rows], "Against plain at the same dose (points)")


def budgets(summary: Summary) -> Figure | None:
    if not (response := summary["study"]["dose_response"]):
        return None
    families = list(dict.fromkeys(row["family"] for row in response["rates"]))[:MOST_PANELS]
    figure, grid = style.panels(len(families))
    for axes, family in zip(grid, families, strict=True):
        budget_panel(axes, [row for row in response["rates"] if row["family"] == family], family)
    label_budgets(figure, summary["run"]["reading"])
    return figure


def budget_panel(axes: Axes, rows: Sequence[Numbers], title: str) -> None:
    doses = sorted({row["dose"] for row in rows}, key=lambda dose: Dose(dose).order)
    for shift, (condition, colour, label) in enumerate(
        (("plain", INK, "plain cap"), ("stop-phrase", GREEN, "stop phrase"))
    ):
        if own := [row for row in rows if row["condition"] == condition]:
            places = [doses.index(row["dose"]) + 0.1 * shift for row in own]
            style.whiskers(axes, places, [row["rate"] for row in own], colour, label)
    used = {row["dose"]: row["tokens"] for row in reversed(rows)}
    axes.set_xticks(range(len(doses)), [f"{dose}\n({number(used[dose])})" for dose in doses])
    axes.set(title=style.short(title, 26), ylim=(-2, 102), xlim=(-0.4, len(doses) - 0.6))


def label_budgets(figure: Figure, reading: str = "pragmatic or correct") -> None:
    figure.supxlabel("Budget (and the mean of the thinking tokens really used)", fontsize="medium")
    figure.supylabel(f"{reading.capitalize()} answers (%)", fontsize="medium")
    style.shared_legend(figure)


def people(summary: Summary) -> Figure | None:
    """Log-odds where there are any, since with few seeds an item's rate is 0 or 100."""
    if not (rows := summary["study"]["people"][:MOST_PANELS]):
        return None
    odds = all(row["log_odds_rho"] for row in rows)
    figure, grid = style.panels(len(rows))
    for axes, row in zip(grid, rows, strict=True):
        values = style.floats(row["log_odds" if odds else "model"])
        axes.scatter(row["human"], values, s=14, color=INK, alpha=np.clip(40 / len(values), 0.1, 0.6), linewidths=0)
        title = (
            f"{style.short(row['family'], 18)}, {row['dose']}\nrho {decimal(row['log_odds_rho' if odds else 'rho'])}"
        )
        axes.set(title=title, xlim=(-4, 104))
    figure.supxlabel(f"People who give the {summary['run']['reading']} answer (%)", fontsize="medium")
    figure.supylabel("The model's log-odds" if odds else "The model's rate (%)", fontsize="medium")
    return figure


FIGURES = (formats, arms, budgets, people)
