"""What `label` found, in sentences."""

from collections.abc import Iterator
from pathlib import Path

from secondthoughts.activations import Run
from secondthoughts.experiments.display.phrases import count, decimal, listed, number, percent
from secondthoughts.experiments.stages.label.compute import COURSES, label, stating_in
from secondthoughts.experiments.stages.label.result import LabelResult
from secondthoughts.experiments.stages.stage import Stage


def headline(run: Run, result: LabelResult) -> str:
    readings = result.readings
    return (
        f"Of {count(sum(readings.values()), 'labelled sentence')}, {readings['pragmatic']} state the pragmatic "
        f"reading, {readings['literal']} the literal one and {readings['both']} both."
    )


def findings(run: Run, result: LabelResult) -> Iterator[str]:
    yield headline(run, result)
    yield f"The labels are: {listed(f'{sentences} {by}' for by, sentences in result.labellers.items())}."
    if unlabelled := result.sentences - sum(result.labellers.values()):
        yield f"Nobody has labelled {count(unlabelled, 'further sentence')}."
    for row in result.families:
        stating = row.traces - row.courses["neither"]
        sentence = f"{row.family}: {stating} of {count(row.traces, 'trace')} state a reading"
        if stating:
            sentence += f", first by a median of {number(row.first_statement)} tokens"
        if row.answer_follows:
            sentence += f". The written answer goes with the last one in {percent(row.answer_follows)}"
        yield f"{sentence}."
    if check := result.text_labeller:
        yield (
            f"On {count(check.sentences, 'sentence')} of prompts that it was not fitted on, the text labeller agrees "
            f"with these labels at kappa = {decimal(check.kappa)}."
        )


LABEL = Stage(
    name="label",
    load=LabelResult.load,
    findings=findings,
    headline=headline,
    template=Path(__file__).with_suffix(".html"),
    question="turn",
    is_about_readings=True,
    helpers={"courses": COURSES, "stating_in": stating_in},
    compute=label,
)
