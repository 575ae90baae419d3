"""Setting ways to answer side by side: their accuracy, their changes and their cost, paired by trace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from secondthoughts.activations import Trace
from secondthoughts.experiments.stages.cells import by, groups_of
from secondthoughts.experiments.stages.results import Result
from secondthoughts.experiments.statistics.intervals import Estimate, bootstrap, change, share
from secondthoughts.probes.readout.fit import is_implicature
from secondthoughts.probes.readout.promise import thresholds_of
from secondthoughts.probes.readout.signals import Signal, final_answer

ALL, IMPLICATURE, RIGHTLY_CANCELLED, LITERAL = "all", "implicature", "rightly cancelled", "literal"


@dataclass(frozen=True)
class Answer:
    """One method's, for one trace."""

    scored: str
    tokens: int
    """All that it spent on thinking and on forced suffixes."""
    cut: int | None = None
    """Where it stopped the thinking, if it did."""

    @classmethod
    def of(cls, signal: Signal, ending: int) -> "Answer":
        cut = int(signal.cuts[ending]) if ending < len(signal.cuts) else None
        return cls(str(signal.answers[ending]), int(signal.tokens[ending]), cut)


Answers = Mapping[Trace, Answer]


def kind_of(trace: Trace) -> str:
    item = trace.item
    return IMPLICATURE if is_implicature(item) else RIGHTLY_CANCELLED if item.pragmatic else LITERAL


def cells(traces: Sequence[Trace]) -> dict[str, list[Trace]]:
    """All traces, each kind of item, and each family and format that is a part of a kind."""
    found = {ALL: list(traces)}
    kinds = by(kind_of, traces)
    for kind in (kind for kind in (IMPLICATURE, RIGHTLY_CANCELLED, LITERAL) if kind in kinds):
        found |= {kind: kinds[kind]} if len(kinds) > 1 else {}
        whole = "family" if kinds.keys() == {LITERAL} else kind  # in another task, nothing is literal
        formats = by(lambda trace: trace.item.extra.get("format", ""), kinds[kind]) if kind == IMPLICATURE else {}
        for parts in (by(lambda trace: trace.item.family, kinds[kind]), formats):
            found |= {f"{whole}: {name}": own for name, own in parts.items() if name and len(parts) > 1}
    return dict(sorted(found.items(), key=lambda cell: ":" in cell[0]))


def gain(ours: Answers, theirs: Answers, traces: Sequence[Trace]) -> Estimate:
    """In points of expected answers."""
    points = [100 * ((ours[t].scored == t.item.expected) - (theirs[t].scored == t.item.expected)) for t in traces]
    return change(points, groups_of(traces))


def saving(ours: Answers, theirs: Answers, traces: Sequence[Trace]) -> Estimate:
    """In percent of their tokens."""
    tokens = np.array([[ours[trace].tokens, theirs[trace].tokens] for trace in traces], dtype=float)
    return bootstrap(tokens, groups_of(traces), lambda sums: 100 * (1 - sums[..., 0] / sums[..., 1]))


def score(ours: Answers, natural: Answers, among: Sequence[Trace]) -> Result | None:
    if not (traces := [trace for trace in among if trace in ours]):
        return None
    groups = groups_of(traces)
    return {
        "traces": len(traces),
        "accuracy": share([ours[trace].scored == trace.item.expected for trace in traces], groups),
        "gain": gain(ours, natural, traces),
        "unchanged": share([ours[trace].scored == final_answer(trace) for trace in traces], groups),
        "stopped": sum(ours[trace].cut is not None for trace in traces),
        "tokens": fmean(ours[trace].tokens for trace in traces),
        "saving": saving(ours, natural, traces),
    }


def sweep(signals: Sequence[Signal], least: float = -np.inf) -> Result:
    """Means over the traces, from never stopping down to the lowest threshold."""
    thresholds, rows = np.append(np.inf, thresholds_of(signals, least)), []
    for signal in signals:
        answers = signal.answers[endings := signal.ending(thresholds)]
        right, same = answers == signal.trace.item.expected, answers == signal.answers[-1]
        rows.append([signal.tokens[endings], 100 * right, 100 * same])
    means = dict(zip(("tokens", "accuracy", "unchanged"), np.mean(rows, axis=0).round(2), strict=True))
    return {"thresholds": thresholds} | means


def against_budget(ours: Answers, budgets: Mapping[Trace, Signal], traces: Sequence[Trace]) -> Result:
    """The lowest fixed budget that leaves as many answers unchanged. It is chosen on these traces, which favours it."""
    wanted = sum(ours[trace].scored == final_answer(trace) for trace in traces)
    for limit in np.append(np.unique(np.concatenate([budgets[trace].cuts for trace in traces])), np.inf):
        theirs = {trace: Answer.of(budgets[trace], int(budgets[trace].ending(limit))) for trace in traces}
        if sum(theirs[trace].scored == final_answer(trace) for trace in traces) >= wanted:
            break
    return {
        "budget": limit,
        "tokens": fmean(one.tokens for one in theirs.values()),
        "saving": saving(ours, theirs, traces),
    }
