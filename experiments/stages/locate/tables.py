"""`cancellations.csv`, with a row for each trace, and `turns.csv`, with one for each turn."""

from collections.abc import Iterator, Mapping

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.sentences import sentences_between
from secondthoughts.experiments.display.tables import write_trace_table
from secondthoughts.experiments.stages.label.courses import NAMES, ReadingCourse, starting_readings
from secondthoughts.experiments.stages.locate.detectors import Courses, Cuts
from secondthoughts.experiments.stages.locate.readings import answer_cut
from secondthoughts.experiments.stages.locate.turns import Located, ReadingCourses
from secondthoughts.probes import Course
from secondthoughts.probes.changes import bounds

OF_THE_ANSWER = ("kind", "cut", "probe_cut", "cut_low", "cut_high", "sentence")
BY_LABELS = ("reading_kind", "turns", "entertained_cut", "stated_cut", "stated_to", "stated_sentence", "answer_cut")
BY_PROBE = ("turn_chance", "reading_cut", "reading_to", "reading_low", "reading_high", "reading_set")
OF_A_TURN = ("by", "turn", "is_last", "to", "sentence", "cut", "text")

Cells = dict[str, object]


def write_tables(
    run: Run, answers: Courses, answer_probe: Cuts, readings: ReadingCourses, located: Mapping[str, Located]
) -> None:
    starts, columns = starting_readings(run), (*OF_THE_ANSWER, "start_reading", *BY_LABELS, *BY_PROBE, "settled_at")

    def row(trace: Trace) -> list[object]:
        cells: Cells = {"probe_cut": answer_probe.get(trace.id), "start_reading": NAMES[starts.get(trace.id, 0)]}
        if trace.id in answers:
            cells |= _of_the_answer(trace, answers[trace.id]) | {"settled_at": trace.settled_at}
        if trace.id in readings:
            cells |= _by_labels(readings[trace.id])
        if trace.id in located:
            cells |= _by_probe(trace, located[trace.id])
        return list(map(cells.get, columns))

    def turn_rows(trace: Trace) -> Iterator[tuple[Trace, list[object]]]:
        for by, found in (("labels", readings.get(trace.id)), ("probe", located.get(trace.id))):
            turns = found.turns if found else []
            for number, turn in enumerate(turns):
                sentence, is_last = trace.sentences[turn.sentence], turn == turns[-1]
                yield trace, [by, number, is_last, NAMES[turn.to], turn.sentence, sentence.end, sentence.text]

    write_trace_table(run, "cancellations.csv", columns, ((trace, row(trace)) for trace in run.traces))
    write_trace_table(run, "turns.csv", OF_A_TURN, (row for trace in run.traces for row in turn_rows(trace)))


def _of_the_answer(trace: Trace, course: Course) -> Cells:
    if course.cut is None:
        return {"kind": course.kind}
    low, high = bounds(trace.cuts, trace.log_odds, course.cut)
    sentence = sentences_between(trace.tokens, int(trace.cuts[trace.cuts < course.cut][-1]), course.cut)
    return {"kind": course.kind, "cut": course.cut, "cut_low": low, "cut_high": high, "sentence": sentence}


def _by_labels(course: ReadingCourse) -> Cells:
    cells: Cells = {"reading_kind": course.kind, "turns": len(course.turns), "entertained_cut": course.entertained_cut}
    if course.turns:
        last = course.turns[-1]
        sentence = course.trace.sentences[last.sentence]
        cells |= {"stated_cut": sentence.end, "stated_to": NAMES[last.to], "stated_sentence": sentence.text}
    return cells | {"answer_cut": answer_cut(course)}


def _by_probe(trace: Trace, found: Located) -> Cells:
    cells: Cells = {"turn_chance": round(found.chance, 3)}
    if found.turns:
        last = found.turns[-1]
        cells |= {"reading_cut": trace.sentences[last.sentence].end, "reading_to": NAMES[last.to]}
    if ends := [trace.sentences[number].end for number in found.sentences]:
        cells |= {"reading_low": ends[0], "reading_high": ends[-1], "reading_set": "|".join(map(str, ends))}
    return cells
