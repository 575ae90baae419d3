"""Both engines against plain forward passes."""

import copy
from itertools import product

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from secondthoughts.activations import Recording, UserError
from secondthoughts.interp import Reasoner
from secondthoughts.interp.engine import PackedEngine, PaddedEngine
from secondthoughts.interp.engine.cpu import rowwise
from secondthoughts.interp.generation.replay import plan_replays
from secondthoughts.interp.models.lens import read_lens
from support import kernels, oracle, tiny

SETTINGS = {"layers": "all", "max_thinking": 30, "max_answer": 3, "cut_every": 13, "batch_size": 4}
CASES = list(product(tiny.PACKED, ["cpu", "tiles"]))
DOSES = ["off", "empty", 7, "natural"]
MORE_LAYERS, MORE_CUTS = Recording(layers=(0, 1), cut_every=13), Recording(layers=(2,), cut_every=5)


def traces_of(reasoner, doses=DOSES, **settings):
    return sorted(reasoner.trace(tiny.ITEMS, doses=doses, **SETTINGS | settings), key=lambda trace: trace.id)


@pytest.mark.parametrize(
    "case",
    tiny.slow_but(CASES, ("llama", "cpu"), ("gpt_oss", "tiles")),
    ids="-".join,
)
def test_the_packed_engine_matches_plain_passes(case, monkeypatch):
    architecture, attention = case
    if attention == "tiles":
        monkeypatch.setattr(rowwise, "suits", lambda _: False)
    model = tiny.model(architecture)
    reasoner = Reasoner(model, tiny.tokenizer())
    assert isinstance(reasoner.engine, PackedEngine), reasoner.why_slower
    traces = traces_of(reasoner)
    assert len(traces) == len(tiny.ITEMS) * len(DOSES)
    assert any(trace.ending == "budget" and len(trace.prompt_ids) > tiny.WINDOW for trace in traces)
    for trace in traces:
        assert trace.layers == (0, 1, 2)
        oracle.assert_exact(model, trace)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [*tiny.PACKED, *tiny.HYBRID])
def test_the_cuda_kernels_match_plain_passes(architecture, monkeypatch):
    """The job is small, since the interpreter is slow. Its prompts are longer than the windows all the same."""
    monkeypatch.setattr(kernels.module("attention"), "BUSY_ROWS", 0)
    model = tiny.model(architecture)
    reasoner = Reasoner(copy.deepcopy(model).to(kernels.DEVICE), tiny.tokenizer())
    reasoner.engine = PackedEngine(reasoner.model, kernels.module("runner").KernelRunner)
    traces = list(reasoner.trace(tiny.ITEMS[:1], seeds=2, layers="all", max_thinking=3, max_answer=0))
    assert len(traces) == 2 and len(traces[0].prompt_ids) > tiny.WINDOW
    for trace in traces:
        oracle.assert_exact(model, trace)


@pytest.mark.parametrize("architecture", tiny.slow_but(tiny.HYBRID, "qwen3_5_text"))
def test_hybrids_are_packed_and_match_plain_passes(architecture):
    """Budgets and refining go back, and the long options fork twice."""
    model = tiny.model(architecture)
    reasoner = Reasoner(model, tiny.tokenizer())
    assert reasoner.shape.recurrent_layers == 2
    assert isinstance(reasoner.engine, PackedEngine), reasoner.why_slower
    for trace in traces_of(reasoner, ["off", 7, "natural"], refine=True):
        oracle.assert_exact(model, trace)
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.slow
@pytest.mark.parametrize("architecture", tiny.PADDED)
def test_other_recurrent_layers_take_the_padded_engine_and_match_plain_passes(architecture):
    model = tiny.model(architecture)
    reasoner = Reasoner(model, tiny.tokenizer())
    assert isinstance(reasoner.engine, PaddedEngine) and "recurrent layers" in reasoner.why_slower
    for trace in traces_of(reasoner, ["off", 7, "natural"], refine=True, record_branch=True):
        oracle.assert_exact(model, trace)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["gpt2", "mistral", "qwen3_5_text"])
def test_both_engines_give_the_same_traces(architecture):
    """GPT-2 shows a position shifted by padding, and a sliding cache cannot be cropped."""
    reasoner = Reasoner(tiny.model(architecture), tiny.tokenizer())
    packed = traces_of(reasoner, refine=True)
    reasoner.engine = PaddedEngine(reasoner.model)
    for ours, theirs in zip(packed, traces_of(reasoner, refine=True), strict=True):
        assert (ours.token_ids, ours.answer_ids) == (theirs.token_ids, theirs.answer_ids)
        np.testing.assert_allclose(ours.option_logprobs, theirs.option_logprobs, atol=1e-4)
        np.testing.assert_allclose(ours.residuals(2), theirs.residuals(2), atol=1e-4)


def test_row_zero_is_the_last_prompt_token():
    model = tiny.model()
    for trace in traces_of(Reasoner(model, tiny.tokenizer()), record_prompt=True):
        states, length = oracle.residuals(model, trace)[1], len(trace.prompt_ids)
        np.testing.assert_allclose(trace.residuals(1, "prompt"), states[:length], atol=1e-4)
        assert np.array_equal(trace.residuals(1)[0], trace.residuals(1, "prompt")[-1])
        assert len(trace.residuals(1)) == trace.thinking_tokens + 1


@pytest.mark.parametrize("architecture", tiny.slow_but(["llama", "qwen3_5_text"], "llama"))
@pytest.mark.parametrize("recording", tiny.slow_but([MORE_LAYERS, MORE_CUTS], MORE_LAYERS))
def test_a_replay_adds_exact_layers_and_cuts(architecture, recording):
    model = tiny.model(architecture)
    reasoner = Reasoner(model, tiny.tokenizer())
    bare = {trace.id: trace for trace in traces_of(reasoner, [7, "natural"], layers="none")}
    replayed = list(reasoner.run_replays(plan_replays(list(bare.values()), recording)))
    assert {trace.id for trace in replayed} == bare.keys()
    for trace in replayed:
        assert trace.layers == recording.layers
        assert set(trace.cuts) == {*bare[trace.id].cuts, *range(0, trace.thinking_tokens, recording.cut_every)}
        oracle.assert_exact(model, trace)


@pytest.mark.parametrize("architecture", tiny.slow_but(["llama", "qwen3_5_text"], "llama"))
@pytest.mark.parametrize("replayed", tiny.slow_but([False, True], False))
def test_a_branch_reads_the_trace_and_does_not_join_it(architecture, replayed):
    model = tiny.model(architecture)
    reasoner = Reasoner(model, tiny.tokenizer())
    plain = traces_of(reasoner, [7, "natural"], layers=[1], refine=True)
    if replayed:
        recording = Recording(layers=(1,), cut_every=13, refine=True, record_branch=True)
        traces = sorted(reasoner.run_replays(plan_replays(plain, recording)), key=lambda trace: trace.id)
    else:
        traces = traces_of(reasoner, [7, "natural"], layers=[1], refine=True, record_branch=True)
    for trace, without in zip(traces, plain, strict=True):
        assert trace.token_ids == without.token_ids
        np.testing.assert_allclose(trace.option_logprobs, without.option_logprobs, atol=1e-4)
        for site, tokens in (("branch", [reasoner.chat.branch_token]), ("answer", trace.suffix_ids)):
            expected = [oracle.residuals(model, trace, trace.token_ids[:cut] + tokens)[1][-1] for cut in trace.cuts]
            np.testing.assert_allclose(trace.residuals(1, site), expected, atol=1e-4)


def test_a_model_that_packs_wrongly_falls_back():
    model = tiny.model()

    def leak(_, __, output):  # mixes neighbours outside attention, and only in a packed batch
        return output + output.roll(1, 1) * (model.config._attn_implementation != "eager")

    model.model.layers[0].mlp.register_forward_hook(leak)
    reasoner = Reasoner(model, tiny.tokenizer())
    assert isinstance(reasoner.engine, PaddedEngine)
    assert "differs from a plain forward pass" in reasoner.why_slower


@pytest.mark.parametrize("seed", tiny.slow_but(range(9), 0))
def test_rounding_in_a_deep_model_with_experts_is_told_from_a_fault(seed):
    sizes = {"num_hidden_layers": 24, "hidden_size": 64, "num_local_experts": 32, "num_experts_per_tok": 4}
    config = tiny.model("gpt_oss", **sizes, layer_types=["sliding_attention", "full_attention"] * 12).config
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    weights = dict(model.named_parameters())
    assert Reasoner(model, tiny.tokenizer()).why_slower is None
    assert all(weight is weights[name] for name, weight in model.named_parameters())

    def leak(_, __, output):
        return output + output.roll(1, 1) * (model.config._attn_implementation != "eager")

    model.model.layers[0].register_forward_hook(leak)
    assert isinstance(Reasoner(model, tiny.tokenizer()).engine, PaddedEngine)


def test_a_model_that_neither_engine_serves_is_refused():
    model = tiny.model()
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output + output.cumsum(1))
    with pytest.raises(UserError, match="cannot be traced exactly"):
        Reasoner(model, tiny.tokenizer())


def test_an_exception_leaves_the_model_as_it_was():
    model = tiny.model()
    reasoner = Reasoner(model, tiny.tokenizer())
    with model.model.layers[2].register_forward_pre_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        traces_of(reasoner)
    assert model.config._attn_implementation == "eager"
    assert not any(block._forward_hooks for block in model.model.layers)


def test_longrope_caps_a_trace_at_its_original_length():
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "original_max_position_embeddings": 64}
    model = tiny.model("phi3", original_max_position_embeddings=64, rope_parameters={"rope_type": "longrope"} | factors)
    trace = Reasoner(model, tiny.tokenizer()).think(tiny.ITEMS[0], **SETTINGS | {"max_thinking": 200})
    assert trace.ending == "cap"
    assert len(trace.prompt_ids) + trace.thinking_tokens + len(trace.suffix_ids) <= 64
    oracle.assert_exact(model, trace)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_the_lens_gives_the_models_logits_at_the_last_layer(architecture):
    model = tiny.model(architecture)
    for name, parameter in model.named_parameters():
        if name.startswith(("model.norm", "transformer.ln_f")):
            parameter.data.normal_()
    trace = Reasoner(model, tiny.tokenizer()).think(tiny.ITEMS[0], **SETTINGS)
    logits = model(torch.tensor([trace.prompt_ids + trace.token_ids])).logits[0, len(trace.prompt_ids) - 1 :]
    lens = read_lens(model, [9, 3])
    np.testing.assert_allclose(lens.logits(trace.residuals(2)), logits[:, [3, 9]].detach(), atol=1e-4)
