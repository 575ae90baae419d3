"""Closed models: the real LiteLLM, against a stand-in for the providers."""

import json
import logging
import os
import shutil
import subprocess
import sys
import threading
import traceback
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from secondthoughts.activations import Run, UserError
from secondthoughts.activations.storage.migration import from_format_1
from secondthoughts.experiments import tracing
from secondthoughts.experiments.backends import pool
from secondthoughts.experiments.backends.closed import client, dosing, gateway
from secondthoughts.experiments.backends.closed.spending import CostCap, Spending
from secondthoughts.experiments.report import report
from secondthoughts.experiments.report.overview import overview
from secondthoughts.experiments.stages.hypotheses.answers import study_answers
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.tracing import rating
from secondthoughts.interp.models.protocol import PROMPTED
from support import providers
from support.mock import HANG, HANG_UP, Failure, listening
from support.providers import anthropic, gemini, openai

KEY = "0123-a-key-for-these-tests"
GPT, CLAUDE, GEMINI = "openai/gpt-5.2", "anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-flash"
DEEPSEEK = "deepseek/deepseek-v4-pro"
RUN = Path("run")
# At these prices a reply costs a dollar for each token that it writes, so at most 100 and usually 2.
PRICED = {"prices": (0, 1e6), "max_thinking": 90, "max_answer": 10, "max_cost": 10_000}


@pytest.fixture(autouse=True)
def api(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for provider in ("OPENAI", "ANTHROPIC", "GEMINI", "DEEPSEEK"):
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
    rows = [{"id": f"q{n}", "prompt": f"Question {n}?", "options": ["Yes", "No"], "correct": "No"} for n in range(12)]
    Path("items.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with listening(providers.reply_to) as mock:
        mock.waits = []
        monkeypatch.setattr(pool.RequestPool, "sleep", lambda _, seconds: mock.waits.append(seconds))
        yield mock


@pytest.fixture
def study(api):
    def read(model=GPT, **settings):
        usual = {"items": "items.jsonl", "limit": 1, "doses": "natural", "concurrency": 1, "max_cost": 5}
        fixed = {"model": f"api:{model}", "server": api.address, "out": RUN}
        return Study(**{name: value for name, value in (usual | fixed | settings).items() if value is not None})

    return read


@pytest.fixture
def trace(study):
    return lambda *model, **settings: tracing.trace(study(*model, **settings))


def test_answers_and_counts_reach_the_tables_and_are_paid_for_once(api, command):
    api.answer = lambda request: openai("Yes", 0) if "reasoning_effort" in request.body else openai("**No**.", 417)
    flags = "--model", f"api:{GPT}", "--server", api.address, "--items", "items.jsonl", "--out", RUN, "--max-cost", 9
    assert "Traces  4 to make" in command("trace", *flags, "--limit", 2, "--dry-run").out
    assert not api.requests and not RUN.exists()
    assert "Expect about $" in command("trace", *flags, "--limit", 2).err
    run = Run.open(RUN)
    assert run.manifest.is_closed and list(run.manifest.conditions) == ["plain"]
    assert [(t.dose, t.answer, t.reported_tokens) for t in run.traces] == [
        ("off", "Yes", 0),
        ("natural", "No", 417),
    ] * 2
    assert all(t.cuts.tolist() == [0] and np.isnan(t.option_logprobs).all() and not t.token_ids for t in run.traces)
    assert ",417," in (RUN / "answers.csv").read_text()
    prices = gateway.ApiModel(GPT).facts
    expected = 40 * prices["input_cost_per_token"] + (8 + 2 * 417) * prices["output_cost_per_token"]
    assert Spending.read(RUN).total == pytest.approx(expected)

    assert "already holds" in command("trace", *flags, "--limit", 2).err
    command("trace", *flags, "--limit", 3, "--seeds", 2, "--concurrency", 4)
    assert len(api.requests) == len(Run.open(RUN).traces) == 12
    for stage in ("record", "ruler", "ablate"):
        assert "no activations" in command(stage, RUN, status=2).err


def manual(budget):
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def adaptive(effort):
    return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": effort}}


def levels(*names, **beside):
    return {name: {"reasoning_effort": name} | beside for name in names}


def budgets(doses):
    return {dose: {"thinkingConfig": {"thinkingBudget": n, "includeThoughts": n > 0}} for dose, n in doses.items()}


DISABLED = {"off": {"thinking": {"type": "disabled"}}}
AS_BUDGETS = {"low": 1024, "medium": 2048, "high": 4096}
GEMINI_2 = {"max_output_tokens": 9216, "temperature": 0.6, "top_p": 0.95}
BODIES = {
    "openai/gpt-5": ({"max_completion_tokens": 9216}, levels("minimal", "low", "medium", "high")),
    GPT: (
        {"max_completion_tokens": 9216},
        {"off": {"reasoning_effort": "none"}} | levels("low", "medium", "high", "xhigh"),
    ),
    "openai/o4-mini": ({"max_completion_tokens": 9216}, levels("low", "medium", "high")),
    "openai/gpt-4o": ({"max_tokens": 9216, "temperature": 0.6, "top_p": 0.95}, {"off": {}}),
    CLAUDE: ({"max_tokens": 9216}, DISABLED | {d: manual(n) for d, n in ({"1500": 1500} | AS_BUDGETS).items()}),
    "anthropic/claude-opus-4-6": (
        {"max_tokens": 9216},
        DISABLED | {"1500": manual(1500)} | {level: adaptive(level) for level in ("low", "medium", "high", "max")},
    ),
    "anthropic/claude-opus-5-5": (
        {"max_tokens": 9216},
        {level: adaptive(level) for level in ("low", "medium", "high", "xhigh", "max")},
    ),
    GEMINI: (GEMINI_2, budgets({"off": 0, "100": 100, "1500": 1500} | AS_BUDGETS)),
    "gemini/gemini-2.5-pro": (GEMINI_2, budgets({"minimal": 128, "1500": 1500} | AS_BUDGETS)),
    "gemini/gemini-3.1-pro-preview": (
        {"max_output_tokens": 9216},
        {level: {"thinkingConfig": {"thinkingLevel": level, "includeThoughts": True}} for level in AS_BUDGETS},
    ),
    DEEPSEEK: ({"max_tokens": 9216}, DISABLED | levels("low", "high", "max", thinking={"type": "enabled"})),
}


@pytest.mark.parametrize("model", BODIES)
def test_each_provider_gets_exactly_the_doses_that_it_has(api, trace, model, capsys):
    shared, doses = BODIES[model]
    run = trace(model, parts=[{"doses": ["baseline", "empty", 100, 1500, "efforts", "natural"]}])
    assert sorted(run.doses) == sorted([*doses, "natural"])
    question = run.items[0].prompt
    for request, thinking in zip(api.requests, [*doses.values(), {}], strict=True):
        name, body = model.partition("/")[2], request.body
        if "gemini" in model:
            assert request.path == f"/models/{name}:generateContent"
            contents = [{"role": "user", "parts": [{"text": question}]}]
            assert body == {"contents": contents, "generationConfig": shared | thinking}
        else:
            content = [{"type": "text", "text": question}] if "claude" in model else question
            assert body == {"model": name, "messages": [{"role": "user", "content": content}]} | shared | thinking
    said = capsys.readouterr().err
    for dose in ("empty", "100", "1500"):
        assert (f"The dose `{dose}` is left out" in said) == (dose not in doses)
    assert (f"the baseline is `{next(iter(doses))}`" in said) == ("off" not in doses)
    unthinking = GPT, CLAUDE, "openai/gpt-4o", "anthropic/claude-opus-4-6"
    assert ("by default this model does not think" in said) == (model in unthinking)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("gemini/gemini-3.5-flash", {"doses": "off"}, "not known to have a switch"),
        ("gemini/gemini-3.5-flash", {"doses": "off", "efforts": "none,low"}, "not known to have a switch"),
        ("anthropic/claude-opus-4-7", {"doses": "2048"}, "takes no token budget"),
        ("anthropic/claude-opus-4-7", {"doses": "efforts", "efforts": "minimal"}, "would not send this level"),
        (CLAUDE, {"doses": "512"}, "smallest budget is 1024"),
        (CLAUDE, {"doses": "high", "max_thinking": 2000}, "does not fit within --max-thinking"),
        (DEEPSEEK, {"doses": "efforts", "efforts": "low,medium"}, "has the levels low, high, max"),
        (GPT, {"conditions": "seeded-logic"}, "`seeded-logic` does not apply"),
        (GPT, {"readout": "settled"}, "a closed model gives none"),
        (GPT, {"max_cost": None}, "needs a cap"),
        (GPT, {"prices": (-1, 2)}, "0 or more"),
        (GPT, {"server": "localhost:8000"}, "an address such as"),
        ("openai/unheard-of", {}, "no prices"),
        ("gpt-5", {}, "api:PROVIDER/MODEL"),
        ("opneai/gpt-5", {}, "did you mean openai"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_request(api, trace, model, settings, message):
    with pytest.raises(UserError, match=message):
        trace(model, **settings)
    assert not api.requests and not RUN.exists()


def test_a_study_in_parts_keeps_the_arms_that_apply(api, trace, capsys):
    parts = [
        {"conditions": ["truth", "prompted", "few-shot"], "doses": ["natural"]},
        {"conditions": ["stop-phrase", "seeded-intent"], "doses": [128, "natural"], "limit": 5},
    ]
    api.answer = lambda _: gemini("Yes, at first sight.\nAnswer: No")
    run = trace(GEMINI, parts=parts)
    assert [(t.condition, t.answer) for t in run.traces] == [("plain", "No"), ("prompted", "No"), ("truth", "No")]
    question = run.items[0].prompt
    truth, _, prompted = (request.body for request in api.requests)
    assert truth["contents"][0]["parts"][0]["text"].endswith(f"strictly make true.\n\n{question}")
    assert prompted["contents"][0]["parts"][0]["text"] == question + PROMPTED.on.after_question
    assert prompted["generationConfig"]["thinkingConfig"]["thinkingBudget"] == 0
    said = capsys.readouterr().err
    assert all(f"`{name}` is left out" in said for name in ("few-shot", "stop-phrase", "seeded-intent"))


def test_an_open_answer_is_left_to_the_rater(trace):
    row = {"prompt": "What follows?", "options": ["Yes", "No"], "correct": "No", "rater_question": "Does it say so?"}
    Path("open.jsonl").write_text(json.dumps(row))
    (only,) = trace(items="open.jsonl").traces
    assert (only.answer_text, only.answer, only.reason) == ("Yes", "", "")


BLOCKED = {
    "promptFeedback": {"blockReason": "SAFETY"},
    "usageMetadata": {"promptTokenCount": 10, "totalTokenCount": 10},
}


@pytest.mark.parametrize(
    ("model", "reply", "expected"),
    [
        (GPT, openai(None, 5, refusal="I cannot."), (client.REFUSED, "unclosed", 5)),
        (GPT, openai("No", finish="content_filter"), (client.REFUSED, "unclosed", None)),
        (
            GPT,
            Failure(400, "Invalid prompt: flagged as violating our usage policy."),
            (client.REFUSED, "unclosed", None),
        ),
        (GPT, openai(None, 0, refusal="I cannot."), (client.REFUSED, "unclosed", None)),
        (DEEPSEEK, Failure(400, "Content Exists Risk"), (client.REFUSED, "unclosed", None)),
        (CLAUDE, Failure(400, "Output blocked by content filtering policy"), (client.REFUSED, "unclosed", None)),
        (GPT, openai(" ", 5), (client.EMPTY, "closed", 5)),
        (GPT, openai(" ", 0), (client.EMPTY, "unclosed", None)),
        (GPT, openai('Yes. {"finish_reason": "abort"}'), ("", "closed", None)),
        (GPT, openai("", 90, "length"), (client.CUT_IN_THINKING, "cap", 90)),
        (GPT, openai("Yes, unless", 80, "length"), (client.CUT_IN_ANSWER, "closed", 80)),
        (GPT, openai('Yes. {"reasoning_tokens": 7}'), ("", "closed", None)),
        (GPT, openai("The answer is No. Or is it?</think>Yes"), ("", "closed", None)),
        (GPT, openai("<think>The answer is No.", finish="length"), (client.CUT_IN_THINKING, "cap", None)),
        (CLAUDE, anthropic("No", finish="refusal"), (client.REFUSED, "unclosed", None)),
        (CLAUDE, anthropic(None, 90, "max_tokens", "Hm."), (client.CUT_IN_THINKING, "cap", 90)),
        (CLAUDE, anthropic(thinking=60, summary="In short, yes."), ("", "closed", 60)),
        (CLAUDE, anthropic(summary="In short, yes."), ("", "closed", None)),
        (GEMINI, gemini(None, finish="SAFETY"), (client.REFUSED, "unclosed", None)),
        (GEMINI, BLOCKED, (client.REFUSED, "unclosed", None)),
        (GEMINI, gemini(None, 90, "MAX_TOKENS"), (client.CUT_IN_THINKING, "cap", 90)),
        (GEMINI, gemini(thinking=60), ("", "closed", 60)),
        (GEMINI, gemini(), ("", "closed", 0)),
        (DEEPSEEK, openai(thinking=60, reasoning_content="No?"), ("", "closed", 60)),
    ],
)
def test_every_reply_is_stored_and_only_a_whole_one_has_an_answer(api, trace, model, reply, expected):
    api.first = [reply]
    (stored,) = trace(model, **PRICED).traces
    assert (stored.reason, stored.ending, stored.reported_tokens) == expected
    assert stored.answer == ("" if stored.reason else "Yes")
    if stored.reported_tokens:
        assert Spending.read(RUN).answered == pytest.approx(2 + stored.reported_tokens)
    trace(model, **PRICED)
    assert len(api.requests) == 1


NO_FINISH = openai("Yes", 40) | {"choices": [{"index": 0, "message": {"role": "assistant", "content": "Yes"}}]}


@pytest.mark.parametrize(
    ("model", "reply", "end"),
    [
        *((model, NO_FINISH, "null") for model in (GPT, DEEPSEEK, "hosted_vllm/local")),
        ("openrouter/openai/gpt-5.2", openai("Yes", 40, None), "null"),
        (DEEPSEEK, openai("Yes", 40, "insufficient_system_resource"), "insufficient_system_resource"),
        (DEEPSEEK, openai("Yes", 40, "aborted"), "aborted"),
        (GPT, openai("Yes", 40, "error"), "error"),
        (GPT, openai("Yes", 40, None), "null"),
        ("hosted_vllm/local", openai("Yes", 40, "abort"), "abort"),
        ("openrouter/openai/gpt-5.2", openai("Yes", 40, "error"), "error"),
        (CLAUDE, anthropic("Yes", 40, None), "null"),
        (GEMINI, gemini("Yes", 40, "FINISH_REASON_UNSPECIFIED"), "FINISH_REASON_UNSPECIFIED"),
        (GEMINI, gemini("Yes", 40, "MALFORMED_RESPONSE"), "MALFORMED_RESPONSE"),
    ],
)
def test_an_aborted_reply_is_asked_for_again_and_never_counts_as_finished(api, trace, model, reply, end):
    api.first = [reply] * (client.ASKINGS_IF_ABORTED + 1)
    api.answer = lambda request: providers.reply_to(request, text="No", thinking=70)
    aborted, whole = trace(model, limit=2, **PRICED).traces
    assert (aborted.answer, aborted.finished, whole.answer, whole.finished) == ("", False, "No", True)
    assert aborted.reason == f"{client.ABORTED}, with the finish reason {end}."
    assert np.isnan(aborted.tokens_spent) and Spending.read(RUN).total >= 4 * 42 + 72
    asked = len(api.requests)
    assert [again.answer for again in trace(model, limit=2, **PRICED).traces] == ["No", "No"]
    assert len(api.requests) == asked + 1


def test_an_answer_that_is_cut_off_is_counted_and_asked_for_again_under_a_higher_limit(api, trace):
    api.first = [openai("Yes, unless", 80, "length"), openai("", 98, "length"), openai("Yes")]
    api.answer = lambda _: openai("Yes, unless it rains, as it does. Answer: No", 80)
    first = trace(limit=3, **PRICED)
    assert [(t.answer, t.cut_off_at, t.coded_by) for t in first.traces] == [
        ("", 10, ""),
        ("", None, ""),
        ("Yes", None, "rules"),
    ]
    assert overview(first).doses[0].cut_off == 1
    for _ in range(2):
        raised = trace(limit=3, **PRICED | {"max_answer": 50})
        assert [(t.answer, t.cut_off_at) for t in raised.traces] == [("No", None), ("", None), ("Yes", None)]
    assert [request.body["max_completion_tokens"] for request in api.requests] == [100, 100, 100, 140]


def test_a_reply_at_the_models_own_limit_is_not_paid_for_again(api, trace):
    api.answer = lambda _: openai("Yes, unless", finish="length")
    for max_answer in (20_000, 30_000):
        trace("openai/gpt-4o", max_answer=max_answer)
    assert len(api.requests) == 1


def test_refusals_and_cut_off_answers_of_format_1_are_read_as_such(api, trace):
    api.first = [openai(None, 0, refusal="I cannot."), openai("Yes, unless", 80, "length")]
    run = trace(limit=2, **PRICED)
    manifest = run.manifest.model_copy(update={"format_1_max_answer": 10})
    refused, cut_off = run.traces
    stored = replace(refused, ending="closed", reported_tokens=0), replace(cut_off, cut_off_at=None)
    assert [from_format_1(old, manifest).export() for old in stored] == [refused.export(), cut_off.export()]


def test_refusals_and_missing_counts_are_not_taken_for_no_thinking(api, trace):
    api.first = [openai(None, 0, refusal="I cannot."), openai("No", finish="content_filter"), openai("No")]
    api.answer = lambda _: openai("No", 80)
    run = trace(limit=4, **PRICED)
    (checks,) = report(run).overview.doses
    assert list(checks.thinking_tokens) == [80, 80, 80] and study_answers(run).frame["tokens"].mean() == 80
    rows = pd.read_csv(RUN / "answers.csv")
    assert list(rows.finished) == [False, False, True, True] and rows.thinking_tokens.count() == 1
    assert "the provider refused or aborted 2 of 4" in (RUN / "report.html").read_text()


@pytest.fixture
def open_items(api):
    """Every answer differs, so each needs a rating. An answer or a rating costs 60 dollars at these prices."""
    rows = [
        {"prompt": f"What follows from {n}?", "options": ["Yes", "No"], "correct": "No", "rater_question": "Is it so?"}
        for n in range(6)
    ]
    Path("open.jsonl").write_text("\n".join(map(json.dumps, rows)))
    api.answer = lambda _: openai(f"Yes. That is reply {len(api.requests)}.", 58)
    return {"items": "open.jsonl", **PRICED}


@pytest.fixture
def rate(api, monkeypatch):
    monkeypatch.setattr(dosing.Dosing, "most_tokens", 100)
    settings = {"server": api.address, "prices": PRICED["prices"], "concurrency": 1}
    return lambda cap, rater="gpt-5": rating.rate(Run.open(RUN), f"api:openai/{rater}", max_cost=cap, **settings)


def test_a_refusal_is_not_rated_as_an_answer(api, trace, rate, open_items):
    api.first = [openai(None, refusal="I cannot.")]
    trace(**open_items, limit=2)
    assert len(rate(1000).traces) == 1
    open_answers = overview(Run.open(RUN)).run.open
    assert (open_answers.answers, open_answers.coded) == (1, 1)


def test_one_cap_holds_for_a_run_and_all_its_raters(api, trace, rate, open_items):
    trace(**open_items, limit=4)
    for cap, command, paid in (
        (400, lambda: rate(400), 6),
        (400, lambda: trace(**open_items | {"max_cost": 400}, limit=6), 6),
        (470, lambda: shutil.rmtree(RUN / "ratings") or rate(470, "o4-mini"), 7),
    ):
        with pytest.raises(UserError, match="would pass --max-cost"):
            command()
        assert Spending.read(RUN).total == 60 * len(api.requests) == 60 * paid <= cap


def test_what_a_rater_spent_in_its_own_folder_still_counts(api, trace, open_items):
    trace(**open_items, limit=1)
    (RUN / "ratings").mkdir()
    (RUN / "ratings" / "spending.json").write_text('{"answered": 300}')
    with pytest.raises(UserError, match=r"has cost \$360.00"):
        trace(**open_items | {"max_cost": 400}, limit=2)
    assert len(api.requests) == 1


def test_a_run_and_its_rater_cannot_spend_at_once(api, trace, rate, open_items):
    trace(**open_items, limit=1)
    with CostCap(RUN, 1000).held(), pytest.raises(UserError, match="Another process is paying"):
        rate(1000)
    assert len(api.requests) == 1


def test_rate_takes_the_answers_that_the_run_holds_under_its_lock(api, trace, open_items):
    opened_early = trace(**open_items, limit=1)
    trace(**open_items, limit=3)
    assert len(rating.rate(opened_early, "api:openai/gpt-5", server=api.address, prices=(0, 0)).traces) == 3


def test_a_rater_is_not_priced_as_the_model_that_it_rates(study, trace, rate, open_items):
    free = open_items | {"prices": (0, 0), "limit": 1}
    run = trace(**free)
    assert rating.rating_of(run, study(**free)).prices == (0, 0)
    rate(1000)
    assert rating.rating_of(run, study(**free)).prices is None


def test_a_dose_that_litellm_drops_at_the_last_moment_is_not_stored(api, trace, monkeypatch):
    monkeypatch.setattr(dosing.Dosing, "has_off", True)
    with pytest.raises(UserError, match="did not send the dose `off`"):
        trace("anthropic/claude-opus-5-5", doses="off", limit=3)
    assert ["thinking" in request.body for request in api.requests] == [False] and not Run.open(RUN).traces


def test_a_model_that_thinks_when_off_gives_no_baseline(api, trace):
    api.answer = lambda _: openai(reasoning_content="Well, let me see.")
    with pytest.raises(UserError, match="thought though"):
        trace("openai/local", doses="baseline", efforts="none,low", prices=(0, 0), max_cost=None, limit=5)
    assert [trace.answer for trace in Run.open(RUN).traces] == [""]


@pytest.mark.parametrize("model", [GPT, CLAUDE, GEMINI, DEEPSEEK])
def test_retries_wait_as_long_as_asked_and_count_what_may_have_been_paid_for(api, trace, model):
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=800), usegmt=True)
    limited, overloaded = Failure(429, headers={"Retry-After": "90"}), Failure(503, headers={"Retry-After": date})
    api.first = [limited, overloaded, HANG_UP, Failure(504)]
    assert trace(model, **PRICED).traces[0].answer == "Yes"
    assert len(api.requests) == 5
    assert 90 < api.waits[0] < 95 and 400 < api.waits[1] < 805 and api.waits[2] < api.waits[3] < 20
    assert (Spending.read(RUN).answered, Spending.read(RUN).unanswered) == pytest.approx((2, 200))


def test_time_outs_use_up_the_cap(api, trace, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.2)
    api.answer = lambda _: HANG
    with pytest.raises(UserError, match=r"has cost \$200.00"):
        trace(**PRICED | {"max_cost": 250})
    assert len(api.waits) == 2 and not Run.open(RUN).traces


@pytest.mark.parametrize(
    ("failure", "requests", "message"),
    [
        (Failure(429), pool.ATTEMPTS, "tried 7 times"),
        (Failure(429, headers={"Retry-After": "7200"}), 1, "asks to wait 2.0 h"),
        (Failure(404, "There is no such model."), 1, "There is no such model"),
    ],
)
def test_a_lasting_failure_stops_the_run_and_keeps_its_answers(api, trace, failure, requests, message):
    api.first, api.answer = [openai()], lambda _: failure
    with pytest.raises(UserError, match=message):
        trace(limit=5, **PRICED)
    assert (len(api.requests), len(Run.open(RUN).traces)) == (1 + requests, 1)
    assert Spending.read(RUN).total == pytest.approx(2)


def test_a_reply_that_costs_more_than_was_reserved_is_kept_and_stops_the_run(api, trace):
    api.first, api.answer = [openai(thinking=98)], lambda _: openai(thinking=298)
    with pytest.raises(UserError, match=r"cost \$300.00, though \$100.00.*raise --max-answer"):
        trace(limit=5, **PRICED)
    assert len(api.requests) == len(Run.open(RUN).traces) == 2
    assert len(trace(limit=5, **PRICED | {"max_answer": 210}).traces) == 5


def test_the_cap_holds_across_threads_and_commands(api, trace):
    on_disk = []
    api.answer = lambda _: on_disk.append(Spending.read(RUN).total) or openai(thinking=58)
    for cap, paid in ((350, 5), (350, 5), (450, 6)):
        with pytest.raises(UserError, match="would pass --max-cost"):
            trace(limit=12, concurrency=8, **PRICED | {"max_cost": cap})
        assert len(api.requests) == len(Run.open(RUN).traces) == paid
        assert Spending.read(RUN).total == pytest.approx(60 * paid)
        # What a kill at that moment would have left, with each open request at its worst.
        assert min(on_disk) >= 100 and max(on_disk) <= cap


def test_as_many_requests_are_open_as_asked_and_each_gets_its_own_count(api, trace):
    together, open_now, most = threading.Barrier(3, timeout=60), set(), []

    def answer(request):
        number = int(request.body["messages"][0]["content"][9:-1])
        open_now.add(number)
        together.wait()
        most.append(len(open_now))
        together.wait()
        open_now.remove(number)
        return openai(thinking=100 + number)

    api.answer = answer
    run = trace(limit=12, concurrency=3)
    assert set(most) == {3}
    assert [trace.reported_tokens for trace in run.traces] == [100 + int(trace.item.id[1:]) for trace in run.traces]


@pytest.mark.parametrize("model", [GPT, CLAUDE, GEMINI])
def test_keys_reach_no_run_message_or_log(api, trace, model, caplog, capsys):
    in_path, password, masked = "a-key-in-the-path-4567", "a-password-8910", "sk-proj-ab****wxyz"
    address = api.address.replace("//", f"//me:{password}@") + f"/{in_path}"
    echo = f"Bad key {KEY}, or {masked}, at {address}."
    api.answer = lambda request: Failure(401, echo) if len(api.requests) > 1 else providers.reply_to(request, text=KEY)
    with caplog.at_level(logging.DEBUG), caplog.at_level(logging.DEBUG, "LiteLLM"), pytest.raises(UserError) as caught:
        trace(model, server=address, limit=2)
    assert in_path in api.requests[0].path and "Bad key [hidden]" in str(caught.value) and "/[hidden]" in caplog.text
    files = [path.read_bytes().decode(errors="replace") for path in RUN.rglob("*") if path.is_file()]
    stored = json.dumps([trace.export() for trace in Run.open(RUN).traces])
    everything = "".join([*traceback.format_exception(caught.value), caplog.text, *capsys.readouterr(), *files, stored])
    assert [key for key in (KEY, in_path, password, masked) if key in everything] == []


def test_a_missing_key_or_extra_is_named(trace, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    monkeypatch.setattr(client.Client, "ask", lambda *_: pytest.fail("a request would have been sent"))
    with pytest.raises(UserError, match="Set DEEPSEEK_API_KEY"):
        trace(DEEPSEEK, server=None)
    gateway.litellm.cache_clear()
    monkeypatch.setitem(sys.modules, "litellm", None)
    with pytest.raises(UserError, match=r'pip install "\.\[api\]"'):
        trace()


WATCHED = """
import os, sys

def watch(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        os._exit(3)
    if event == "import" and arguments[0] == "torch":
        os._exit(4)

sys.addaudithook(watch)
from secondthoughts.experiments.cli import main
main()
"""


@pytest.mark.slow
def test_the_route_loads_no_torch_and_looks_up_no_other_host(api):
    api.answer = lambda _: anthropic(summary="LiteLLM counts these words with a tokenizer.")
    flags = f"--model api:{CLAUDE} --server {api.address} --items items.jsonl --limit 1 --doses low --max-cost 1"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LITELLM")}
    done = subprocess.run(
        [sys.executable, "-c", WATCHED, "trace", *flags.split()], env=environment, capture_output=True
    )
    assert done.returncode == 0 and len(api.requests) == 1, done.stderr.decode()


def test_the_default_doses_do_not_compare_no_thinking_with_no_thinking(api, trace):
    api.answer = lambda _: openai("Yes", 0)
    with pytest.raises(UserError, match="--doses baseline,medium"):
        trace(doses=None, limit=12)
    assert len(api.requests) == 2
