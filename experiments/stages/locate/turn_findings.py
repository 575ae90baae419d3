"""What `locate` found of the reading, in sentences and a figure."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from secondthoughts.activations import Run
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import (
    SIGNIFICANT,
    count,
    decimal,
    listed,
    number,
    percent,
    points,
    standing,
)
from secondthoughts.experiments.stages.locate.result import AnswerLink, LocateResult, TurnDetection, Turns
from secondthoughts.experiments.stages.locate.selections import Selections
from secondthoughts.experiments.stages.locate.turns import COVERAGE
from secondthoughts.experiments.stages.reading.scores import ALL, PROBE, TEXT


def turn_headline(found: Turns) -> str:
    line = f"{percent(found.overall.cancelled)} of {count(found.overall.traces, 'trace')} cancel the pragmatic reading."
    return line + _placed(found)


def turn_lead(found: Turns, cancelling: Selection) -> str:
    rightly = sum(trace.item.is_rightly_cancelled for trace in cancelling.traces)
    return (
        f"Of {count(found.overall.traces, 'trace')} whose labels state a reading, {percent(found.overall.cancelled)} "
        f"cancel the pragmatic one{f', {rightly} of them rightly' if rightly else ''}.{_placed(found)}"
    )


def _placed(found: Turns) -> str:
    probe = found.detection.get(ALL, {}).get(PROBE)
    return f" The probe places {percent(probe.near)} of last turns within a sentence." if probe and probe.turns else ""


def turn_findings(result: LocateResult) -> Iterator[str]:
    if result.turns:
        yield from _by_labels(result.turns)
    if found := result.turns_by_probe:
        yield f"By the reading probe, {percent(found.cancelled)} of {count(found.traces, 'trace')} cancel the reading."


def _by_labels(found: Turns) -> Iterator[str]:
    counts = found.overall
    spoken, unspoken = (counts.kinds.get(f"{kind}-then-cancelled", 0) for kind in ("entertained", "unspoken"))
    yield (
        f"Of the {count(counts.traces, 'trace')} whose labels state a reading, {percent(counts.cancelled)} cancel the "
        f"pragmatic one: {spoken} after stating it, and {unspoken} after only starting on it. In "
        f"{counts.several_turns} the reading turns more than once."
    )
    yield from _answers(found.answers)
    if found.openings and (words := [f"“{row.word}”" for row in found.openings.top if row.p < SIGNIFICANT]):
        yield f"A cancelling sentence opens with {listed(words)} more often than other literal ones do."
    if scores := found.detection.get(ALL):
        yield from _detection(scores[PROBE], scores.get(TEXT))
    else:
        yield "There is no reading probe, so turns are located by the labels alone."


def _answers(link: AnswerLink) -> Iterator[str]:
    if link.turning:
        traces = count(link.turning, "trace")
        yield f"Of the {traces} whose reading turns, {percent(link.without_change)} keep their answer."
    if link.changing:
        yield f"Of the {count(link.changing, 'trace')} whose answer changes, {percent(link.without_turn)} have no turn."
    if lag := link.lag:
        low, median, high = (number(quartile, "+.0f") for quartile in lag.quartiles)
        yield (
            f"In the {lag.traces} where both end on the same side, the answer's last change comes a median of {median} "
            f"tokens after the last turn, with quartiles of {low} and {high}."
        )


def _detection(probe: TurnDetection, text: TurnDetection | None) -> Iterator[str]:
    if probe.turns:
        rival = (
            f" The text gives {percent(text.near)}, and the probe {standing(text.lead)}: {points(text.lead)}."
            if text
            else ""
        )
        yield (
            f"The reading probe puts {percent(probe.near)} of {count(probe.turns, 'last turn')} on the labelled "
            f"sentence or next to it.{rival}"
        )
        size = decimal(probe.set_size, ".1f")
        sets = f"{COVERAGE}% sets" if probe.is_calibrated else "sets, which there are too few turns to calibrate,"
        yield f"Its {sets} hold {percent(probe.covered)} of them, and have a mean of {size} sentences."
        if 0 < probe.spoken < probe.turns:
            yield f"Of the {probe.spoken} that give up a stated reading, it places {percent(probe.near_if_spoken)}."
    if probe.unchanged:
        yield f"It sees a turn in {percent(probe.false_alarms)} of the {count(probe.unchanged, 'trace')} without one."


def turns(run: Run, result: LocateResult) -> Figure | None:
    if not result.turns:
        return None
    columns = {"format": result.turns.formats, "family": result.turns.families}
    cells = [(column, *cell) for column, each in columns.items() for cell in each.items()][: style.MOST_ROWS]
    figure = Figure(figsize=(style.WIDTH, 0.9 + 0.26 * len(cells)))
    axes, names = figure.subplots(), [f"{style.short(name)} (n = {counts.traces})" for _, name, counts in cells]
    shares, selections = [counts.cancelled for *_, counts in cells], Selections(run)
    style.forest(axes, names, shares, [style.INK] * len(cells))
    style.link_rows(axes, shares, (selections.cancelling(column, name) for column, name, _ in cells))
    axes.set(xlim=(0, 100), xlabel="Traces that cancel the pragmatic reading (%)")
    return figure
