"""All of the study's statistics for one run, and `hypotheses.csv`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from secondthoughts.activations import Run
from secondthoughts.activations.condition import PLAIN
from secondthoughts.experiments.display.tables import write_table
from secondthoughts.experiments.stages.cells import fullest
from secondthoughts.experiments.stages.effects.answers import Answers
from secondthoughts.experiments.stages.hypotheses import claims, contrasts
from secondthoughts.experiments.stages.hypotheses.answers import GENERALISED, measures, study_answers
from secondthoughts.experiments.stages.hypotheses.dose_response import dose_response
from secondthoughts.experiments.stages.hypotheses.markers import markers
from secondthoughts.experiments.stages.hypotheses.result import HypothesesResult, JudgedClaim, JudgedHypothesis
from secondthoughts.experiments.stages.hypotheses.verdicts import judge
from secondthoughts.experiments.stages.label.courses import reading_courses

COLUMNS = ("claim", "value", "low", "high", "groups", "size", "p_zero", "p_size", "outcome")


def analyse(run: Run, answers: Answers | None = None) -> HypothesesResult:
    """Returns the study's statistics. A run on other questions than the study's gets no hypotheses."""
    answers = answers or study_answers(run)
    generalised = set(answers.usual.where(kind=GENERALISED).frame["item"])
    thinking = [trace for trace in fullest(run) if trace.condition == PLAIN and trace.item.id in generalised]
    courses = [course for course in reading_courses(run, thinking).values() if course.stated.any()]
    marked = markers(courses)
    table = judge([*claims.of_one_model(answers, courses, marked), *claims.across_models([])])
    return HypothesesResult(
        baseline=answers.baseline,
        top=answers.top,
        measure=" or ".join(sorted(set(measures(answers).values()), reverse=True)),
        classes=contrasts.classes(answers),
        families=list(contrasts.families(answers)),
        arms=contrasts.arms(answers),
        drift=list(contrasts.drift(answers)),
        knowledge=contrasts.knowledge(answers),
        people=list(contrasts.people(answers)),
        dose_response=dose_response(answers, run.manifest.sampling.max_thinking),
        markers=marked,
        hypotheses=table if any(row.verdict != "not run" for row in table) else [],
    ).rounded()


def write_hypotheses(folder: Path, by_model: Mapping[str, Sequence[JudgedHypothesis]]) -> None:
    """Writes `hypotheses.csv`, or removes an earlier one if there are none."""
    rows = [
        [model, hypothesis.id, hypothesis.verdict, *_cells(claim)]
        for model, hypotheses in by_model.items()
        for hypothesis in hypotheses
        for claim in hypothesis.claims
    ]
    if rows:
        write_table(folder / "hypotheses.csv", ["model", "hypothesis", "verdict", *COLUMNS], rows)
    else:
        (folder / "hypotheses.csv").unlink(missing_ok=True)


def _cells(claim: JudgedClaim) -> list[object]:
    found = claim.estimate
    numbers = [found.value, found.low, found.high, found.groups] if found else [None] * 4
    return [claim.claim, *numbers, claim.size, claim.p_zero, claim.p_size, claim.outcome]
