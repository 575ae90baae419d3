"""Prints the reading probe's learning curve, and what it loses on the text labeller's labels.

Run it as `python docs/reading_checks.py reference/pairs`, once `secondthoughts record` has rebuilt the residuals.
"""

import sys
from pathlib import Path

import numpy as np

from secondthoughts.activations import Run, Trace
from secondthoughts.activations.digests import digest
from secondthoughts.experiments.display.phrases import decimal, percent
from secondthoughts.experiments.stages.label.courses import SIGNS, reading_courses
from secondthoughts.experiments.stages.label.labels import place_of
from secondthoughts.experiments.stages.label.text import fit_labeller
from secondthoughts.experiments.stages.locate.turns import compare_turns, locate_turns
from secondthoughts.experiments.stages.reading.scores import ALL, PROBE, at_rows, scopes, score
from secondthoughts.probes.fitting.reading import fit_reading, sentence_rows
from secondthoughts.probes.splits import without_test

REFERENCE = Path(__file__).resolve().parents[1] / "reference"


def show(name: str, run: Run, learnt: dict[Trace, np.ndarray]) -> None:
    """Fits a probe on some labels, and scores it against the run's own, on groups that it never saw."""
    fit, courses = fit_reading(run, learnt), reading_courses(run, run.traces)
    readings = {trace.id: fit.read(trace) for trace in run.traces}
    rows = sentence_rows({course.trace: course.stated for course in courses.values()})
    scores = score(rows, {PROBE: at_rows(rows, readings)}, None)[ALL]
    turns = compare_turns(scopes(rows.traces)[ALL], courses, {PROBE: locate_turns(run, readings, courses)})[PROBE]
    aucs = [decimal(contest and contest.auc[PROBE], ".3f") for contest in (scores.stated, scores.coming)]
    print(name, *aucs, decimal(scores.kappa[PROBE]), percent(turns.near), percent(turns.false_alarms), sep=" | ")


def main(run: Run) -> None:
    print("Fitted on | Stated | Next | Kappa | Turns placed | False alarms")
    traces, courses = without_test(run.traces), reading_courses(run, run.traces)
    groups = sorted({trace.item.group for trace in traces}, key=digest)
    for share in (4, 2, 1):
        kept = [trace for trace in traces if trace.item.group in groups[: len(groups) // share]]
        show(f"{len(kept)} traces", run, {trace: courses[trace.id].stated for trace in kept})
    # The packaged labeller has learnt from `pairs` too, which would flatter it.
    guessed = fit_labeller(Run.open(REFERENCE)).label(traces)
    stated = {t: np.array([SIGNS.get(guessed[place_of(t, s)].reading, 0) for s in t.sentences]) for t in traces}
    show("the text labeller's labels", run, stated)


if __name__ == "__main__":
    main(Run.open(sys.argv[1]))
