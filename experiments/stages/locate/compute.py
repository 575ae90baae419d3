"""`locate`: where each trace's reading turns, and where its answer changes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.experiments.stages.cells import by, groups_of, reading_of
from secondthoughts.experiments.stages.label.courses import reading_courses
from secondthoughts.experiments.stages.locate.detectors import Courses, Cuts, aligned, compare, detect, lag
from secondthoughts.experiments.stages.locate.readings import count_by_probe, summarise_turns
from secondthoughts.experiments.stages.locate.result import FamilyCourses, LocateResult, Settling, Survival
from secondthoughts.experiments.stages.locate.selections import counted_traces
from secondthoughts.experiments.stages.locate.tables import write_tables
from secondthoughts.experiments.stages.locate.turns import locate_turns
from secondthoughts.experiments.stages.locate.words import preceding_words
from secondthoughts.experiments.stages.reading.scores import PROBE, TEXT
from secondthoughts.experiments.stages.stage import CLOSED
from secondthoughts.experiments.stages.tracks import Tracks, load_readings, load_tracks, tracked_layers
from secondthoughts.experiments.statistics import Skipped, share, share_band
from secondthoughts.probes import follow
from secondthoughts.probes.splits import held_out

POSITIONS = 64


def locate(run: Run) -> LocateResult | Skipped:
    """Finds where each trace's reading turns and its answer changes, and writes `cancellations.csv` and `turns.csv`."""
    if run.manifest.is_closed:
        return CLOSED
    thinking = [trace for trace in run.unsteered if trace.thinking_tokens and trace.has_curve]
    answers, tracks = {trace.id: follow(trace.cuts, trace.log_odds) for trace in thinking}, load_tracks(run)
    answer_probe, readings = detect(run, tracks), reading_courses(run, run.traces)
    located = {name: locate_turns(run, load_readings(run, name), readings) for name in (PROBE, TEXT)}
    result: LocateResult | Skipped = Skipped(skipped="The run has no thinking in which an answer could change.")
    if traces := counted_traces(run):
        turns = summarise_turns(traces, readings, located)
        result = _of_the_answers(run, traces, answers, tracks, answer_probe)
        result = result.but(
            turns=turns, turns_by_probe=count_by_probe(traces, located[PROBE]), settling=_settling(traces)
        )
    LocateResult.clear(run)
    write_tables(run, answers, answer_probe, readings, located[PROBE])
    return LocateResult.save(run, result)


def _of_the_answers(
    run: Run, traces: Sequence[Trace], courses: Courses, tracks: Tracks, by_probe: Cuts
) -> LocateResult:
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


def _settling(traces: Sequence[Trace]) -> Settling | None:
    if not (cuts := {trace: trace.settled_at for trace in traces if trace.settled_at is not None}):
        return None
    later, groups = list(filter(None, cuts.values())), groups_of(cuts)
    return Settling(
        traces=len(cuts),
        at_once=share([cut == 0 for cut in cuts.values()], groups),
        tokens_after=share([1 - cut / trace.thinking_tokens for trace, cut in cuts.items()], groups),
        median_cut=float(np.median(later)) if later else None,
    )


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
