"""The readouts in sentences, with every simpler method that is as good, and their figure."""

import math
from collections.abc import Iterator, Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from secondthoughts.activations import Run
from secondthoughts.activations.colours import BLUE
from secondthoughts.experiments.display import style
from secondthoughts.experiments.display.phrases import count, direction, listed, number, percent, points, verdict
from secondthoughts.experiments.display.style import AMBER, GREEN, GREY, INK, PURPLE, SKY, WIDTH
from secondthoughts.experiments.stages.probe.section import source
from secondthoughts.experiments.stages.readout import compute
from secondthoughts.experiments.stages.readout.remedy import ALL, IMPLICATURE, LITERAL, RIGHTLY_CANCELLED
from secondthoughts.experiments.stages.readout.result import Cell, ReadoutReport, ReadoutResult
from secondthoughts.experiments.stages.readout.stops import acted_on_in
from secondthoughts.experiments.stages.stage import Lead, Stage
from secondthoughts.experiments.statistics import Skipped
from secondthoughts.probes.readout.rule import METHODS

NEAR = 1
"""Points within which a simpler method counts as being as good."""
READOUT_COLOURS = {"entertained": BLUE, "settled": INK}
COLOURS = READOUT_COLOURS | {"prompt-gate": SKY, "budget": GREY, "confidence": GREEN, "stability": PURPLE}
DASHES: dict[str, Any] = {
    "entertained": "--",
    "prompt-gate": (0, (6, 2, 1, 2, 1, 2)),
    "confidence": "-.",
    "stability": ":",
}
MEASURES = {"accuracy": "Answers as expected (%)", "unchanged": "Answers unchanged (%)"}


def headline(run: Run, result: ReadoutResult) -> str:
    parts, whole = [], result.cells[ALL]
    if "settled" in whole.methods:
        score = whole.score("settled")
        parts.append(f"settled saves {percent(score.saving)} of tokens with {percent(score.unchanged)} unchanged")
    if "entertained" in whole.methods:
        unchecked = "" if result.checked else ", with no control to show that it is safe"
        parts.append(f"entertained gains {points(whole.score('entertained').gain)}{unchecked}")
    if "steered" in whole.methods:
        parts.append(f"steered gains {points(whole.score('steered').gain)}")
    traces = count(whole.traces, "held-out trace" if result.held_out else "trace")
    return f"On {traces}, {'; '.join(parts) or 'steered has yet to be scored'}."


def lead(run: Run, result: ReadoutResult) -> Lead:
    whole = result.cells[ALL]
    parts = [_remedy_lead(name, result) for name in ("entertained", "steered") if name in whole.methods]
    if "settled" in whole.methods:
        score, budget = whole.score("settled"), result.against_budget["settled"]
        parts.append(
            f"Stopping once the answer has settled saves {percent(score.saving)} of the tokens, or "
            f"{percent(budget.saving)} against as good a fixed budget, and keeps {percent(score.unchanged)} of "
            f"{count(whole.traces, 'answer')}."
        )
    if not parts:
        return Lead(headline(run, result), weight=0)
    if any(isinstance(report, ReadoutReport) and report.unfamiliar is None for report in result.readouts.values()):
        parts.append("A readout that is fitted today stops fewer traces.")
    acted_on = acted_on_in(run)
    first = next((acted_on[name] for name in METHODS if name in acted_on and acted_on[name].traces), None)
    return Lead(" ".join(parts), "readout", 1, first)


def _remedy_lead(name: str, result: ReadoutResult) -> str:
    main, *others = _by_kind(result.cells).values()
    does, gate = "Holding the reading" if name == "steered" else "Answering early", main.over_prompt_gate.get(name)
    beside = f", which is {points(gate, '')} beyond a rule that sees only the prompt" if gate else ""
    worst = min((cell.score(name).gain for cell in others), key=lambda gain: gain.value, default=None)
    cost = (
        f"On other questions the worst change is {points(worst, '')}" if worst else "No control shows that it is safe"
    )
    return f"{does} moves pragmatic answers by {points(main.score(name).gain)}{beside}. {cost}."


def findings(run: Run, result: ReadoutResult) -> Iterator[str]:
    yield from source("readout", result.kept, result.used, result.seen)
    whole = result.cells[ALL]
    if not result.used:
        where = "none of which had a say in the fit" if result.held_out else "each scored out of fold"
        yield f"These figures are for {count(whole.traces, 'trace')} in {count(whole.groups, 'item group')}, {where}."
    for method, describe in (("entertained", _remedy), ("steered", _remedy), ("settled", _settled)):
        report = result.readouts.get(method)
        if isinstance(report, Skipped):
            yield f"There is no {method} readout. {report.skipped}"
        elif report:
            yield from _stopping(method, report, whole)
            for name in (method, f"{method}-plain"):
                if name in whole.methods:
                    yield from describe(name, report, result)
            for row in report.unseen:
                yield f"Fitted without {row.family}, and scored on its groups: {_gains(method, row.cells)}."
                yield from _over_prompt_gate(method, row.cells, report)


def _stopping(method: str, report: ReadoutReport, whole: Cell) -> Iterator[str]:
    acts = "holds the reading in" if method == "steered" else "answers"
    acted = report.waiting or whole.score(method).stopped
    sentence = f"The {method} readout {acts} {acted} of {count(whole.traces, 'trace')}"
    if acted:
        sentence += f", after a median of {number(report.median_cut)} tokens"
    if report.faithful:
        agrees = f". In {percent(report.faithful)} a forced answer there agrees"
        sentence += ", by a forced suffix" if report.forced else agrees
    yield f"{sentence}. {report.promise}"
    if report.waiting:
        yield "It has no scores until those have thought on. The same command with --steer has them do so."
    if method == "steered" and report.needed:
        yield "Where it acts is decided out of fold, but the direction that it holds was fitted on these traces too."
    if report.needed:
        yield (
            f"A guarantee takes {report.needed} item groups that the promise covers outside `train` and `test`, or "
            "twice as many outside `test`. Without one, every group outside `test` has a part in the fit."
        )
    if report.unsuited:
        yield f"It does not know the options of {count(report.unsuited, 'trace')}, and never stops those."
    if report.unfamiliar is None:
        yield (
            "These figures are of format 1, from before a readout left unlike items alone. It now stops fewer traces. "
            "`secondthoughts readout` updates them, given residuals."
        )
    elif report.unfamiliar:
        why = (
            "whose activations before thinking are unlike those that it was calibrated on"
            if report.has_domain
            else "with new prompts, which a file of format 1 cannot judge. Fit it again with `secondthoughts readout`"
        )
        yield f"It leaves alone {count(report.unfamiliar, 'trace')} {why}."


def _lead_in(name: str) -> str:
    return "With the plain threshold, which has no guarantee" if name.endswith("-plain") else "Against natural thinking"


def _by_kind(cells: Mapping[str, Cell]) -> dict[str, Cell]:
    """Returns the cell of each kind of item, with implicatures first, or that of all if there is just one kind."""
    kinds = [kind for kind in (IMPLICATURE, RIGHTLY_CANCELLED, LITERAL) if kind in cells]
    return {kind: cells[kind] for kind in kinds or [ALL]}


def _gains(name: str, cells: Mapping[str, Cell]) -> str:
    return listed(
        f"{points(cell.score(name).gain)} on {cell.traces} {'traces' if kind == ALL else f'{kind} traces'} "
        f"({verdict(cell.score(name).gain, 'a gain', 'a loss')})"
        for kind, cell in _by_kind(cells).items()
    )


def _remedy(name: str, report: ReadoutReport, result: ReadoutResult) -> Iterator[str]:
    cells = result.cells
    yield f"{_lead_in(name)}: {_gains(name, cells)}."
    yield from _over_prompt_gate(name, cells, report)
    main = cells.get(IMPLICATURE, cells[ALL])
    kinds = [main, *(cells[kind] for kind in (RIGHTLY_CANCELLED, LITERAL) if kind in cells)]
    simpler = [rival for rival in _rivals(main) if all(_is_as_good(cell, rival, name, "gain") for cell in kinds)]
    if simpler and main.score(name).gain.value > NEAR:
        yield f"As good on every kind of item, without the thinking's activations: {listed(simpler)}."
    if not result.checked and not name.endswith("-plain"):
        yield (
            "No item here is a control or a rightly cancelled implicature, so always answering pragmatically would "
            "score 100%. These figures do not show that the readout is safe to use."
        )


def _over_prompt_gate(name: str, cells: Mapping[str, Cell], report: ReadoutReport) -> Iterator[str]:
    """A lead counts only if it is not paid for on other items, and if the readout reads any thinking at all."""
    lead, *others = (cell.over_prompt_gate.get(name) for cell in _by_kind(cells).values())
    if lead:
        is_ahead = direction(lead) > 0 and all(direction(other) >= 0 for other in others)
        if name == "steered":
            outcome = "Steering does better" if is_ahead else "Steering is not shown to do better"
        elif is_ahead and report.after_cut_0:
            outcome = "The thinking adds to the prompt"
        else:
            outcome = "The trace is not shown to add anything"
        yield f"Its lead over the gate that sees only the prompt is {points(lead)}. {outcome}."


def _settled(name: str, report: ReadoutReport, result: ReadoutResult) -> Iterator[str]:
    cell, match = result.cells[ALL], result.against_budget[name]
    score = cell.score(name)
    budget = "all the thinking" if math.isnan(match.budget) else f"a fixed budget of {number(match.budget)} tokens"
    yield (
        f"{_lead_in(name)}: it saves {percent(score.saving)} of the tokens, and {percent(score.unchanged)} of the "
        f"answers are unchanged. To match that takes {budget}, against which it saves {percent(match.saving)}."
    )
    simpler = [rival for rival in _rivals(cell) if _is_as_good(cell, rival, name, "saving", "unchanged")]
    if simpler and score.saving.value > NEAR:
        yield f"As good in both, and simpler: {listed(simpler)}."


def _rivals(cell: Cell) -> list[str]:
    return [name for name in cell.methods if not name.startswith(("natural", *METHODS))]


def _is_as_good(cell: Cell, rival: str, name: str, *measures: str) -> bool:
    theirs, ours = cell.methods[rival], cell.methods[name]
    if not theirs or theirs.traces < cell.traces:
        return False
    return all(getattr(theirs, measure).value >= getattr(ours, measure).value - NEAR for measure in measures)


def readout(run: Run, result: ReadoutResult) -> Figure:
    """Draws what each method gets for the tokens that it spends."""
    figure, whole = Figure(figsize=(WIDTH, 4.0)), result.cells[ALL]
    acted_on = acted_on_in(run)
    scores = {name: score for name, score in whole.methods.items() if score}
    for axes, (measure, label) in zip(figure.subplots(1, 2, sharex=True), MEASURES.items(), strict=True):
        for name, sweep in result.sweeps.items():
            width = 2 if name in READOUT_COLOURS else 1.1
            axes.plot(
                sweep.tokens,
                getattr(sweep, measure),
                color=COLOURS[name],
                linestyle=DASHES.get(name, "-"),
                linewidth=width,
                label=name,
            )
        markers = cycle("s^vDPX*")
        for name, score in scores.items():
            spot, colour = (score.tokens, getattr(score, measure).value), COLOURS.get(name.removesuffix("-plain"))
            if colour:
                axes.plot(*spot, "o", color=colour, markerfacecolor="white" if name.endswith("-plain") else colour)
            elif not name.startswith("budget"):
                told = name if score.traces == whole.traces else f"{name} (only {score.traces} traces)"
                axes.plot(*spot, next(markers), color=AMBER, markeredgecolor=INK, markeredgewidth=0.5, label=told)
            if name in acted_on and not name.startswith("budget-"):
                style.link(axes, *spot, acted_on[name])
        axes.set(xlabel="Mean tokens spent", ylabel=label)
    style.shared_legend(figure)
    return figure


READOUT = Stage(
    name="readout",
    load=ReadoutResult.load,
    findings=findings,
    headline=headline,
    template=Path(__file__).with_suffix(".html"),
    question="remedy",
    lead=lead,
    helpers={"acted_on_in": acted_on_in},
    figures=(readout,),
    compute=compute.readout,
)
