"""Open models on a server: a real llama.cpp, and a stand-in that speaks as vLLM does."""

import json
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

from secondthoughts.activations import Item, Run, Sampling, UserError
from secondthoughts.experiments import tracing
from secondthoughts.experiments.backends import pool
from secondthoughts.experiments.backends.closed.spending import Spending
from secondthoughts.experiments.backends.served import connection, engine, servers
from secondthoughts.experiments.study import Study
from secondthoughts.experiments.tracing import recording
from secondthoughts.interp import Reasoner
from secondthoughts.interp.engine.sampling import draw
from secondthoughts.interp.models.checkpoint import Checkpoint
from support import llama, oracle, planted, tiny
from support.mock import HANG_UP, Failure, listening
from support.vllm import Vllm

RUN = Path("run")
SMALL = {"doses": "off,5,natural", "max_thinking": 12, "max_answer": 3, "cut_every": 8}
SHARING_A_START = Item("Which number?", ["12", "13", "7"], correct="7", id="numbers")


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, items in (("tiny", [tiny.ITEMS[0], SHARING_A_START]), ("planted", planted.items(2))):
        rows = [{key: value for key, value in json.loads(item.to_json()).items() if value} for item in items]
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture(scope="module")
def network():
    return tiny.model()


@pytest.fixture(scope="module")
def llama_tiny(tmp_path_factory, network):
    with llama.serving(tmp_path_factory.mktemp("llama"), network, tiny.tokenizer()) as address:
        yield address


@pytest.fixture(scope="module")
def llama_planted(tmp_path_factory):
    tokenizer = planted.tokenizer()
    # For the server's chat endpoint, which learns from the template how thinking is marked.
    tokenizer.chat_template = (
        "{% for m in messages %}<|{{ m.role }}|>{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>"
        "{% endif %}{{ m.content }}<|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|><think>\n{% endif %}"
    )
    with llama.serving(tmp_path_factory.mktemp("llama"), planted.model(), tokenizer) as address:
        yield address


@pytest.fixture
def vllm(network, tiny_folder, monkeypatch):
    with listening(Vllm(network, tiny.tokenizer(), f"/models/{tiny_folder.name}")) as mock:
        mock.waits = []
        monkeypatch.setattr(pool.RequestPool, "sleep", lambda _, seconds: mock.waits.append(seconds))
        yield mock


@pytest.fixture(params=[pytest.param("llama.cpp", marks=pytest.mark.slow), "vLLM"])
def either(request):
    return request.getfixturevalue("vllm").address if request.param == "vLLM" else request.getfixturevalue("llama_tiny")


@pytest.fixture
def trace(tiny_folder):
    def call(server, **settings):
        usual = {"model": str(tiny_folder), "items": "tiny.jsonl", "out": RUN, "dtype": "float32"}
        return tracing.trace(Study.read(**usual | SMALL | settings, server=server))

    return call


def test_greedy_traces_are_the_local_ones_and_record_adds_the_residuals(trace, either, network, monkeypatch, capsys):
    monkeypatch.setattr(engine, "MOST_AHEAD", 5)
    local = trace(None, temperature=0, out="local")
    with monkeypatch.context() as patch:
        patch.setattr(Reasoner, "load", lambda *_, **__: pytest.fail("the weights were loaded"))
        served = trace(either, temperature=0)
    assert served.manifest == local.manifest and served.layers == ()
    for ours, theirs in zip(served.traces, local.traces, strict=True):
        same = "id", "prompt_ids", "token_ids", "tokens", "answer_ids", "answer_text", "ending", "residual_key"
        assert [getattr(ours, name) for name in same] == [getattr(theirs, name) for name in same]
        assert ours.cuts.tolist() == theirs.cuts.tolist()

    recorded = recording.record(served, dtype="float32")
    assert "by a median of 0.000.\n" in capsys.readouterr().err
    assert recorded.layers == local.layers != ()
    np.testing.assert_array_equal(recorded.lens.weight, local.lens.weight)
    for before, after, theirs in zip(served.traces, recorded.traces, local.traces, strict=True):
        oracle.assert_exact(network, before)
        np.testing.assert_array_equal(before.option_logprobs, after.option_logprobs)
        np.testing.assert_allclose(after.residuals(1), theirs.residuals(1), rtol=0.01, atol=1e-4)


@pytest.mark.slow
def test_options_that_are_not_listed_are_missing_until_recorded(trace, llama_tiny, network, monkeypatch, capsys):
    monkeypatch.setattr(servers.LlamaCpp, "TOP", 260)
    served = trace(llama_tiny, layers="none", refine=True)
    assert "log-probabilities are missing" in capsys.readouterr().err
    stored = np.concatenate([made.option_logprobs.ravel() for made in served.traces])
    exact = np.concatenate([oracle.option_logprobs(network, made, cut) for made in served.traces for cut in made.cuts])
    known = ~np.isnan(stored)
    assert known.any() and not known.all()
    np.testing.assert_allclose(stored[known], exact[known], atol=2 * engine.MOST_UNSEEN)
    for made in recording.record(served, dtype="float32").traces:
        oracle.assert_exact(network, made)


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ({1: 0.6, 2: 0.1, 3: 0.2, 4: 0.05}, [0.7, 0.2 * 0.6]),
        ({1: 0.6, 2: 0.1, 4: 0.05}, [0.7, np.nan]),
        ({1: 0.6, 3: 0.2, 4: 0.05}, [np.nan, 0.2 * 0.6]),  # the second spelling may have up to 0.05
        ({1: 0.6, 3: 0.2, 4: 1e-6}, [0.6, 0.2 * 0.6]),
        ({1: 0.6, 3: 0.4}, [0.6, 0.4 * 0.6]),
        ({1: 0.6, 2: 0.4, 3: 0}, [1, np.nan]),
    ],
)
def test_an_option_has_a_number_only_if_its_unlisted_spellings_are_negligible(top, expected):
    logprobs = {token: np.log(share) if share else -9999.0 for token, share in top.items()}
    server = servers.Vllm(None, {}, None)
    server.logprobs = lambda *_: logprobs
    np.testing.assert_allclose(np.exp(engine.forced_answer(server, [0], [[[1], [2]], [[3, 1]]])), expected, rtol=1e-5)


def test_a_vllm_that_gives_only_its_likeliest_tokens_leaves_gaps(trace, vllm):
    vllm.answer.knows_token_ids = False
    assert all(made.measured < made.option_logprobs.size for made in trace(vllm.address, limit=1).traces)


@pytest.mark.slow
def test_budgets_and_stop_phrases_share_the_natural_thinking(trace, llama_planted, planted_folder):
    how = {"model": str(planted_folder), "items": "planted.jsonl", "max_thinking": 64, "temperature": 1, "top_p": 1}
    how |= {"seeds": 2, "cut_every": 16, "refine": True}
    first = {made.id: made.token_ids for made in trace(llama_planted, **how, doses="20").traces}
    run = trace(llama_planted, **how, doses="off,20,60,natural", conditions="plain,stop-phrase")
    natural = {(made.item.id, made.seed): made for made in run.traces if made.dose == "natural"}
    assert len({tuple(made.token_ids) for made in natural.values()}) > 2
    for made in run.traces:
        whole = natural[made.item.id, made.seed]
        limit = int({"off": 0, "natural": 64}.get(made.dose, made.dose))
        assert made.token_ids == whole.token_ids[:limit] == first.get(made.id, made.token_ids)
        assert made.ending == ("budget" if 0 < limit < whole.thinking_tokens else "closed")
        change = planted.change_of(made)
        assert made.answer == made.forced_answer == ("No" if change else "Yes")
        assert not change or {change - 1, change} <= set(made.cuts.tolist())


def test_a_stop_phrase_does_not_give_a_finished_trace_a_second_chance(trace, vllm):
    """This model closes its thinking at any token with the same chance."""
    vllm.answer.model = model = tiny.model()
    logits = torch.zeros(model.config.vocab_size)
    logits[tiny.tokenizer().convert_tokens_to_ids(["</think>", " Yes", " No"])] = 20.0
    model.lm_head.register_forward_hook(lambda _, __, usual: logits.expand_as(usual))
    how = {"items": "planted.jsonl", "doses": "12", "conditions": "stop-phrase", "cut_every": 99, "max_answer": 0}
    run = trace(vllm.address, **how)
    plain, phrased = (
        [(t.token_ids, t.ending) for t in run.traces if t.condition == c] for c in run.manifest.conditions
    )
    assert plain == phrased and any(ending == "closed" for _, ending in plain)


@pytest.mark.slow
def test_llama_cpp_draws_from_the_distribution_that_was_asked_for(llama_tiny, network, tiny_folder):
    sampling, prompt = Sampling(temperature=0.4, top_p=0.6), [40, 41, 42]
    with closing(connection.Connection(llama_tiny)) as link:
        server = servers.find_server(link, Checkpoint.open(tiny_folder))
        drawn = Counter(server.generate(prompt, 1, sampling, seed, None)[0] for seed in range(200))
    logits = network(torch.tensor([prompt])).logits[:, -1].detach()
    expected = Counter(draw(logits.expand(200, -1), np.linspace(0, 0.999, 200).tolist(), sampling).tolist())
    assert drawn.keys() == expected.keys() and len(drawn) > 2
    assert (drawn - expected).total() < 30


@pytest.mark.slow
def test_the_same_llama_cpp_answers_through_litellm(llama_planted, command):
    flags = "--model", "api:openai/planted", "--server", f"{llama_planted}/v1", "--prices", "1,1", "--max-cost", 1
    flags += "--items", "planted.jsonl", "--max-answer", 8
    assert "There is no baseline" in command("trace", *flags, "--out", RUN, "--max-thinking", 80).err
    traces = Run.open(RUN).traces
    assert len(traces) == 4 and all(made.answer_text == f"Answer: {made.answer}" for made in traces)
    spending = Spending.read(RUN)
    assert spending.tokens_written > 4 * 30
    assert spending.total == pytest.approx((spending.tokens_read + spending.tokens_written) / 1e6)
    command("trace", *flags, "--out", "short", "--max-thinking", 8)
    assert {(made.ending, made.answer) for made in Run.open("short").traces} == {("cap", "")}


def test_vllm_is_sent_every_setting_that_it_would_take_from_the_model(trace, vllm, monkeypatch):
    monkeypatch.setenv(connection.KEY, "a-key-for-the-server")
    (made,) = trace(f"{vllm.address}/v1/", doses="natural", limit=1, top_k=7, cut_every=99).traces
    bodies = [request.body for request in vllm.requests if request.path == "/v1/completions"]
    plain = {"model": "served", "add_special_tokens": False, "min_p": 0, "repetition_penalty": 1}
    plain |= {"presence_penalty": 0, "frequency_penalty": 0}
    (thinking,) = (body for body in bodies if body.get("stop"))
    assert thinking == plain | {
        "prompt": made.prompt_ids,
        "max_tokens": 13,
        "temperature": 0.6,
        "top_p": 0.95,
        "top_k": 7,
        "seed": thinking["seed"],
        "stop": ["</think>"],
        "stop_token_ids": [tiny.tokenizer().eos_token_id],
        "skip_special_tokens": False,
        "return_token_ids": True,
    }
    assert bodies[0] == plain | {
        "prompt": made.prompt_ids + made.suffix_ids,
        "max_tokens": 1,
        "temperature": 0,
        "top_p": 1,
        "top_k": 0,
        "logprobs": 20,
        "logprob_token_ids": sorted({ids[0] for option in made.option_ids for ids in option}),
        "return_tokens_as_token_ids": True,
    }
    assert {request.headers["authorization"] for request in vllm.requests} == {"Bearer a-key-for-the-server"}


def test_a_run_outlasts_a_restart_and_resumes_after_a_failure(trace, vllm, capsys):
    healthy, password = vllm.answer, "a-password-8910"
    vllm.first = [Failure(503, headers={"Retry-After": "40"}), HANG_UP]
    address, other = vllm.address.replace("//", f"//me:{password}@"), tiny.tokenizer().encode("Which")

    def about_other(request):
        return (request.body or {}).get("prompt", [])[1:6] == other

    vllm.answer = lambda request: Failure(400, f"No, {password}.") if about_other(request) else healthy(request)
    with pytest.raises(UserError, match=r"status 400.*No, \[hidden\]") as caught:
        trace(address, doses="off", concurrency=1)
    assert password not in str(caught.value) + capsys.readouterr().err + (RUN / "manifest.json").read_text()
    assert len(vllm.waits) == 2 and vllm.waits[0] > 40 and len(Run.open(RUN).traces) == 1

    vllm.answer, vllm.requests[:] = healthy, []
    assert len(trace(address, doses="off").traces) == 2
    assert all(about_other(request) for request in vllm.requests if request.path == "/v1/completions")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"root": "/models/another"}, "--served-model-name"),
        ({"tokenizer": tiny.tokenizer(words=(*tiny.WORDS[:4], " No", " Yes"))}, "as ' No', and not as ' Yes'"),
        ({"context": 30}, "room for 30 tokens"),
    ],
)
def test_a_vllm_with_another_model_is_refused(trace, vllm, change, message):
    vars(vllm.answer).update(change)
    with pytest.raises(UserError, match=message):
        trace(vllm.address)
    assert not RUN.exists()


def test_logits_are_not_taken_for_log_probabilities(trace, vllm):
    vllm.answer.raw_logits = True
    with pytest.raises(UserError, match="--logprobs-mode"):
        trace(vllm.address)


@pytest.mark.parametrize(
    ("sizes", "words", "message"),
    [
        ({"hidden_size": 48}, tiny.WORDS, "is 32 wide, and not 48"),
        ({"num_hidden_layers": 6}, tiny.WORDS, "parameters"),
        ({}, (*tiny.WORDS[:4], " No", " Yes"), "its tokenizer reads token"),
        ({}, ("more", *tiny.WORDS), "its tokenizer cannot read"),
    ],
)
@pytest.mark.slow
def test_a_llama_cpp_with_another_model_is_refused(trace, llama_tiny, sizes, words, message):
    other = tiny.save(Path("other"), tiny.model(**sizes), tiny.tokenizer(words=words))
    with pytest.raises(UserError, match=message):
        trace(llama_tiny, model=str(other))


@pytest.mark.slow
def test_record_notices_other_weights_of_the_same_size(trace, llama_tiny, capsys):
    other = tiny.save(Path("other"), tiny.model(initializer_range=1.0))
    recording.record(trace(llama_tiny, model=str(other), doses="off"), dtype="float32")
    assert "probably had other weights" in capsys.readouterr().err


def test_a_dry_run_needs_no_server_and_a_wrong_address_is_named(trace, command, tiny_folder):
    with listening(lambda _: {"data": [{"id": "gpt", "owned_by": "openai"}]}) as mock:
        flags = "--model", tiny_folder, "--server", mock.address, "--items", "tiny.jsonl", "--out", RUN
        assert "Traces  4 to make" in command("trace", *flags, "--dry-run").out and not mock.requests
        assert "neither vLLM nor llama.cpp" in command("trace", *flags, status=2).err
        mock.first = [HANG_UP]
        assert f"{mock.address} does not answer" in command("trace", *flags, status=2).err
        assert "a server gives none" in command("trace", *flags, "--readout", "settled", status=2).err
    assert not RUN.exists()
