"""The items that ask a rater about open answers, and the options that it chose."""

from dataclasses import replace

from secondthoughts.activations import Item, Run, Trace
from secondthoughts.activations.digests import digest
from secondthoughts.probes.readout.signals import final_answer

RATINGS = "ratings"
"""The folder of the rater's run, inside the run that it rates."""


def rating_item(trace: Trace) -> Item | None:
    """Returns what the rater is asked, if anything. It is not told the dose, and sees none of the thinking."""
    item = trace.item
    # Behind an API, a trace whose thinking never ended may hold a refusal, or the start of a reply.
    if not (item.is_open and trace.answer_text) or trace.ending in ("cap", "unclosed"):
        return None
    prompt = (
        f"Someone was asked this:\n{item.text}\n\nTheir answer was:\n{trace.answer_text}\n\n"
        f"{item.extra['rater_question']}\nAnswer with one word: {' or '.join(item.options)}."
    )
    return Item(prompt, item.options, correct=item.target, id=digest([prompt, item.options]), family="rating")


def coded(run: Run) -> Run:
    """Returns the run with the rater's option as the `answer` of each open one."""
    if not (ratings := run.inner(RATINGS)):
        return run
    chosen = {trace.item.id: final_answer(trace) for trace in ratings.traces}
    asked = map(rating_item, run.traces)
    traces = [
        replace(t, answer=chosen.get(item.id, "")) if item else t for t, item in zip(run.traces, asked, strict=True)
    ]
    return replace(run, traces=traces)


def coded_by(run: Run) -> str | None:
    """Returns the credit for the run's coded answers, if it has a rater."""
    ratings = run.inner(RATINGS)
    return f"model-labelled by {ratings.manifest.model.name}" if ratings else None
