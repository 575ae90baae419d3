"""Finding a column's labels in a run, and making them a probe's targets."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.errors import did_you_mean
from secondthoughts.experiments.stages.label.own import OwnLabels
from secondthoughts.experiments.stages.switches.compute import pairs_of
from secondthoughts.probes import TooFewTraces
from secondthoughts.probes.fitting.targets import Rows, rows_at_cuts
from secondthoughts.probes.splits import FOLDS, distinct_thinking

YES, NO = {"1", "true", "yes", "y", "x"}, {"0", "false", "no", "n", ""}


def trace_labels(run: Run) -> dict[str, dict[str, str]]:
    """Returns by column and trace id all labels of whole traces: their items', what they did, and the user's own."""
    columns: dict[str, dict[str, str]] = {}
    for trace in run.traces:
        cells = trace.item.columns | {"condition": trace.condition, "written_answer": trace.answer}
        if trace.answer and trace.item.correct:
            cells["is_correct"] = str(trace.answer == trace.item.correct)
        for column in cells.keys() - {"prompt", "id"}:
            columns.setdefault(column, {}).update({trace.id: cells[column]} if cells[column] else {})
    for pair in pairs_of(run):
        columns.setdefault("changed", {})[pair.trace.id] = str(pair.changed)
        if pair.to_hint is not None:
            columns.setdefault("to_hint", {})[pair.trace.id] = str(pair.to_hint)
    return columns | OwnLabels.load(run).traces


class _Unsided(Rows):
    """A label means the same whichever option is right, and no baseline may learn that option from its side."""

    def sides(self, kept: np.ndarray | bool = True) -> dict[str, np.ndarray]:
        return {}


@dataclass(frozen=True)
class Labelled:
    """Rows whose target is a label: +1 and -1 for two classes, or else a number."""

    rows: Rows
    positive: str | None
    """The value that is +1, or None for numbers."""
    of_sentences: bool


def labelled(run: Run, target: str) -> Labelled:
    """Returns the rows of a target, which is a column, or `COLUMN=VALUE` for one value against the others."""
    column, _, value = target.partition("=")
    of_traces, of_sentences, thinking = trace_labels(run), OwnLabels.load(run).sentences, distinct_thinking(run.traces)
    if column in of_sentences:
        by_end = of_sentences[column]
        traces = [trace for trace in thinking if trace.id in by_end]
        cuts = [np.array(sorted(by_end[trace.id])) for trace in traces]
        numbers, positive = _numbers(target, value, [by_end[t.id][end] for t in traces for end in sorted(by_end[t.id])])
        return _checked(target, Labelled(_Unsided(traces, cuts, numbers[:, None]), positive, of_sentences=True))
    if column not in of_traces:
        advice = did_you_mean(column, ["reading", "answer", *sorted({*of_traces, *of_sentences})])
        raise UserError(f"There is no target or column {column!r} ({advice}).")
    traces = [trace for trace in thinking if trace.id in of_traces[column]]
    numbers, positive = _numbers(target, value, [of_traces[column][trace.id] for trace in traces])
    by_trace: Mapping[Trace, float] = dict(zip(traces, numbers, strict=True))
    rows = rows_at_cuts(traces, lambda trace: np.full(len(trace.cuts), by_trace[trace]))
    return _checked(target, Labelled(_Unsided(traces, rows.cuts, rows.targets), positive, of_sentences=False))


def _numbers(target: str, wanted: str, labels: Sequence[str]) -> tuple[np.ndarray, str | None]:
    folded = [label.casefold() for label in labels]
    spelt = dict(zip(folded, labels, strict=True))
    if len(spelt) < 2:
        raise TooFewTraces(f"The {len(labels)} thinking traces or sentences with a `{target}` have no two values.")
    if wanted and wanted.casefold() not in spelt:
        raise UserError(f"Nothing has {target} ({did_you_mean(wanted, spelt.values())}).")
    if not wanted and spelt.keys() <= YES | NO and spelt.keys() & YES:
        return np.where(np.isin(folded, list(YES)), 1.0, -1.0), spelt[min(spelt.keys() & YES)]
    if wanted or len(spelt) == 2:
        positive = wanted.casefold() or max(spelt)
        return np.where(np.array(folded) == positive, 1.0, -1.0), spelt[positive]
    if all(map(_is_number, spelt)):
        return np.array(labels, float), None
    commonest = Counter(filter(None, labels)).most_common(1)[0][0]
    raise UserError(
        f"`{target}` has {len(spelt)} values. Name one to tell from the others: --target '{target}={commonest}'."
    )


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def _checked(target: str, found: Labelled) -> Labelled:
    rows = found.rows
    sides = [rows.fitted & (rows.targets[:, 0] == side) for side in (1, -1)]
    if found.positive is not None and (fewest := min(len(set(rows.groups[side])) for side in sides)) < FOLDS:
        raise TooFewTraces(f"It takes {FOLDS} item groups on each side of `{target}`, and one has {fewest}.")
    return found
