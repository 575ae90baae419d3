"""The turns that a reading probe sees, with a calibrated set of sentences, and how they compare with the labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.experiments.stages.cells import groups_of
from secondthoughts.experiments.stages.label.courses import ReadingCourse, starting_readings
from secondthoughts.experiments.stages.locate.result import TurnDetection
from secondthoughts.experiments.stages.tracks import Readings
from secondthoughts.experiments.statistics import change, mean, share
from secondthoughts.probes.splits import distinct_thinking, without_test
from secondthoughts.probes.turns import Turn, last_turn_chances, likeliest_turns

COVERAGE = 80
"""The percentage of last turns that a set should hold."""
FEWEST_TURNS, UNCALIBRATED = 20, 0.1
"""With fewer labelled turns in other groups, a set holds the sentences with this probability or more."""

ReadingCourses = Mapping[str, ReadingCourse]


@dataclass(frozen=True)
class Located:
    """What a probe says of one trace."""

    turns: list[Turn]
    chance: float
    """The probability that the reading turns at all."""
    sentences: list[int]
    """The set of sentences that should hold the last turn, if there is one."""
    is_calibrated: bool


def locate_turns(run: Run, readings: Readings, courses: ReadingCourses) -> dict[str, Located]:
    """Returns by trace id what these readings show. Each set is calibrated on other groups outside the `test` split."""
    starts, traces = starting_readings(run), [trace for trace in run.traces if trace.id in readings]
    chances = {t.id: readings[t.id].at([sentence.end for sentence in t.sentences]).chances()[:, :2] for t in traces}
    last = {id_: last_turn_chances(stated, starts.get(id_, 0)).sum(axis=1) for id_, stated in chances.items()}
    turning = [t for t in without_test(distinct_thinking(traces)) if t.id in courses and courses[t.id].turns]
    at_truth = np.array([last[trace.id][courses[trace.id].turns[-1].sentence] for trace in turning])
    groups = np.array(groups_of(turning), str)
    bounds = {group: _conformal_bound(at_truth[groups != group]) for group in set(groups_of(traces))}

    def located(trace: Trace) -> Located:
        turns, bound = likeliest_turns(chances[trace.id], starts.get(trace.id, 0)), bounds[trace.item.group]
        likely = np.flatnonzero(last[trace.id] >= (UNCALIBRATED if bound is None else bound)).tolist()
        sentences = sorted({*likely, *(turn.sentence for turn in turns[-1:])})
        return Located(turns, float(last[trace.id].sum()), sentences, is_calibrated=bound is not None)

    return {trace.id: located(trace) for trace in traces}


def _conformal_bound(at_truth: np.ndarray) -> float | None:
    """Returns the probability that `COVERAGE` percent of new traces give their true sentence, at least."""
    if len(at_truth) < FEWEST_TURNS:
        return None
    return float(np.sort(at_truth)[(len(at_truth) + 1) * (100 - COVERAGE) // 100 - 1])


def compare_turns(
    traces: Sequence[Trace], courses: ReadingCourses, detectors: Mapping[str, Mapping[str, Located]]
) -> dict[str, TurnDetection]:
    """Scores each detector against the labels. A last turn that it misses or inverts counts against it."""
    turning = [courses[trace.id] for trace in traces if courses[trace.id].turns]
    unchanged = [trace for trace in traces if not courses[trace.id].turns]
    groups, spoken = (
        np.array([c.trace.item.group for c in turning], str),
        np.array([c.turns_in_words for c in turning], bool),
    )
    misses = {name: np.array([_miss(c, found[c.trace.id]) for c in turning]) for name, found in detectors.items()}
    scores, first = {}, next(iter(detectors))
    for name, found in detectors.items():
        is_near, sets = misses[name] <= 1, [found[course.trace.id].sentences for course in turning]
        scores[name] = TurnDetection(
            turns=len(turning),
            exact=share(misses[name] == 0, groups),
            near=share(is_near, groups),
            spoken=spoken.sum(),
            near_if_spoken=share(is_near[spoken], groups[spoken]),
            unchanged=len(unchanged),
            false_alarms=share([bool(found[trace.id].turns) for trace in unchanged], groups_of(unchanged)),
            covered=share([c.turns[-1].sentence in ours for c, ours in zip(turning, sets, strict=True)], groups),
            set_size=mean(list(map(len, sets)), groups),
            is_calibrated=all(found[trace.id].is_calibrated for trace in traces),
        )
        if name != first and turning:
            scores[name] = scores[name].but(lead=change(100.0 * (misses[first] <= 1) - 100 * is_near, groups))
    return scores


def _miss(course: ReadingCourse, found: Located) -> float:
    """Returns how many sentences lie between the two last turns."""
    if not found.turns or found.turns[-1].to != course.turns[-1].to:
        return np.inf
    return abs(found.turns[-1].sentence - course.turns[-1].sentence)
