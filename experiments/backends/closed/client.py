"""One question to a closed model: paid for within the cap, tried again if need be, and made into a trace."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from secondthoughts.activations import Dose, Trace, UserError
from secondthoughts.activations.digests import digest
from secondthoughts.activations.trace import Ending
from secondthoughts.experiments.backends.closed.gateway import litellm
from secondthoughts.experiments.backends.closed.plan import ABORTED, ClosedPlan, Question
from secondthoughts.experiments.backends.closed.spending import Bill, CostCap, Prices
from secondthoughts.experiments.backends.pool import (
    TIMEOUT_SECONDS,
    RequestPool,
    TransientError,
    is_transient,
    retry_after,
)
from secondthoughts.experiments.backends.redaction import Redactor

REFUSED, EMPTY = "The provider refused.", "The reply was empty."
CUT_IN_THINKING, CUT_IN_ANSWER = "The reply was cut off in its thinking.", "The reply was cut off in its answer."
THOUGHT_WHEN_OFF = "The model thought though its thinking was switched off."
ASKINGS_IF_ABORTED = 3
"""Fewer than for other failures, since each is paid for."""
# Inside a reply's text the quotation marks would be escaped, so these match only the provider's own fields.
_COUNT = re.compile(r'"(?:reasoning_tokens|thinking_tokens|thoughtsTokenCount)"\s*:\s*(\d+)')
_FINISH = re.compile(r'"(\w+[Rr]eason)"\s*:\s*(?:"([^"]*)"|null)')
_CHOICE = re.compile(r'"(?:choices|candidates)"\s*:\s*\[\s*\{')
"""In OpenAI's format and in Gemini's, each has to have a finish reason."""
_GEMINI_USAGE = re.compile(r'"candidatesTokenCount"\s*:')
_GEMINI_DELAY = re.compile(r'"retryDelay"\s*:\s*"(\d+(?:\.\d+)?)s"')
_FILTERED = re.compile(r"Content Exists Risk|data_?inspection_?failed", re.IGNORECASE)
"""How DeepSeek and Alibaba refuse one question with a status 400, which LiteLLM takes for a bad request."""
_OVERLOADED = (503, 529)
_FINISH_FIELDS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
"""The first that a reply has counts, since vLLM also has a `stop_reason`, which means something else."""
_NORMAL_ENDS = {"stop", "end_turn", "stop_sequence", "complete", "eos", "eos_token"}
"""The providers' words for a reply that the model itself ended."""


class Client:
    """Asks a closed model through LiteLLM. Threads may share one."""

    def __init__(self, plan: ClosedPlan, prices: Prices, cap: CostCap) -> None:
        self.plan, self.prices, self.cap = plan, prices, cap
        self.redactor, self.pool = Redactor(plan.study.model_spec.server), RequestPool()
        self._settings = plan.settings
        self._connection: dict[str, Any] = {"max_retries": 0, "num_retries": 0, "drop_params": False}
        if server := plan.study.model_spec.server:
            self._connection["api_base"] = server
            if plan.api_model.missing_keys():  # a server of one's own may want none, but the client insists
                self._connection["api_key"] = "none"

    def ask(self, question: Question) -> tuple[Trace, int]:
        """Returns the trace, and how many tokens were written for it. An aborted reply is asked for again."""
        for asking in range(ASKINGS_IF_ABORTED):
            if asking:
                self.pool.sleep(2**asking)
            trace, written = self.pool.with_retries(lambda: self._attempt(question))
            if not trace.reason.startswith(ABORTED):
                break
        return trace, written

    def _attempt(self, question: Question) -> tuple[Trace, int]:
        events: dict[str, Any] = {}
        with self.cap.reserving(self.prices.worst(question.text, self.plan.dosing.most_tokens)) as bill:
            bill.dollars = 0
            self.pool.raise_if_cancelled()  # the wait for room under the cap may have been long
            bill.dollars = None
            try:
                response = litellm().completion(
                    self.plan.api_model.name,
                    question.messages,
                    timeout=TIMEOUT_SECONDS,
                    logger_fn=partial(_note, events),
                    **self._connection,
                    **self._settings[question.sent_dose],
                )
            except Exception as error:
                if _is_refusal(error):
                    return _trace(question, "", REFUSED, ending="unclosed"), 0
                if end := _abnormal_end(_raw_reply(events)):  # for a few providers LiteLLM raises on that
                    return self._aborted(question, "", end, None), 0
                # Not `from error`: its text, and so a traceback, may quote the key.
                raise self._failure(error, bill, was_sent="pre_api_call" in events) from None
            self._charge(response, bill)
        self._check_sent(question.sent_dose, events.get("pre_api_call", {}).get("additional_args") or {})
        return self._read(question, response, _raw_reply(events)), bill.tokens_written

    def _check_sent(self, dose: Dose, call: dict[str, Any]) -> None:
        """LiteLLM makes some changes only as it sends, where no plan can see them."""
        if isinstance(body := call.get("complete_input_dict"), dict) and not self.plan.dosing.is_in(dose, body):
            raise UserError(f"LiteLLM did not send the dose `{dose}` as it is, so the reply is not kept. Leave it out.")

    def _failure(self, error: Exception, bill: Bill, was_sent: bool) -> Exception:
        """LiteLLM calls a refused connection a status 500, so what happened is read from the errors beneath its own."""
        # By name, since its clients use more than one HTTP library.
        causes = {kind.__name__: cause for cause in _causes(error) for kind in type(cause).__mro__}
        reply = getattr(causes.get("HTTPStatusError"), "response", None)
        status = reply.status_code if reply is not None else None
        turned_away = status is not None and (status in _OVERLOADED or (status < 500 and status != 408))
        if turned_away or not was_sent or causes.keys() & {"ConnectError", "ConnectTimeout"}:
            bill.dollars = 0
        message = f"{self.plan.api_model.name} gave no answer: {self.redactor.quote(error)}"
        if reply is not None and is_transient(reply.status_code):
            in_body = _GEMINI_DELAY.search(str(error))
            return TransientError(message, retry_after(reply.headers) or (float(in_body[1]) if in_body else 0))
        return TransientError(message) if "TransportError" in causes else UserError(f"{message}.")

    def _charge(self, response: Any, bill: Bill) -> None:
        bill.model = self.redactor.redact(response.model or "")
        if not (usage := getattr(response, "usage", None)) or not usage.total_tokens:
            return
        # Some providers count the thinking in the total alone.
        bill.tokens_read = usage.prompt_tokens
        bill.tokens_written = max(usage.completion_tokens, usage.total_tokens - usage.prompt_tokens)
        # LiteLLM's own sum knows of surcharges, as for a long prompt.
        listed = 0 if self.plan.study.prices else response._hidden_params.get("response_cost") or 0
        bill.dollars = max(self.prices.cost(bill.tokens_read, bill.tokens_written), listed)

    def _read(self, question: Question, response: Any, raw: str) -> Trace:
        # LiteLLM's count will not do: where Claude gives none, it counts the words of the summary.
        found = _COUNT.search(raw)
        count = int(found[1]) if found else None
        if not response.choices:
            return _trace(question, "", EMPTY, count or None, "unclosed")
        finish, message = response.choices[0].finish_reason, response.choices[0].message
        text, refusal = (self.redactor.redact(getattr(message, n, None) or "") for n in ("content", "refusal"))
        inline, text = _split_thinking(text)
        thought = count or inline or (getattr(message, "reasoning_content", None) or "").strip()
        if refusal or finish == "content_filter":
            # A count of 0 says only that the request was turned away, and not how long the model would think.
            return _trace(question, refusal or text, REFUSED, count or None, "unclosed")
        if finish != "length" and (end := _abnormal_end(raw, response.choices[0])):
            return self._aborted(question, text, end, count)
        if question.sent_dose == "off" and thought:
            return _trace(question, text, THOUGHT_WHEN_OFF, count)
        if finish == "length":
            if question.condition.prompted or (question.dose != "off" and not text.strip()):
                return _trace(question, text, CUT_IN_THINKING, count, "cap")
            return replace(_trace(question, text, CUT_IN_ANSWER, count), cut_off_at=self.plan.study.max_answer)
        if not (text.strip() or thought):
            return _trace(question, "", EMPTY, ending="unclosed")
        if count is None and not thought and _GEMINI_USAGE.search(raw):  # it leaves out every count that is 0
            count = 0
        spent = question.dose.budget is not None and (count or 0) >= question.dose.budget
        return _trace(question, text, "" if text.strip() else EMPTY, count, "budget" if spent else "closed")

    def _aborted(self, question: Question, text: str, end: str, count: int | None) -> Trace:
        reason = f"{ABORTED}, with the finish reason {self.redactor.redact(end)}."
        return _trace(question, text, reason, count or None, "unclosed")


def _is_refusal(error: Exception) -> bool:
    if isinstance(error, litellm().ContentPolicyViolationError):
        return True
    return isinstance(error, litellm().BadRequestError) and bool(_FILTERED.search(str(error)))


def _note(events: dict[str, Any], call: dict[str, Any]) -> None:
    """Keeps the last request and the first reply. For some providers LiteLLM logs its own reading as a second one."""
    if (kind := call["log_event_type"]) != "post_api_call" or kind not in events:
        events[kind] = dict(call)


def _raw_reply(events: dict[str, Any]) -> str:
    return str(events.get("post_api_call", {}).get("original_response"))


def _abnormal_end(raw: str, choice: Any = None) -> str:
    """Returns the provider's own finish reason, unless it says that the model came to its end.

    LiteLLM's will not do: it turns an error, a missing reason and every reason that it does not know into `stop`.
    """
    stated = dict(_FINISH.findall(raw))
    end = next((stated[field] or "null" for field in _FINISH_FIELDS if field in stated), None)
    if not end and _CHOICE.search(raw):
        end = "null"
    if not end and choice:  # for some providers LiteLLM does not show the reply as it came
        end = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
    return end if end and end.lower() not in _NORMAL_ENDS else ""


def _split_thinking(text: str) -> tuple[str, str]:
    """Returns the thinking and the answer. A server with no reasoning parser leaves both in the reply."""
    if "</think>" not in text and text.lstrip().startswith("<think>"):
        text += "</think>"
    thinking, _, answer = text.rpartition("</think>")
    return thinking.replace("<think>", "").strip(), answer


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _trace(question: Question, text: str, reason: str, count: int | None = None, ending: Ending = "closed") -> Trace:
    item = question.item
    answer = "" if reason or item.is_open else item.parse(text.strip())
    return Trace(
        item=item,
        condition=question.condition.name,
        dose=question.dose,
        seed=question.seed,
        prompt_ids=[],
        token_ids=[],
        tokens=[],
        suffix_ids=[],
        option_ids=[],
        cuts=np.array([0]),
        option_logprobs=np.full((1, len(item.scored)), np.nan, np.float32),
        ending=ending,
        answer_ids=[],
        answer_text=text.strip(),
        answer=answer,
        residual_key=digest(question.id),
        dtype="api",
        reason=reason,
        reported_tokens=count,
        coded_by="rules" if answer else "",
        revision=question.revision,
    )
