"""All of the study's statistics for one run."""

from typing import Any

from secondthoughts.activations import Run
from secondthoughts.activations.condition import PLAIN
from secondthoughts.experiments.stages.cells import fullest
from secondthoughts.experiments.stages.hypotheses import claims as hypotheses
from secondthoughts.experiments.stages.hypotheses import contrasts
from secondthoughts.experiments.stages.hypotheses.answers import GENERALISED, Answers
from secondthoughts.experiments.stages.hypotheses.dose_response import dose_response
from secondthoughts.experiments.stages.hypotheses.markers import markers
from secondthoughts.experiments.stages.hypotheses.verdicts import judge


def analyse(run: Run, answers: Answers | None = None) -> dict[str, Any]:
    """A run on other questions than the study's gets no hypotheses."""
    answers = answers or Answers.of(run)
    generalised = set(answers.usual.where(kind=GENERALISED).frame["item"])
    thinking = [trace for trace in fullest(run) if trace.condition == PLAIN and trace.item.id in generalised]
    marked = markers(thinking, run.manifest.recording.cut_every)
    table = judge([*hypotheses.of_one_model(answers, marked), *hypotheses.across_models([])])
    return {
        "baseline": answers.baseline,
        "top": answers.top,
        "measure": " or ".join(sorted(set(answers.measures.values()), reverse=True)),
        "classes": contrasts.classes(answers),
        "families": contrasts.families(answers),
        "arms": contrasts.arms(answers),
        "drift": contrasts.drift(answers),
        "knowledge": contrasts.knowledge(answers),
        "people": contrasts.people(answers),
        "dose_response": dose_response(answers),
        "markers": marked,
        "hypotheses": table if any(row["verdict"] != "not run" for row in table) else [],
    }
