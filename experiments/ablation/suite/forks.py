"""Where the suite forks which traces. No item group both fits or chooses, and tests."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import Field

from secondthoughts.activations import Run, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.settings import Frozen
from secondthoughts.experiments.ablation.cohort import mixed
from secondthoughts.experiments.stages.cells import closed_as_usual, fullest
from secondthoughts.experiments.stages.label.courses import ReadingCourse, reading_courses
from secondthoughts.probes.fitting.directions import first_option_forced
from secondthoughts.probes.readout.fit import is_implicature
from secondthoughts.probes.splits import held_out

MOST_FITTED = 128
LEAST_HORIZON = 128
"""It leaves the model some thinking of its own after the steered tokens."""


class SuiteSize(Frozen):
    """How much the suite measures."""

    forks: int = Field(default=60, ge=1)
    """Before first statements. Cancelling sentences and literal questions get two thirds as many."""
    rollouts: int = Field(default=4, ge=1)
    """For each fork of a main arm and of resampling. Any other arm gets half as many, or one."""
    horizon: int | None = Field(default=None, ge=LEAST_HORIZON)
    controls: Path | None = None
    choosing: int = 12
    ranking: int = 8
    patched: int = 16


QUICK = SuiteSize(forks=18, rollouts=1, choosing=4, ranking=2, patched=6)


class Fork(NamedTuple):
    """A sentence of a trace. Rollouts keep the thinking up to its `cut`, and the stored sentence runs to `end`."""

    trace: Trace
    cut: int
    end: int


@dataclass(frozen=True)
class Forks:
    """A run's traces by purpose. The first three are of the development groups."""

    fitting: list[ReadingCourse]
    choosing: list[Fork]
    ranking: list[Fork]
    statements: list[Fork]
    cancellations: list[Fork]

    @cached_property
    def usual_cut(self) -> int:
        return int(np.median([fork.cut for fork in self.statements]))


def split_forks(run: Run, size: SuiteSize) -> Forks:
    """`train` develops, or without splits a third of the groups. Only questions that are rightly pragmatic test."""
    traces = [trace for trace in _thinking(run) if trace.item.pragmatic]
    courses = {course.trace: course for course in reading_courses(run, traces).values() if course.stated.any()}
    developing = _development_groups(list(courses))
    fitting = [courses[trace] for trace in mixed(courses) if trace.item.group in developing][:MOST_FITTED]
    families = {course.trace.item.family for course in fitting}
    usable = [
        courses[trace] for trace in mixed(courses) if is_implicature(trace.item) and trace.item.family in families
    ]
    develop, test = ([c for c in usable if (c.trace.item.group in developing) == side] for side in (True, False))
    if not (develop and test and {1, -1} <= {side for course in fitting for side in course.stated}):
        raise UserError(
            "The suite steers the reading. It takes traces that state each reading, and others in further item groups "
            f"to test on, and {len(courses)} of this run's state any. `secondthoughts label` gives sentences their "
            "readings, and --intervention tests arms of your own."
        )
    if len({flag for course in fitting for flag in first_option_forced(course.trace, course.stated)}) < 2:
        raise UserError("Every statement has the same forced answer, so the answer has no direction to compare with.")
    return Forks(
        fitting,
        _before_first_statement(develop)[: size.choosing],
        _before_cancellation(develop)[: size.ranking],
        _before_first_statement(test)[: size.forks],
        _before_cancellation(test)[: fewer(size)],
    )


def fewer(size: SuiteSize) -> int:
    return max(2 * size.forks // 3, 1)


def literal_forks(run: Run, forks: Forks, size: SuiteSize) -> list[Fork]:
    """Returns forks in questions that have a right answer and no pragmatic one, about as early as the others."""
    source = Run.open(size.controls) if size.controls else run
    if source.manifest.model.commit != run.manifest.model.commit:
        raise UserError(f"{source.path} is a run of other weights, so its traces are no controls for {run.path}.")
    literal = [trace for trace in _thinking(source) if trace.item.correct and not trace.item.pragmatic]
    if size.controls and not literal:
        raise UserError(f"{source.path} has no thinking about a question with a right answer and no pragmatic one.")
    found = []
    for trace in mixed(literal)[: fewer(size)]:
        start, end, _ = min(trace.sentences, key=lambda sentence: abs(sentence.start - forks.usual_cut))
        found.append(Fork(trace, start, end))
    return found


def _thinking(run: Run) -> list[Trace]:
    return [trace for trace in closed_as_usual(run, fullest(run)) if trace.sentences]


def _development_groups(traces: Sequence[Trace]) -> set[str]:
    groups = {trace.item.group for trace in traces}
    training = groups - {trace.item.group for trace in traces if held_out(trace)}
    if training and training != groups:
        return training
    # By a group's own hash, so that none changes sides when the run grows.
    return {group for group in groups if int(digest(group), 16) % 3 == 0}


def _fork(course: ReadingCourse, sentence: int) -> Fork:
    start, end, _ = course.trace.sentences[sentence]
    return Fork(course.trace, start, end)


def _before_first_statement(courses: Iterable[ReadingCourse]) -> list[Fork]:
    return [_fork(course, int(np.flatnonzero(course.stated)[0])) for course in courses]


def _before_cancellation(courses: Iterable[ReadingCourse]) -> list[Fork]:
    """Returns each trace's last turn to the literal reading. Those that are never undone come first."""
    forks = []
    for course in sorted(courses, key=lambda course: not course.is_cancelled):
        if cancelling := [turn.sentence for turn in course.turns if turn.to < 0 and turn.sentence]:
            forks.append(_fork(course, cancelling[-1]))
    return forks
