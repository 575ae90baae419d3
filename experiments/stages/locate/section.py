"""What `locate` found, in sentences and figures."""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import numpy as np
from matplotlib.figure import Figure

from secondthoughts.activations import Run
from secondthoughts.activations.colours import VERMILION
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import count, number, percent, points, standing, verdict
from secondthoughts.experiments.display.style import GREY, INK, WIDTH
from secondthoughts.experiments.stages.label.courses import ReadingKind
from secondthoughts.experiments.stages.locate.compute import locate
from secondthoughts.experiments.stages.locate.result import LocateResult, Settling
from secondthoughts.experiments.stages.locate.selections import Selections, counted_traces
from secondthoughts.experiments.stages.locate.turn_findings import turn_findings, turn_headline, turn_lead, turns
from secondthoughts.experiments.stages.stage import Lead, Stage
from secondthoughts.experiments.stages.tracks import load_tracks
from secondthoughts.probes import changes, follow

COLOURS = style.PALETTE[:5]


def headline(run: Run, result: LocateResult) -> str:
    if result.turns:
        return turn_headline(result.turns)
    traces = sum(family.traces for family in result.families)
    line = f"{count(sum(family.cancellations for family in result.families), 'reversal')} in {count(traces, 'trace')}."
    if result.settling and not any(item.pragmatic for item in run.items):
        return _settles(result.settling)
    if (found := result.probe) and found.pairs:
        return f"{line} The answer probe puts {found.found} of {len(found.pairs)} within {found.near} tokens."
    return line


def lead(run: Run, result: LocateResult) -> Lead:
    if result.turns:
        cancelling = Selections(run).cancelling()
        return Lead(turn_lead(result.turns, cancelling), "turns", 2, cancelling)
    if result.settling:
        return Lead(_settles(result.settling), "settled", 2, Selections(run).settling_late())
    return Lead(headline(run, result), "survival", 2)


def findings(run: Run, result: LocateResult) -> Iterator[str]:
    yield from turn_findings(result)
    yield from answer_findings(result)


def _settles(found: Settling) -> str:
    later = f", and in the others after a median of {number(found.median_cut)} tokens" if found.median_cut else ""
    return (
        f"The answer is settled before any thinking in {percent(found.at_once)} of {count(found.traces, 'trace')}"
        f"{later}. On average {percent(found.tokens_after)} of the thinking comes after it has settled."
    )


def answer_findings(result: LocateResult) -> Iterator[str]:
    if result.settling:
        yield _settles(result.settling)
    for row in result.families:
        sentence = (
            f"{row.family}: {row.cancellations} of {count(row.traces, 'trace')}, or {percent(row.cancelled)}, hold "
            f"the {row.reading} answer and then abandon it"
        )
        if row.quartiles is not None:
            entertained = row.kinds.get("entertained-then-cancelled", 0)
            sentence += f", at a median of {number(row.quartiles[1])} tokens"
            sentence += f". In {entertained} of them it first arose while thinking"
        yield f"{sentence}."
    if not (found := result.probe):
        yield "There is no answer probe, so reversals are located by forced answers alone."
        return
    if found.pairs:
        yield (
            f"The answer probe puts {found.found} of {count(len(found.pairs), 'reversal')}, or "
            f"{percent(found.recall)}, within {found.near} tokens of where forced answers put them."
        )
        for name, rival in result.rivals.items():
            outcome = f"The answer probe {standing(rival.lead)}: {points(rival.lead)}."
            yield f"The {name} detector finds {percent(rival.recall)}. {outcome}"
    if found.others:
        yield (
            f"The answer probe flags {found.flagged} of the {count(found.others, 'trace')} whose answer never changes, "
            f"or {percent(found.false_alarms)}."
        )
    if result.held_out and (apart := result.held_out.probe).pairs:
        yield (
            f"Outside the train split it finds {apart.found} of {len(apart.pairs)}, or {percent(apart.recall)}, and "
            f"flags {apart.flagged} of {count(apart.others, 'unchanged trace')}."
        )
    if lag := result.lag:
        yield (
            f"In the {count(lag.traces, 'trace')} where both abandon it, the answer probe crosses a median of "
            f"{number(lag.quartiles[1], '+.0f')} and a mean of {points(lag.mean, ' tokens')} after the forced "
            f"answers: {verdict(lag.mean, 'a lag', 'a lead').replace('change', 'lead or lag')}."
        )


def settled(run: Run, result: LocateResult) -> Figure | None:
    traces = [trace for trace in counted_traces(run) if trace.settled_at is not None]
    if not (result.settling and traces):
        return None
    figure, (axes,) = style.panels(1)
    cuts, lengths = np.array([(trace.settled_at, trace.thinking_tokens) for trace in traces]).T
    positions = np.arange(lengths.max() + 1)
    have_settled, have_ended = (100 * np.mean(ends[:, None] <= positions, axis=0) for ends in (cuts, lengths))
    axes.step(positions, have_settled, where="post", color=INK, label="answer has settled")
    axes.step(positions, have_ended, ":", where="post", color=GREY, label="thinking has ended")
    if middle := round(result.settling.median_cut or 0):
        axes.plot(middle, have_settled[middle], "o", color=INK)
        style.link(axes, middle, have_settled[middle], Selections(run).settling_late())
    axes.set(ylim=(-2, 102), xlabel="Thinking tokens read", ylabel="Traces (%)")
    axes.margins(x=0)
    style.shared_legend(figure)
    return figure


def survival(run: Run, result: LocateResult) -> Figure | None:
    if not (curves := {row.family: row.survival for row in result.families if row.survival}):
        return None
    figure, (axes,) = style.panels(1)
    for (family, curve), colour, marker in zip(curves.items(), COLOURS, style.MARKERS, strict=False):
        style.band(
            axes, curve.positions, curve.rate, colour, f"{style.short(family, 20)} (n = {curve.traces})", marker=marker
        )
    axes.set(ylim=(-2, 102), xlabel="Thinking tokens read", ylabel="Not yet abandoned (%)")
    axes.margins(x=0)
    axes.legend(loc="lower left")
    return figure


def aligned(run: Run, result: LocateResult) -> Figure | None:
    if not (grid := result.aligned):
        return None
    names, values = list(grid.log_odds), np.array(list(grid.log_odds.values()))
    figure, reach = Figure(figsize=(WIDTH, 1.2 + min(0.3 * len(names), 7))), np.abs(values).max()
    axes = figure.subplots()
    mesh = axes.pcolormesh(grid.offsets, range(len(names)), values, cmap=style.LOG_ODDS, vmin=-reach, vmax=reach)
    shown = range(len(names) - 1, -1, -(len(names) // 40 + 1))
    axes.set_yticks(shown, [f"layer {names[row]}" if names[row].isdecimal() else names[row] for row in shown])
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set(xlabel=f"Tokens after the reversal (n = {grid.traces})")
    figure.colorbar(mesh, label="Mean log-odds", aspect=12)
    return figure


def cancellations(run: Run, result: LocateResult) -> Figure | None:
    if not (result.probe and result.probe.pairs):
        return None
    forced, by_probe = np.array(result.probe.pairs, dtype=float).T
    missed, near, end = np.isnan(by_probe), result.probe.near, 1.05 * np.nanmax([forced, by_probe])
    figure, (axes,) = style.panels(1, height=3.4)
    line = np.array([0, end])
    axes.fill_between(line, line - near, line + near, color=GREY, alpha=0.2, linewidth=0, label=f"within {near} tokens")
    axes.plot(forced[~missed], by_probe[~missed], "o", color=VERMILION, alpha=0.7, label="located by both")
    axes.plot(forced[missed], 0 * forced[missed], "x", color=INK, clip_on=False, label="missed by the answer probe")
    tracks = load_tracks(run)
    reversing = [t for t in counted_traces(run) if t.id in tracks and follow(t.cuts, t.log_odds).cut is not None]
    for trace, x, y in zip(reversing, forced, np.nan_to_num(by_probe), strict=False):
        style.link(axes, x, y, Selection(trace.id, [trace]))
    axes.set(xlim=(0, end), xlabel="Reversal by forced answers (token)")
    axes.set(ylim=(0, end), ylabel="By the answer probe (token)")
    style.shared_legend(figure)
    return figure


LOCATE = Stage(
    name="locate",
    load=LocateResult.load,
    findings=findings,
    headline=headline,
    template=Path(__file__).with_suffix(".html"),
    question="turn",
    lead=lead,
    helpers={
        "selections_in": Selections,
        "turn_findings": turn_findings,
        "answer_findings": answer_findings,
        "reading_kinds": get_args(ReadingKind),
        "kinds": get_args(changes.Kind),
        "margin": changes.MARGIN,
        "persistence": changes.PERSISTENCE,
    },
    figures=(turns, settled, survival, aligned, cancellations),
    compute=locate,
)
