"""The paper's kinds of figure, across models. Each is None where there is nothing to draw."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.phrases import direction, number
from secondthoughts.experiments.display.style import GREY, INK, MOST_PANELS, PALETTE, WIDTH
from secondthoughts.experiments.report.comparison import paper
from secondthoughts.experiments.report.comparison.result import ComparedRun, Comparison, PublishedModel
from secondthoughts.experiments.stages.hypotheses.figures import budget_panel, label_budgets

EFFECT = "Change in pragmatic or correct answers with thinking (points)"
PAPER: dict[str, Any] = {"marker": "D", "markersize": 4.5, "markerfacecolor": "white", "color": INK, "ls": "none"}


def _families(found: Comparison) -> list[str]:
    """Returns the families that have an effect, with those of the paper's table first."""
    ours = dict.fromkeys(family for model in found.models for family in model.effects)
    return list(dict.fromkeys([*(family for family in paper.FAMILIES if family in ours), *ours]))


def _with_effects(found: Comparison) -> list[ComparedRun]:
    return [model for model in found.models if model.effects]


def _papers(found: Comparison, families: Sequence[str]) -> list[PublishedModel]:
    return [row for row in found.paper if row.effects.keys() & set(families)]


def effects(found: Comparison) -> Figure | None:
    if not (families := _families(found)[: len(paper.FAMILIES)]):
        return None
    models, theirs = _with_effects(found), _papers(found, families)
    names = list(dict.fromkeys([model.name for model in models] + [row.name for row in theirs]))
    in_both = {model.name for model in models} & {row.name for row in theirs}
    figure = Figure(figsize=(WIDTH, 1.5 + 0.26 * len(names)))
    for axes, family in zip(figure.subplots(1, len(families), sharey=True, squeeze=False).flat, families, strict=True):
        for model in (model for model in models if family in model.effects):
            effect, colour = model.effects[family], style.colour_of(model.effects[family])
            place = names.index(model.name) - (0.17 if model.name in in_both else 0)
            axes.plot(effect.value, place, "o", color=colour, markersize=5, clip_on=False)
            axes.plot([effect.low, effect.high], [place] * 2, color=colour, linewidth=1.8, zorder=1)
        for row in (row for row in theirs if family in row.effects):
            published, place = row.effects[family], names.index(row.name) + (0.17 if row.name in in_both else 0)
            axes.plot(published.value, place, **PAPER, label="the paper")
            axes.plot([published.low, published.high], [place] * 2, color=INK, linewidth=0.8, zorder=1)
        axes.plot([], [], "o", color=GREY, markersize=5, label="these runs, coloured where the change is clear")
        axes.axvline(0, color=GREY, linewidth=0.8, zorder=0)
        axes.set(title=style.short(family, 14), xlim=(-100, 100), xticks=[-60, 0, 60], ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), [style.short(name, 30) for name in names])
    figure.supxlabel(EFFECT, fontsize="medium")
    style.shared_legend(figure)
    return figure


def heat_map(found: Comparison) -> Figure | None:
    if not (families := _families(found)[: 2 * MOST_PANELS]):
        return None
    models, theirs = _with_effects(found), _papers(found, families)
    rows: list[ComparedRun | PublishedModel] = [*models, *theirs]
    values = np.array([[row.effects[f].value if f in row.effects else np.nan for f in families] for row in rows])
    figure = Figure(figsize=(min(WIDTH, 3.6 + 0.6 * len(families)), 1.6 + 0.28 * len(rows)))
    axes, colours = figure.subplots(), style.LOG_ODDS
    image = axes.imshow(values, cmap=colours.with_extremes(bad="#eeeeee"), vmin=-80, vmax=80, aspect="auto")
    for row, column in np.argwhere(~np.isnan(values)):
        clear = row < len(models) and direction(models[row].effects[families[column]])
        text, size = number(values[row, column], "+.0f"), 8 if len(families) < 14 else 6
        axes.text(column, row, text, ha="center", va="center", size=size, weight="bold" if clear else "normal")
    axes.set_xticks(range(len(families)), [style.short(name, 18) for name in families], rotation=40, ha="right")
    names = [style.short(model.name, 30) for model in models] + [f"{row.name} (paper)" for row in theirs]
    axes.set_yticks(range(len(rows)), names)
    axes.axhline(len(models) - 0.5, color=INK, linewidth=0.8)
    axes.spines[:].set_visible(False)
    figure.colorbar(image, label="Thinking effect (points)", extend="both", aspect=30)
    return figure


def _commonest(families: Iterable[Iterable[str]], most: int) -> list[str]:
    counts = Counter(family for of_model in families for family in dict.fromkeys(of_model))
    return sorted(counts, key=lambda family: (family not in paper.FAMILIES[:2], -counts[family]))[:most]


def curves(found: Comparison) -> Figure | None:
    if not (models := [model for model in found.models if model.curves][: 2 * MOST_PANELS]):
        return None
    families = _commonest([model.curves for model in models], 2)
    figure, grid = style.panels(len(models), height=2.2)
    for axes, model in zip(grid, models, strict=True):
        for family, colour in zip(families, PALETTE, strict=False):
            if curve := model.curves.get(family):
                style.band(axes, curve.positions, curve.rate, colour, style.short(family))
        axes.set(title=style.short(model.name, 28), ylim=(-2, 102))
        axes.margins(x=0)
    figure.supxlabel("Thinking tokens read", fontsize="medium")
    figure.supylabel("Pragmatic or correct answers (%)", fontsize="medium")
    style.shared_legend(figure)
    return figure


def budgets(found: Comparison) -> Figure | None:
    rates = {model.name: model.dose_response.rates for model in found.models if model.dose_response}
    if not (families := _commonest([[row.family for row in rows] for rows in rates.values()], 1)):
        return None
    shown = [(name, kept) for name, rows in rates.items() if (kept := [r for r in rows if r.family in families])]
    figure, grid = style.panels(min(len(shown), 2 * MOST_PANELS), height=2.3)
    for axes, (name, rows) in zip(grid, shown, strict=False):
        budget_panel(axes, rows, f"{name}, {families[0]}")
    label_budgets(figure)
    return figure


def sizes(found: Comparison) -> Figure | None:
    models, families = [model for model in _with_effects(found) if model.parameters], _families(found)[:2]
    if not models:
        return None
    lines = Counter(model.series for model in models if model.series)
    named = [name for name, count in lines.most_common(len(PALETTE) - 1) if count > 1]
    figure, grid = style.panels(len(families), height=3)
    for axes, family in zip(grid, families, strict=True):
        for model in (model for model in models if family in model.effects):
            line = model.series if model.series in named else None
            colour = PALETTE[named.index(line) + 1] if line else GREY
            label = style.short(line or ("other runs" if named else "these runs"))
            style.whiskers(axes, [(model.parameters or 0) / 1e9], [model.effects[family]], colour, label)
        if theirs := _papers(found, [family]):
            points = [(row.parameters / 1e9, row.effects[family].value) for row in theirs]
            axes.plot(*zip(*points, strict=True), **PAPER, label="Qwen3, in the paper")
        axes.axhline(0, color=GREY, linewidth=0.8, zorder=0)
        axes.set(title=style.short(family), xscale="log", xlabel="Parameters (billions)", ylim=(-100, 100))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if np.ptp(np.log10(axes.get_xlim())) < 3 else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    grid[0].set_ylabel("Thinking effect (points)")
    style.shared_legend(figure)
    return figure


def stages(found: Comparison) -> Figure | None:
    if not (lines := found.training[:MOST_PANELS]):
        return None
    figure, grid = style.panels(len(lines))
    for axes, line in zip(grid, lines, strict=True):
        names = [f"{row.stage}" if row.step is None else f"{row.stage}\n{row.step}" for row in line.stages]
        style.whiskers(axes, range(len(names)), [row.rate for row in line.stages], INK)
        axes.set_xticks(range(len(names)), names)
        axes.set(title=style.short(line.series, 26), ylim=(-2, 102), xlim=(-0.4, len(names) - 0.6))
    figure.supylabel("Pragmatic answers (%)", fontsize="medium")
    return figure


FIGURES = (effects, heat_map, curves, budgets, sizes, stages)
