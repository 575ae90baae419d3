"""`locate`: where each trace cancels its reading, by forced answers and by the probe."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.experiments.intervals import share
from secondthoughts.experiments.stages.cells import by, fullest, groups_of, reading_of
from secondthoughts.experiments.stages.results import Result, load_tracks, save_result
from secondthoughts.experiments.stages.tables import write_trace_table
from secondthoughts.probes import Course, follow

NEAR = 32
"""The probe has found a cancellation if it puts it within this many tokens."""

Cuts = Mapping[str, int | None]


def locate(run: Run) -> Result:
    """Writes `cancellations.csv`."""
    tracks, thinking = load_tracks(run), [trace for trace in run.traces if trace.thinking_tokens]
    courses = {trace.id: follow(trace.cuts, trace.log_odds) for trace in thinking}
    by_probe = {t.id: follow(np.arange(len(tracks[t.id])), tracks[t.id]).cut for t in thinking if t.id in tracks}
    rows = (
        (t, [courses[t.id].kind, courses[t.id].cut, by_probe.get(t.id)] if t.id in courses else [None] * 3)
        for t in run.traces
    )
    write_trace_table(run, "cancellations.csv", ["kind", "cut", "probe_cut"], rows)
    if not (traces := [trace for trace in fullest(run) if trace.thinking_tokens]):
        return save_result(run, "locate", {"skipped": "The run has no thinking in which a reading could be cancelled."})
    families = [
        {"family": family} | _count(own, courses) for family, own in by(lambda t: t.item.family, traces).items()
    ]
    forced = {trace.id: courses[trace.id].cut for trace in traces}
    tracked = [trace for trace in traces if trace.id in tracks]
    agreement = _agreement(tracked, forced, by_probe) if tracked else None
    return save_result(run, "locate", {"families": families, "probe": agreement})


def _count(traces: Sequence[Trace], courses: Mapping[str, Course]) -> Result:
    own = [courses[trace.id] for trace in traces]
    cuts = [course.cut for course in own if course.cut is not None]
    return {
        "reading": reading_of(traces),
        "traces": len(traces),
        "kinds": dict(Counter(course.kind for course in own)),
        "cancellations": len(cuts),
        "cancelled": share([course.cut is not None for course in own], groups_of(traces)),
        "quartiles": np.quantile(cuts, [0.25, 0.5, 0.75]) if cuts else None,
    }


def _agreement(traces: Sequence[Trace], forced: Cuts, by_probe: Cuts) -> Result:
    """A cancellation that the probe misses counts against it."""
    cancelled = [trace for trace in traces if forced[trace.id] is not None]
    others = [trace for trace in traces if forced[trace.id] is None]
    pairs = [(forced[trace.id], by_probe[trace.id]) for trace in cancelled]
    near = [ours is not None and theirs is not None and abs(ours - theirs) <= NEAR for ours, theirs in pairs]
    flagged = [by_probe[trace.id] is not None for trace in others]
    return {
        "near": NEAR,
        "pairs": pairs,
        "found": sum(near),
        "recall": share(near, groups_of(cancelled)),
        "others": len(others),
        "flagged": sum(flagged),
        "false_alarms": share(flagged, groups_of(others)),
    }
