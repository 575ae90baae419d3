"""`locate`: where each trace abandons its answer, by forced answers and by the answer probe."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.condition import PLAIN
from secondthoughts.activations.sentences import sentences_between
from secondthoughts.experiments.display.tables import write_trace_table
from secondthoughts.experiments.stages.cells import by, fullest, groups_of, reading_of
from secondthoughts.experiments.stages.locate.detectors import Courses, Cuts, aligned, compare, detect, lag
from secondthoughts.experiments.stages.locate.result import FamilyCourses, LocateResult, Survival
from secondthoughts.experiments.stages.locate.words import preceding_words
from secondthoughts.experiments.stages.stage import CLOSED
from secondthoughts.experiments.stages.tracks import Tracks, load_tracks, tracked_layers
from secondthoughts.experiments.statistics import Skipped, share, share_band
from secondthoughts.probes import Course, follow
from secondthoughts.probes.changes import bounds
from secondthoughts.probes.splits import held_out

COLUMNS = ["kind", "cut", "probe_cut", "cut_low", "cut_high", "sentence"]
POSITIONS = 64


def locate(run: Run) -> LocateResult | Skipped:
    """Sorts a run's traces by their course, finds each reversal, and writes `cancellations.csv`."""
    if run.manifest.is_closed:
        return CLOSED
    thinking = [trace for trace in run.traces if trace.thinking_tokens and trace.has_curve]
    courses = {trace.id: follow(trace.cuts, trace.log_odds) for trace in thinking}
    tracks = load_tracks(run)
    by_probe = detect(run, tracks)
    rows = [(trace, _row(trace, courses.get(trace.id), by_probe.get(trace.id))) for trace in run.traces]
    result = _summarise(run, courses, tracks, by_probe)
    LocateResult.clear(run)
    write_trace_table(run, "cancellations.csv", COLUMNS, rows)
    return LocateResult.save(run, result)


def _summarise(run: Run, courses: Courses, tracks: Tracks, by_probe: Cuts) -> LocateResult | Skipped:
    if not (traces := [trace for trace in fullest(run) if trace.thinking_tokens]):
        return Skipped(skipped="The run has no thinking in which an answer could change.")
    arms = run.manifest.conditions.keys() - {PLAIN}
    traces = [trace for trace in traces if trace.condition not in arms] or traces
    end = max(trace.thinking_tokens for trace in traces)
    families = [_count(members, courses, end) for members in by(lambda trace: trace.item.family, traces).values()]
    # The answer probe follows the pragmatic or the correct answer. The other's changes would only blur the picture.
    if not (tracked := [trace for trace in traces if trace.id in tracks]):
        return LocateResult(families=families, words=preceding_words(traces, courses), probe=None)
    layers = {layer: load_tracks(run, layer) for layer in tracked_layers(run)}
    by_text = detect(run, load_tracks(run, "text"))
    detectors = compare(tracked, courses, by_probe, by_text)
    result = LocateResult(
        families=families,
        words=preceding_words(tracked, courses),
        probe=detectors.probe,
        rivals=detectors.rivals,
        lag=lag(tracked, courses, tracks),
        aligned=aligned(tracked, courses, layers | {"probe": tracks}),
    )
    if 0 < len(apart := list(filter(held_out, tracked))) < len(tracked):
        return result.but(held_out=compare(apart, courses, by_probe, by_text))
    return result


def _row(trace: Trace, course: Course | None, probe_cut: int | None) -> list[object]:
    if not course or course.cut is None:
        return [course and course.kind, None, probe_cut, None, None, None]
    sentence = sentences_between(trace.tokens, int(trace.cuts[trace.cuts < course.cut][-1]), course.cut)
    return [course.kind, course.cut, probe_cut, *bounds(trace.cuts, trace.log_odds, course.cut), sentence]


def _count(traces: Sequence[Trace], courses: Courses, end: int) -> FamilyCourses:
    followed = [courses[trace.id] for trace in traces]
    cuts = [course.cut for course in followed if course.cut is not None]
    survival = None
    if holders := [trace for trace in traces if courses[trace.id].kind == "held" or courses[trace.id].cut is not None]:
        positions = np.unique(np.linspace(0, end, POSITIONS + 1).round())
        standing = np.array([positions < (courses[trace.id].cut or np.inf) for trace in holders])
        survival = Survival(traces=len(holders), positions=positions, rate=share_band(standing, groups_of(holders)))
    return FamilyCourses(
        family=traces[0].item.family,
        reading=reading_of(traces),
        traces=len(traces),
        kinds=dict(Counter(course.kind for course in followed)),
        cancellations=len(cuts),
        cancelled=share([course.cut is not None for course in followed], groups_of(traces)),
        quartiles=np.quantile(cuts, [0.25, 0.5, 0.75]) if cuts else None,
        survival=survival,
    )
