"""`locate`: where each trace cancels its reading, by forced answers and by the probe."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.sentences import sentences_between
from secondthoughts.experiments.stages.cells import by, fullest, groups_of, reading_of
from secondthoughts.experiments.stages.locate.detectors import aligned, compare, detect, lag
from secondthoughts.experiments.stages.locate.words import preceding_words
from secondthoughts.experiments.stages.outputs import clear_locate
from secondthoughts.experiments.stages.results import CLOSED, Result, save_result
from secondthoughts.experiments.stages.tables import write_trace_table
from secondthoughts.experiments.stages.tracks import Tracks, load_tracks, tracked_layers
from secondthoughts.experiments.statistics.intervals import share
from secondthoughts.probes import Course, follow
from secondthoughts.probes.changes import bounds
from secondthoughts.probes.splits import held_out

COLUMNS = ["kind", "cut", "probe_cut", "cut_low", "cut_high", "sentence"]
POSITIONS = 64


def locate(run: Run) -> Result:
    """Writes `cancellations.csv`."""
    if run.manifest.is_closed:
        return CLOSED
    thinking = [trace for trace in run.traces if trace.thinking_tokens and trace.has_curve]
    courses = {trace.id: follow(trace.cuts, trace.log_odds) for trace in thinking}
    tracks = load_tracks(run)
    by_probe = detect(run, tracks)
    rows = [(trace, _row(trace, courses.get(trace.id), by_probe.get(trace.id))) for trace in run.traces]
    result = _summarise(run, courses, tracks, by_probe)
    clear_locate(run)
    write_trace_table(run, "cancellations.csv", COLUMNS, rows)
    return save_result(run, "locate", result)


def _summarise(run: Run, courses: Mapping[str, Course], tracks: Tracks, by_probe: Mapping[str, int | None]) -> Result:
    if not (traces := [trace for trace in fullest(run) if trace.thinking_tokens]):
        return {"skipped": "The run has no thinking in which an answer could change."}
    arms = run.manifest.conditions.keys() - {PLAIN}
    traces = [trace for trace in traces if trace.condition not in arms] or traces
    families = by(lambda trace: trace.item.family, traces)
    end = max(trace.thinking_tokens for trace in traces)
    result: Result = {"families": [{"family": name} | _count(own, courses, end) for name, own in families.items()]}
    # A probe follows one reading, and the other's changes would only blur the picture.
    tracked = [trace for trace in traces if trace.id in tracks]
    result |= {"words": preceding_words(tracked or traces, courses), "probe": None}
    if tracked:
        layers = {layer: load_tracks(run, layer) for layer in tracked_layers(run)}
        by_text = detect(run, load_tracks(run, "text"))
        result |= compare(tracked, courses, by_probe, by_text)
        if 0 < len(apart := list(filter(held_out, tracked))) < len(tracked):
            result["held_out"] = compare(apart, courses, by_probe, by_text)
        result |= {
            "lag": lag(tracked, courses, tracks),
            "aligned": aligned(tracked, courses, layers | {"probe": tracks}),
        }
    return result


def _row(trace: Trace, course: Course | None, probe_cut: int | None) -> list[Any]:
    if not course or course.cut is None:
        return [course and course.kind, None, probe_cut, None, None, None]
    sentence = sentences_between(trace.tokens, int(trace.cuts[trace.cuts < course.cut][-1]), course.cut)
    return [course.kind, course.cut, probe_cut, *bounds(trace.cuts, trace.log_odds, course.cut), sentence]


def _count(traces: Sequence[Trace], courses: Mapping[str, Course], end: int) -> Result:
    own = [courses[trace.id] for trace in traces]
    cuts = [course.cut for course in own if course.cut is not None]
    holders = [trace for trace in traces if courses[trace.id].kind == "held" or courses[trace.id].cut is not None]
    positions = np.unique(np.linspace(0, end, POSITIONS + 1).round())
    standing = np.array([positions < (courses[trace.id].cut or np.inf) for trace in holders])
    return {
        "reading": reading_of(traces),
        "traces": len(traces),
        "kinds": dict(Counter(course.kind for course in own)),
        "cancellations": len(cuts),
        "cancelled": share([course.cut is not None for course in own], groups_of(traces)),
        "quartiles": np.quantile(cuts, [0.25, 0.5, 0.75]) if cuts else None,
        "survival": {"traces": len(holders), "positions": positions, "rate": share(standing, groups_of(holders))}
        if holders
        else None,
    }
