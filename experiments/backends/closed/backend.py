"""A model behind an API: the cost is told, and then the questions are asked. Needs no torch."""

import json
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from secondthoughts.activations import Dose, Run, Trace, UserError
from secondthoughts.activations.storage.locks import ItemShard
from secondthoughts.experiments.backends import Backend, Emit
from secondthoughts.experiments.backends.closed.client import THOUGHT_WHEN_OFF, Client
from secondthoughts.experiments.backends.closed.plan import ClosedPlan, Question
from secondthoughts.experiments.backends.closed.spending import CostCap, Prices, Spending, dollars, prices_of
from secondthoughts.experiments.backends.redaction import public_address
from secondthoughts.experiments.display.progress import Meter
from secondthoughts.experiments.display.terminal import say
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.study.design import USUAL_THINKING

BYTES_PER_TOKEN = 4
USUAL_ANSWER = 50


@dataclass(frozen=True)
class PendingQuestions:
    """The questions that are yet to be asked."""

    questions: list[Question]
    tokens: int
    """How many the model writes for them, if it answers as in the stored traces."""

    @property
    def traces(self) -> int:
        return len(self.questions)

    def ready(self) -> Self:
        return self


class ClosedBackend(Backend[PendingQuestions]):
    """Traces through LiteLLM, which gives answers and token counts. A dry run sends nothing, and needs no key."""

    _client: Client

    def __init__(self, study: Study) -> None:
        if server := study.model_spec.server:
            public_address(server)
        self._plan, self._cap = ClosedPlan(study), CostCap(study.folder, study.max_cost or 0)
        self.study, self.design, self.manifest = study, self._plan.design, self._plan.manifest
        self._reasons: list[str] = []
        """For each new trace, why it has no answer, or else nothing."""

    def plan(self, run: Run | None, shard: ItemShard) -> PendingQuestions:
        questions = self._plan.questions(stored := run.traces if run else [])
        thinking = {dose: self._usual_thinking(dose, stored) for dose in {question.dose for question in questions}}
        most = self._plan.dosing.most_tokens
        return PendingQuestions(questions, sum(min(thinking[q.dose] + USUAL_ANSWER, most) for q in questions))

    def _usual_thinking(self, dose: Dose, stored: Sequence[Trace]) -> int:
        if counts := [t.reported_tokens for t in stored if t.dose == dose and t.reported_tokens is not None]:
            return round(statistics.mean(counts))
        return 0 if dose == "off" else min(self._plan.dosing.budget(dose) or USUAL_THINKING, USUAL_THINKING)

    def forecast(self, pending: PendingQuestions) -> list[str]:
        lines = [f"Dose    {dose}: {json.dumps(settings)}" for dose, settings in self._plan.settings.items()]
        try:
            return lines + self._costs(pending, prices_of(self._plan.api_model, self.study.prices))
        except UserError as error:  # a sweep's dry run goes on to its other models
            return [*lines, str(error)]

    def _costs(self, pending: PendingQuestions, prices: Prices) -> list[str]:
        read = sum(len(question.text.encode()) for question in pending.questions) // BYTES_PER_TOKEN
        expected, max_cost = prices.cost(read, pending.tokens), self.study.max_cost
        worst = sum(prices.worst(question.text, self._plan.dosing.most_tokens) for question in pending.questions)
        sentences = [
            f"Expect about {dollars(expected)} for {read:,} tokens in and {pending.tokens:,} out, at "
            f"${prices.read:g} and ${prices.written:g} a million, and {dollars(worst)} if every reply runs to its cap."
        ]
        if (before := Spending.read(self._cap.folder)).total:
            sentences.append(_spent(before))
        if max_cost is not None and before.total + expected > max_cost:
            sentences.append(f"--max-cost {max_cost:g} will probably stop the run before its end.")
        return sentences

    @contextmanager
    def session(self, pending: PendingQuestions) -> Iterator[None]:
        study, model = self.study, self._plan.api_model
        prices = prices_of(model, study.prices)
        say(f"Adding {pending.traces:,} traces in {study.folder}. {' '.join(self._costs(pending, prices))}")
        if study.max_cost is None and prices != Prices(0, 0):
            raise UserError("A paid model needs a cap. Give --max-cost, the most dollars that the run may cost in all.")
        if not study.model_spec.server and (missing := model.missing_keys()):
            raise UserError(f"{model.name} needs a key. Set {' or '.join(missing)} in the environment.")
        self._client = client = Client(self._plan, prices, self._cap)
        with client.redactor.redacting_logs(), client.cap.held():
            try:
                yield
                for reason, count in Counter(filter(None, self._reasons)).items():
                    say(f"{count} of these traces {'has' if count == 1 else 'have'} no answer. {reason}")
            finally:
                say(_spent(client.cap.spending))

    def generate(self, pending: PendingQuestions, meter: Meter, emit: Emit) -> None:
        def ask(question: Question) -> None:
            trace, written = self._client.ask(question)
            emit(trace)
            meter.step(written)
            self._reasons.append(trace.reason)
            if trace.reason == THOUGHT_WHEN_OFF:
                raise UserError(f"{THOUGHT_WHEN_OFF} Take its lowest effort level for the baseline, in place of `off`.")
            self._plan.check_thought(trace)

        self._client.pool.run(ask, pending.questions, self.study.concurrency)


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
