"""The curves in sentences and figures."""

from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from secondthoughts.activations import Run
from secondthoughts.activations.colours import BLUE, VERMILION
from secondthoughts.activations.condition import PLAIN
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import cell_name, count, direction, listed, number, points, verdict
from secondthoughts.experiments.display.style import GREY, INK, MOST_PANELS, PALETTE
from secondthoughts.experiments.stages.cells import by_format, fullest, reading_of
from secondthoughts.experiments.stages.curves import compute
from secondthoughts.experiments.stages.curves.result import Curve, CurvesResult
from secondthoughts.experiments.stages.stage import CLOSED, Lead, Stage

MOST_SENTENCES, MOST_LINES = 12, 3


def leading(result: CurvesResult) -> list[Curve]:
    """Returns all curves if they are few, and else the plain ones, without a public set's further wordings."""
    plain = [curve for curve in result.curves if curve.condition == PLAIN and not curve.reworded]
    return plain if plain and len(result.curves) > MOST_SENTENCES else result.curves


def headline(run: Run, result: CurvesResult) -> str:
    if not (signs := [direction(curve.change) for curve in leading(result)]):
        return ""
    tally = f"{signs.count(-1)} of {count(len(signs), 'curve')}"
    return f"Along the trace, forced answers clearly fall in {tally} and rise in {signs.count(1)}."


def lead(run: Run, result: CurvesResult) -> Lead | None:
    if not (found := result.pooled):
        return None
    traces = count(found.traces, "trace") + (" of implicatures" if found.reading == "pragmatic" else "")
    text = (
        f"In {traces}, the forced answer is {found.reading} in {number(found.before.value)}% before thinking and in "
        f"{number(found.after.value)}% at its end: {points(found.change)}, {verdict(found.change)}."
    )
    sides = (
        f"{number(rate.value[-1] - rate.value[0], '+.0f')} where {side} is pragmatic"
        for side, rate in found.sides.items()
    )
    return Lead(f"{text} It is {listed(sides)}." if found.sides else text, "pooled_curve", 2, _main_traces(run))


def _main_traces(run: Run, side: str = "") -> Selection:
    traces = [trace for trace in compute.main_traces(fullest(run)) if side in ("", trace.item.pragmatic)]
    return Selection(f"Those where {side} is pragmatic" if side else "Those that the curve pools", traces)


def _traces_in(run: Run) -> Callable[[Curve], Selection]:
    cells = by_format(fullest(run))
    return lambda curve: Selection(
        curve.name, [trace for trace in cells[curve.family, curve.format] if trace.condition == curve.condition]
    )


def findings(run: Run, result: CurvesResult) -> Iterator[str]:
    if not result.curves:
        yield CLOSED.skipped if run.manifest.is_closed else "The run has no thinking with forced answers."
    for curve in leading(result):
        first, last = curve.rate.value[[0, -1]]
        yield (
            f"{curve.name}: of {count(curve.traces, 'trace')}, {number(first)}% are {curve.reading} before thinking, "
            f"{number(curve.early.value)}% after {curve.early_cut} tokens and {number(last)}% at the end. Early on "
            f"that is {points(curve.rise)}, {verdict(curve.rise)}; and after it {points(curve.fall)}, "
            f"{verdict(curve.fall)}."
        )
    pragmatic = [curve for curve in leading(result) if curve.reading == "pragmatic" and curve.target]
    for curve in pragmatic:
        if direction(curve.fall) < 0:
            yield f"Is the fall in {curve.name} more than a drift? {_when_flipped(curve, pragmatic)}."


def _when_flipped(curve: Curve, others: list[Curve]) -> str:
    """A fall is more than a drift only if the same family falls too where the question is flipped."""
    flipped = {
        direction(other.fall)
        for other in others
        if (other.family, other.condition) == (curve.family, curve.condition) and other.target != curve.target
    }
    open_question = "so a mere drift towards one answer is not ruled out"
    if not flipped:
        return f"No questions of this family are flipped, {open_question}"
    if {1, -1} <= flipped:
        return "Flipped, its questions fall in one format and rise in another, so it depends on the wording"
    if 1 in flipped:
        return "Flipped, its questions rise instead, which points to a drift towards one answer"
    if -1 in flipped:
        return "Flipped, its questions fall too, so it leaves the pragmatic answer whichever option that is"
    return f"Flipped, its questions do not clearly follow, {open_question}"


def pooled_curve(run: Run, result: CurvesResult) -> Figure | None:
    if not (found := result.pooled):
        return None
    figure, (axes,) = style.panels(1)
    for (side, rate), colour, marker in zip(
        ({"": found.rate} | found.sides).items(), PALETTE, style.MARKERS, strict=False
    ):
        name = f"{style.short(side, 16)} is pragmatic" if side else "all"
        style.band(axes, found.positions, rate, colour, name, marker=marker)
        style.link(axes, found.positions[-1], rate.value[-1], _main_traces(run, side))
    axes.set(xlabel="Thinking tokens read", ylabel=f"{found.reading.capitalize()} answers (%)", ylim=(-2, 102))
    axes.margins(x=0.01)
    style.shared_legend(figure)
    return figure


def curves(run: Run, result: CurvesResult, *, relative: bool = False) -> Figure | None:
    """Draws a panel for each family, with a line for each format."""
    families: dict[str, list[Curve]] = {}
    for curve in leading(result):
        families.setdefault(cell_name(curve.family, condition=curve.condition), []).append(curve)
    panels = [
        (family, lines[start : start + MOST_LINES])
        for family, lines in families.items()
        for start in range(0, len(lines), MOST_LINES)
    ][:MOST_PANELS]
    if not panels:
        return None
    formats = dict.fromkeys(curve.format for _, lines in panels for curve in lines if curve.format)
    colours = {"": GREY if formats else INK} | dict(zip(formats, cycle(PALETTE)))
    markers, traces_of = {"": "o"} | dict(zip(formats, cycle(style.MARKERS))), _traces_in(run)
    figure, grid = style.panels(len(panels))
    for axes, (family, lines) in zip(grid, panels, strict=True):
        traces = sum(curve.traces for curve in lines)
        for curve in lines:
            positions, rate = (
                (curve.relative_positions, curve.relative_rate) if relative else (curve.positions, curve.rate)
            )
            style.band(
                axes, positions, rate, colours[curve.format], style.short(curve.format), marker=markers[curve.format]
            )
            style.link(axes, positions[-1], rate.value[-1], traces_of(curve))
        if not relative:
            running = sum(curve.traces * curve.running for curve in lines) / traces
            axes.plot(lines[0].positions, running, ":", color=GREY, label="still thinking")
        axes.set(title=f"{style.short(family, 24)} (n = {traces})", ylim=(-2, 102))
        axes.set_xlabel("Share of the trace read" if relative else "Thinking tokens read")
        axes.set_ylabel(f"{lines[0].reading.capitalize()} answers (%)")
        axes.margins(x=0)
    style.shared_legend(figure)
    return figure


def curves_relative(run: Run, result: CurvesResult) -> Figure | None:
    return curves(run, result, relative=True)


def rise_and_fall(run: Run, result: CurvesResult) -> Figure | None:
    if not (shown := leading(result)[: 2 * MOST_PANELS]):
        return None
    figure, grid = style.panels(len(shown), height=2.4)
    took_up = f"took up the {reading_of(run.traces)} answer since cut 0"
    for axes, curve in zip(grid, shown, strict=True):
        style.band(axes, curve.positions, curve.gained, BLUE, took_up)
        style.band(axes, curve.positions, curve.lost, VERMILION, "gave it up since cut 0", sign=-1)
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.set(title=f"{style.short(curve.name, 26)} (n = {curve.traces})", ylim=(-102, 102))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{abs(value):.0f}"))
        axes.margins(x=0)
    figure.supxlabel("Thinking tokens read", fontsize="medium")
    figure.supylabel("Traces (%)", fontsize="medium")
    style.shared_legend(figure)
    return figure


CURVES = Stage(
    name="curves",
    load=compute.curves,
    findings=findings,
    headline=headline,
    template=Path(__file__).with_suffix(".html"),
    lead=lead,
    figures=(pooled_curve, curves, curves_relative, rise_and_fall),
    write_tables=compute.write_curves,
)
