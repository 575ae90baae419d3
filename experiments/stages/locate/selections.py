"""The traces that `locate` counts, by the cells of its tables."""

from collections.abc import Mapping
from functools import cached_property

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.condition import PLAIN
from secondthoughts.experiments.display.links import Selection
from secondthoughts.experiments.display.phrases import course_name
from secondthoughts.experiments.stages.cells import fullest
from secondthoughts.experiments.stages.label.courses import ReadingCourse, reading_courses
from secondthoughts.experiments.stages.reading.scores import scopes
from secondthoughts.probes import follow


def counted_traces(run: Run) -> list[Trace]:
    """Returns the unsteered traces that think most, and of those only the plain ones if there are any."""
    traces = [trace for trace in fullest(run) if trace.thinking_tokens and not trace.is_steered]
    arms = run.manifest.conditions.keys() - {PLAIN}
    return [trace for trace in traces if trace.condition not in arms] or traces


def answer_kinds(run: Run) -> dict[Trace, str]:
    return {trace: follow(trace.cuts, trace.log_odds).kind for trace in counted_traces(run)}


def reading_kinds(run: Run, courses: Mapping[str, ReadingCourse]) -> dict[Trace, str]:
    return {trace: courses[trace.id].kind for trace in counted_traces(run) if trace.id in courses}


class Selections:
    """A cell is a family or a format. Without one, all traces count."""

    def __init__(self, run: Run) -> None:
        self.run = run

    @cached_property
    def _answers(self) -> dict[Trace, str]:
        return answer_kinds(self.run)

    @cached_property
    def _readings(self) -> dict[Trace, str]:
        return reading_kinds(self.run, self._courses)

    @cached_property
    def _courses(self) -> dict[str, ReadingCourse]:
        return reading_courses(self.run, self.run.traces)

    def by_answer(self, family: str, kind: str) -> Selection:
        traces = [trace for trace, own in self._answers.items() if (trace.item.family, own) == (family, kind)]
        return Selection(f"{family}, where the answer is {course_name(kind)}", traces)

    def by_reading(self, column: str, cell: str, kind: str) -> Selection:
        traces = [t for t, own in self._readings.items() if own == kind and t.item.columns.get(column) == cell]
        return Selection(f"{cell}, where the reading is {kind.replace('-', ' ')}", traces)

    def cancelling(self, column: str = "", cell: str | None = None) -> Selection:
        traces = [t for t, own in self._readings.items() if "cancelled" in own and t.item.columns.get(column) == cell]
        return Selection(f"{cell or 'All'} that cancel the pragmatic reading", traces)

    def turning(self, scope: str) -> Selection:
        traces = scopes(list(self._readings)).get(scope, [])
        return Selection(f"Those whose reading turns ({scope})", [t for t in traces if self._courses[t.id].turns])

    def settling_late(self) -> Selection:
        return Selection("Those whose answer settles while they think", [t for t in self._answers if t.settled_at])
