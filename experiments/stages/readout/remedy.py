"""Setting ways to answer side by side: their accuracy, their changes and their cost, paired by trace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from secondthoughts.activations import Trace
from secondthoughts.experiments.stages.cells import by, groups_of
from secondthoughts.experiments.stages.readout.result import BudgetMatch, MethodScore, Sweep
from secondthoughts.experiments.statistics import Estimate, change, share
from secondthoughts.experiments.statistics.intervals import bootstrap
from secondthoughts.probes.readout.fit import is_implicature
from secondthoughts.probes.readout.promise import thresholds_of
from secondthoughts.probes.readout.signals import Signal, final_answer

ALL, IMPLICATURE, RIGHTLY_CANCELLED, LITERAL = "all", "implicature", "rightly cancelled", "literal"


@dataclass(frozen=True)
class Answer:
    """What one method answers for one trace, and at what cost."""

    scored: str
    tokens: int
    """All that it spent on thinking and on forced suffixes."""
    cut: int | None = None
    """Where it stopped the thinking, if it did."""


Answers = Mapping[Trace, Answer]


def answer_at(signal: Signal, ending: int) -> Answer:
    """Returns the answer at one of a signal's endings, of which the last is the trace's own."""
    cut = int(signal.cuts[ending]) if ending < len(signal.cuts) else None
    return Answer(str(signal.answers[ending]), int(signal.tokens[ending]), cut)


def kind_of(trace: Trace) -> str:
    item = trace.item
    if is_implicature(item):
        return IMPLICATURE
    return RIGHTLY_CANCELLED if item.pragmatic else LITERAL


def cells(traces: Sequence[Trace]) -> dict[str, list[Trace]]:
    """Returns all traces, each kind of item, and each family and format that is a part of a kind."""
    found = {ALL: list(traces)}
    kinds = by(kind_of, traces)
    for kind in (kind for kind in (IMPLICATURE, RIGHTLY_CANCELLED, LITERAL) if kind in kinds):
        found |= {kind: kinds[kind]} if len(kinds) > 1 else {}
        whole = "family" if kinds.keys() == {LITERAL} else kind  # in another task, nothing is literal
        formats = by(lambda trace: trace.item.extra.get("format", ""), kinds[kind]) if kind == IMPLICATURE else {}
        for parts in (by(lambda trace: trace.item.family, kinds[kind]), formats):
            found |= {f"{whole}: {name}": members for name, members in parts.items() if name and len(parts) > 1}
    return dict(sorted(found.items(), key=lambda cell: ":" in cell[0]))


def gain(ours: Answers, theirs: Answers, traces: Sequence[Trace]) -> Estimate:
    """Returns our expected answers less theirs, in points."""
    points = [100 * ((ours[t].scored == t.item.expected) - (theirs[t].scored == t.item.expected)) for t in traces]
    return change(points, groups_of(traces))


def saving(ours: Answers, theirs: Answers, traces: Sequence[Trace]) -> Estimate:
    """Returns the percentage of their tokens that we save."""
    tokens = np.array([[ours[trace].tokens, theirs[trace].tokens] for trace in traces], dtype=float)
    return bootstrap(tokens, groups_of(traces), lambda sums: 100 * (1 - sums[..., 0] / sums[..., 1]))


def score(ours: Answers, natural: Answers, among: Sequence[Trace]) -> MethodScore | None:
    if not (traces := [trace for trace in among if trace in ours]):
        return None
    groups = groups_of(traces)
    return MethodScore(
        traces=len(traces),
        accuracy=share([ours[trace].scored == trace.item.expected for trace in traces], groups),
        gain=gain(ours, natural, traces),
        unchanged=share([ours[trace].scored == final_answer(trace) for trace in traces], groups),
        stopped=sum(ours[trace].cut is not None for trace in traces),
        tokens=fmean(ours[trace].tokens for trace in traces),
        saving=saving(ours, natural, traces),
    )


def sweep(signals: Sequence[Signal], least: float = -np.inf) -> Sweep:
    thresholds, rows = np.append(np.inf, thresholds_of(signals, least)), []
    for signal in signals:
        answers = signal.answers[endings := signal.ending(thresholds)]
        right, same = answers == signal.trace.item.expected, answers == signal.answers[-1]
        rows.append([signal.tokens[endings], 100 * right, 100 * same])
    tokens, accuracy, unchanged = np.mean(rows, axis=0).round(2)
    return Sweep(thresholds=thresholds, tokens=tokens, accuracy=accuracy, unchanged=unchanged)


def against_budget(ours: Answers, budgets: Mapping[Trace, Signal], traces: Sequence[Trace]) -> BudgetMatch:
    """The budget is chosen on these very traces, which favours it."""
    wanted = sum(ours[trace].scored == final_answer(trace) for trace in traces)
    for limit in np.append(np.unique(np.concatenate([budgets[trace].cuts for trace in traces])), np.inf):
        theirs = {trace: answer_at(budgets[trace], int(budgets[trace].ending(limit))) for trace in traces}
        if sum(theirs[trace].scored == final_answer(trace) for trace in traces) >= wanted:
            break
    tokens = fmean(answer.tokens for answer in theirs.values())
    return BudgetMatch(budget=limit, tokens=tokens, saving=saving(ours, theirs, traces))
