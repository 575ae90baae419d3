"""What becomes of the reading across a run's traces, and how the answer goes with it."""

from collections import Counter
from collections.abc import Mapping, Sequence

from secondthoughts.activations import Trace
from secondthoughts.experiments.stages.cells import FEW_VALUES, by, groups_of
from secondthoughts.experiments.stages.label.courses import ReadingCourse
from secondthoughts.experiments.stages.locate.detectors import summarise_lags
from secondthoughts.experiments.stages.locate.result import AnswerLink, ProbeCounts, ReadingCounts, Turns
from secondthoughts.experiments.stages.locate.turns import Located, ReadingCourses, compare_turns
from secondthoughts.experiments.stages.locate.words import opening_words
from secondthoughts.experiments.stages.reading.scores import scopes
from secondthoughts.experiments.statistics import share
from secondthoughts.probes.changes import firm_answers


def summarise_turns(
    traces: Sequence[Trace], courses: ReadingCourses, detectors: Mapping[str, Mapping[str, Located]]
) -> Turns | None:
    """Returns the counts by the labels, and each detector's scores. It is None if no label states a reading.

    A trace in which none does has no part in the shares, since the labeller may just be unable to read it.
    """
    traces = [trace for trace in traces if trace.id in courses]
    if not (stating := [courses[trace.id] for trace in traces if courses[trace.id].stated.any()]):
        return None

    def counts(cells: Mapping[str, Sequence[Trace]]) -> dict[str, ReadingCounts]:
        return {name: _count(members, courses) for name, members in cells.items()}

    formats = by(lambda trace: trace.item.extra["format"], (t for t in traces if "format" in t.item.extra))
    detectors = {name: found for name, found in detectors.items() if all(trace.id in found for trace in traces)}
    return Turns(
        overall=_count(traces, courses),
        families=counts(by(lambda trace: trace.item.family, traces)),
        formats=counts(formats) if len(formats) <= FEW_VALUES else {},
        answers=_link([course for course in stating if course.trace.item.pragmatic]),
        openings=opening_words(traces, courses),
        detection={name: compare_turns(part, courses, detectors) for name, part in scopes(traces).items() if detectors},
    )


def _count(traces: Sequence[Trace], courses: ReadingCourses) -> ReadingCounts:
    followed = [courses[trace.id] for trace in traces if courses[trace.id].stated.any()]
    groups = groups_of(course.trace for course in followed)
    return ReadingCounts(
        traces=len(followed),
        kinds=dict(Counter(courses[trace.id].kind for trace in traces)),
        cancelled=share([course.is_cancelled for course in followed], groups),
        entertained_then_cancelled=share([course.kind == "entertained-then-cancelled" for course in followed], groups),
        several_turns=sum(len(course.turns) > 1 for course in followed),
    )


def count_by_probe(traces: Sequence[Trace], located: Mapping[str, Located]) -> ProbeCounts | None:
    last = {t: located[t.id].turns[-1].to if located[t.id].turns else 0 for t in traces if t.id in located}
    if not last:
        return None
    return ProbeCounts(traces=len(last), cancelled=share([to < 0 for to in last.values()], groups_of(last)))


def _answer_changes(trace: Trace) -> list[tuple[bool, int]]:
    return firm_answers(trace.cuts, trace.log_odds)[1:]


def answer_cut(course: ReadingCourse) -> int | None:
    """Returns the cut of the last answer change, if that goes the way of the last turn. It may come before the turn."""
    trace = course.trace
    if not (course.turns and trace.item.pragmatic and trace.has_curve and (changes := _answer_changes(trace))):
        return None
    is_pragmatic, cut = changes[-1]
    return cut if is_pragmatic == (course.turns[-1].to > 0) else None


def _link(courses: Sequence[ReadingCourse]) -> AnswerLink:
    turning = {course.trace: not _answer_changes(course.trace) for course in courses if course.turns}
    changing = {course.trace: not course.turns for course in courses if _answer_changes(course.trace)}
    lags = {c.trace: cut - c.last_turn_cut for c in courses if (cut := answer_cut(c)) and c.last_turn_cut}
    return AnswerLink(
        turning=len(turning),
        without_change=share(list(turning.values()), groups_of(turning)),
        changing=len(changing),
        without_turn=share(list(changing.values()), groups_of(changing)),
        lag=summarise_lags(lags),
    )
