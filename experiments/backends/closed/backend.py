"""`trace` for a model behind an API: the cost is told, then the questions are asked. Needs no torch."""

import json
import statistics
import threading
from collections import Counter
from collections.abc import Sequence

from secondthoughts.activations import Run, RunWriter, Trace, UserError
from secondthoughts.experiments.backends.closed.caller import THOUGHT_WHEN_OFF, Caller
from secondthoughts.experiments.backends.closed.questions import Question, Questionnaire
from secondthoughts.experiments.backends.closed.spending import Ledger, Prices, Spending, dollars, paying_run
from secondthoughts.experiments.backends.crew import Crew
from secondthoughts.experiments.backends.secrecy import Secrets, public_address
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.study.design import USUAL_THINKING

BYTES_PER_TOKEN = 4
USUAL_ANSWER = 50


def trace(study: Study) -> Run:
    """Ask the questions whose answers the study's folder lacks."""
    asked, writer, run = _plan(study)
    for note in asked.notes:
        say(note)
    estimate = Estimate(asked, run.traces if run else [])
    if run and not estimate.questions:
        writer.register()
        say(f"{study.folder} already holds these traces.")
        return Run.open(study.folder)
    prices = Prices.of(asked.listing, study.prices)
    say(f"Adding {len(estimate.questions):,} traces in {study.folder}. {' '.join(estimate.sentences(prices))}")
    if study.max_cost is None and prices != Prices(0, 0):
        raise UserError("A paid model needs a cap. Give --max-cost, the most dollars that the run may cost in all.")
    if not study.subject.server and (missing := asked.listing.missing_keys()):
        raise UserError(f"{asked.listing.name} needs a key. Set {' or '.join(missing)} in the environment.")
    secrets = Secrets(study.subject.server)
    with secrets.kept_from_logs(), writer, Ledger(study.folder, study.max_cost or 0) as ledger:
        # Read again under the lock, since another process may have paid for answers meanwhile.
        estimate = Estimate(asked, writer.run.traces)
        try:
            _ask(Caller(asked, prices, ledger, secrets, Crew()), estimate, writer)
        finally:
            say(_spent(ledger.spending))
    return Run.open(study.folder)


def dry_run(study: Study) -> str:
    """Nothing is sent, and no key is needed."""
    asked, _, run = _plan(study)
    estimate = Estimate(asked, run.traces if run else [])
    lines = [
        f"{study.subject.name} has {len(asked.design.items):,} items to answer, in {study.folder}.",
        *asked.notes,
        f"Traces  {len(estimate.questions):,} to make, of {asked.design.traces:,}",
        *(f"Dose    {dose}: {json.dumps(settings)}" for dose, settings in asked.settings.items()),
    ]
    try:
        return "\n".join([*lines, *estimate.sentences(Prices.of(asked.listing, study.prices))])
    except UserError as error:  # a sweep's dry run goes on to its other models
        return "\n".join([*lines, str(error)])


def _plan(study: Study) -> tuple[Questionnaire, RunWriter, Run | None]:
    if server := study.subject.server:
        public_address(server)
    asked = Questionnaire(study)
    writer = RunWriter(study.folder, asked.manifest, asked.design.items, sources=asked.design.sources)
    return asked, writer, writer.stored()


class Estimate:
    """The questions that are left, and their tokens if they are answered like those that are stored."""

    def __init__(self, asked: Questionnaire, stored: Sequence[Trace]) -> None:
        self.asked, self.questions = asked, asked.questions(stored)
        thinking = {dose: self._usual_thinking(dose, stored) for dose in {one.dose for one in self.questions}}
        most = asked.dosing.most_tokens
        self.read = sum(len(question.text.encode()) for question in self.questions) // BYTES_PER_TOKEN
        self.written = sum(min(thinking[question.dose] + USUAL_ANSWER, most) for question in self.questions)

    def _usual_thinking(self, dose: str, stored: Sequence[Trace]) -> int:
        if counts := [t.reported_tokens for t in stored if t.dose == dose and t.reported_tokens is not None]:
            return round(statistics.mean(counts))
        return 0 if dose == "off" else min(self.asked.dosing.budget(dose) or USUAL_THINKING, USUAL_THINKING)

    def sentences(self, prices: Prices) -> list[str]:
        study, expected = self.asked.study, prices.cost(self.read, self.written)
        worst = sum(prices.worst(question.text, self.asked.dosing.most_tokens) for question in self.questions)
        sentences = [
            f"Expect about {dollars(expected)} for {self.read:,} tokens in and {self.written:,} out, at "
            f"${prices.read:g} and ${prices.written:g} a million, and {dollars(worst)} if every reply runs to its cap."
        ]
        if (before := Spending.read(paying_run(study.folder))).total:
            sentences.append(_spent(before))
        if study.max_cost is not None and before.total + expected > study.max_cost:
            sentences.append(f"--max-cost {study.max_cost:g} will probably stop the run before its end.")
        return sentences


def _ask(caller: Caller, estimate: Estimate, writer: RunWriter) -> None:
    reasons, turn = Counter[str](), threading.Lock()

    def ask(question: Question) -> None:
        trace, written = caller.ask(question)
        writer.add(trace)
        with turn:
            reasons[trace.reason] += 1
            meter.finished += 1
            meter.step(written)
        if trace.reason == THOUGHT_WHEN_OFF:
            raise UserError(f"{THOUGHT_WHEN_OFF} Take its lowest effort level for the baseline, in place of `off`.")
        caller.asked.check_thought(trace)

    with Meter(len(estimate.questions), estimate.written) as meter:
        caller.crew.run(ask, estimate.questions, caller.asked.study.concurrency)
    for reason, count in reasons.items():
        if reason:
            say(f"{count} of these traces {'has' if count == 1 else 'have'} no answer. {reason}")


def _spent(spending: Spending) -> str:
    rater = spending.rater or Spending()
    sentences = [f"The run has cost {dollars(spending.total)} so far."]
    if rater.total:
        sentences.append(f"Of that, rating has cost {dollars(rater.total)}.")
    if unanswered := spending.unanswered + rater.unanswered:
        sentences.append(f"It includes {dollars(unanswered)}, the most for requests that got no bill.")
    if len(spending.answered_by) > 1:
        sentences.append(f"It was answered by {' and '.join(spending.answered_by)}.")
    return " ".join(sentences)
