"""The course of the reading through a trace: where it starts, what the sentences state, and where it turns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Int

from secondthoughts.activations import Run, Trace
from secondthoughts.experiments.stages.cells import by
from secondthoughts.experiments.stages.label.compute import labels_of
from secondthoughts.experiments.stages.label.labels import LITERAL, PRAGMATIC, Labels, is_covered, place_of
from secondthoughts.probes.changes import MARGIN
from secondthoughts.probes.fitting.directions import Stated
from secondthoughts.probes.turns import Turn, turns_of

NAMES = {1: PRAGMATIC, -1: LITERAL, 0: ""}
SIGNS = {PRAGMATIC: 1, LITERAL: -1}

ReadingKind = Literal[
    "held", "never-held", "entertained-then-cancelled", "unspoken-then-cancelled", "adopted", "restored", "unstated"
]
"""What became of the pragmatic reading."""


@dataclass(frozen=True, eq=False)
class ReadingCourse:
    """A trace's reading by its labels, where pragmatic is +1, literal is -1, and neither or unknown is 0."""

    trace: Trace
    start: int
    stated: Int[np.ndarray, " sentence"]

    @cached_property
    def turns(self) -> list[Turn]:
        return turns_of(self.stated, self.start)

    @property
    def is_cancelled(self) -> bool:
        """Whether its last turn is to the literal reading."""
        return bool(self.turns) and self.turns[-1].to < 0

    @property
    def turns_in_words(self) -> bool:
        """Whether its last turn gives up a reading that was stated, and not just the one that it started on."""
        return bool(self.turns) and bool(self.stated[: self.turns[-1].sentence].any())

    @property
    def kind(self) -> ReadingKind:
        if not self.stated.any():
            return "unstated"
        if not self.turns:
            return "held" if 1 in self.stated else "never-held"
        if self.is_cancelled:
            return "entertained-then-cancelled" if 1 in self.stated else "unspoken-then-cancelled"
        return "adopted" if len(self.turns) == 1 else "restored"

    @property
    def entertained_cut(self) -> int | None:
        """The end of the first pragmatic statement, or 0 for a trace that starts on that reading."""
        if self.start > 0:
            return 0
        return self.trace.sentences[int(self.stated.argmax())].end if 1 in self.stated else None

    @property
    def last_turn_cut(self) -> int | None:
        """The end of the sentence that turns last."""
        return self.trace.sentences[self.turns[-1].sentence].end if self.turns else None


def starting_readings(run: Run) -> dict[str, int]:
    """Returns by trace id the reading on which the forced answers before thinking agree across a true pair.

    A true pair shares its `pair` and has different pragmatic options, so no habit of saying Yes can pass for a reading.
    """
    paired = (t for t in run.traces if t.item.extra.get("pair") and t.item.pragmatic and t.has_curve)
    starts: dict[str, int] = {}
    for traces in by(lambda t: (t.item.group, t.item.extra["pair"], t.condition, t.dose), paired).values():
        first = np.array([trace.log_odds[0] for trace in traces])
        is_firm = ((first > 0).all() or (first < 0).all()) and abs(first.mean()) >= MARGIN
        if is_firm and len({trace.item.pragmatic for trace in traces}) > 1:
            starts |= dict.fromkeys((trace.id for trace in traces), int(np.sign(first[0])))
    return starts


def reading_courses(run: Run, traces: Sequence[Trace]) -> dict[str, ReadingCourse]:
    """Returns the courses of these traces under the run's own labels."""
    return courses_under(labels_of(run, traces), run, traces)


def stated_in(run: Run, traces: Sequence[Trace]) -> Stated:
    """Returns what each sentence states, for those of these traces that are labelled."""
    return {id_: course.stated for id_, course in reading_courses(run, traces).items()}


def courses_under(labels: Labels, run: Run, traces: Sequence[Trace]) -> dict[str, ReadingCourse]:
    """Returns by id the course of each trace whose sentences all have a label. One that states both states neither."""
    starts, courses = starting_readings(run), {}
    for trace in traces:
        if trace.sentences and is_covered(trace, labels):
            stated = [SIGNS.get(labels[place_of(trace, sentence)].reading, 0) for sentence in trace.sentences]
            courses[trace.id] = ReadingCourse(trace, starts.get(trace.id, 0), np.array(stated))
    return courses
