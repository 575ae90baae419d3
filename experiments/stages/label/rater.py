"""Labels from a rater model, which reads a guide and then one sentence at a time."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from secondthoughts.activations import Item, Run, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.experiments.stages.label.labels import NONE, READINGS, Label, Labels, Place, place_of
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.tracing import trace
from secondthoughts.experiments.tracing.rating import rater_study
from secondthoughts.probes.readout.signals import final_answer

FOLDER = "raters"
GUIDE = Path(__file__).with_name("guide.txt")
OPTIONS = (*READINGS[:-1], "none")


def rate_sentences(run: Run, traces: Sequence[Trace], rater: str, guide: Path, settings: Mapping[str, Any]) -> Labels:
    """Returns the rater's labels. Its own run is `raters/MODEL`, so the same call again resumes and costs nothing."""
    try:
        instructions = guide.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read the guide {guide} as UTF-8 text: {error}.") from error
    asked = {place: item for thinking in traces for place, item in _questions(thinking, instructions)}
    folder = run.path / FOLDER / Study.read(model=rater).model_spec.short_name
    rated = trace(rater_study(rater, asked.values(), folder, settings))
    chosen, by = {t.item.id: final_answer(t) for t in rated.traces}, f"model-labelled by {rated.manifest.model.name}"
    return {
        place: Label(NONE if chosen[item.id] == "none" else chosen[item.id], by)
        for place, item in asked.items()
        if chosen.get(item.id)
    }


def _questions(thinking: Trace, instructions: str) -> Iterator[tuple[Place, Item]]:
    """The rater sees the sentence before, but neither the question nor the answer, which might leak into the label."""
    before = "(none)"
    for sentence in thinking.sentences:
        prompt = (
            f"{instructions}\n\nThe sentence before, for context only:\n{before}\n\nThe sentence to label:\n"
            f"{sentence.text}\n\nAnswer with one word: {', '.join(OPTIONS[:-1])} or {OPTIONS[-1]}."
        )
        yield place_of(thinking, sentence), Item(prompt, OPTIONS, correct="none", id=digest(prompt), family="sentence")
        before = sentence.text
