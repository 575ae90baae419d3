"""How well a probe and its controls tell the reading, at the ends of labelled sentences."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from secondthoughts.activations import Trace
from secondthoughts.experiments.stages.cells import by, word_of
from secondthoughts.experiments.stages.reading.result import Contest, Scores
from secondthoughts.experiments.stages.tracks import Readings
from secondthoughts.experiments.statistics.intervals import auc, auc_lead, kappa
from secondthoughts.probes import Reading
from secondthoughts.probes.fitting.reading import Sentences
from secondthoughts.probes.splits import without_test

PROBE, TEXT, LAST = "probe", "text", "last stated reading"
ALL, TEST = "all", "test split"


def scopes(traces: Sequence[Trace]) -> dict[str, list[Trace]]:
    """Returns the sets of traces that are scored apart. A trigger is unseen if only the `test` split has it."""
    fitted = set(without_test(traces))
    words = set(map(word_of, fitted or traces))
    familiar = [trace for trace in traces if word_of(trace) in words]
    found = {ALL: familiar}
    if fitted and (tested := [trace for trace in familiar if trace not in fitted]):
        found[TEST] = tested
    unseen = by(lambda trace: trace.item.family, (trace for trace in traces if word_of(trace) not in words))
    return found | {f"unseen: {family}": members for family, members in unseen.items()}


def at_rows(rows: Sentences, readings: Readings) -> Reading:
    """Returns the traces' readings at the rows, end to end."""
    return Reading(*rows.at(lambda trace, cuts: np.column_stack(readings[trace.id].at(cuts))).T)


def score(rows: Sentences, readings: Mapping[str, Reading], answer_probe: np.ndarray | None) -> dict[str, Scores]:
    """Returns the scores in each scope. The `readings` are those of the probe and of the text, at the rows."""
    is_about_reading = rows.each(lambda trace: bool(trace.item.pragmatic))  # a correct answer goes with neither
    forced = rows.at(Trace.log_odds_at) * is_about_reading
    predictors = {name: reading.held for name, reading in readings.items()} | {LAST: rows.last, "forced answer": forced}
    if answer_probe is not None:
        predictors["answer probe"] = answer_probe * is_about_reading
    labels = {name: reading.chances().argmax(axis=1) for name, reading in readings.items()}
    actual, found = np.select([rows.stated > 0, rows.stated < 0], [0, 1], 2), {}
    for scope, traces in scopes(rows.traces).items():
        kept = rows.each(set(traces).__contains__)
        found[scope] = Scores(
            traces=len(traces),
            stated=_contest(rows, predictors, rows.stated, kept),
            opposed=_contest(rows, predictors, rows.stated, kept & (rows.stated * forced < 0)),
            coming=_contest(rows, predictors, rows.coming, kept & (rows.stated == 0)),
            kappa={name: kappa(ours[kept], actual[kept], rows.groups[kept]) for name, ours in labels.items()},
        )
    return found


def _contest(
    rows: Sentences,
    predictors: Mapping[str, Float[np.ndarray, " row"]],
    sides: Int[np.ndarray, " row"],
    among: Bool[np.ndarray, " row"],
) -> Contest | None:
    kept = among & (sides != 0)
    if len(np.unique(sides[kept])) < 2:
        return None
    classes, groups = sides[kept] > 0, rows.groups[kept]
    aucs = {name: auc(classes, values[kept], groups) for name, values in predictors.items()}
    best = max((name for name in (TEXT, LAST) if name in aucs), key=lambda name: aucs[name].value)
    lead = auc_lead(classes, predictors[PROBE][kept], predictors[best][kept], groups)
    return Contest(sentences=kept.sum(), auc=aucs, best_text=best, lead=lead)
