"""Questions with no options, against plain forward passes."""

from functools import cache

import numpy as np
import pytest
import torch

from secondthoughts.activations import Arm, Intervention, Item, Recording, UserError
from secondthoughts.interp import Ablator, Reasoner
from secondthoughts.interp.generation.replay import plan_replays
from support import bigram, oracle, tiny

ITEM = Item("What is 3 times 4?", correct="12", id="product")
SETTINGS = {"layers": [1], "max_thinking": 20, "max_answer": 3, "cut_every": 4}


@cache
def reasoner(architecture="llama"):
    return Reasoner(tiny.box_filler(architecture), tiny.tokenizer())


@torch.inference_mode()
def greedy_box(model, trace, cut):
    ids, text, logprob = trace.prompt_ids + trace.token_ids[:cut] + trace.suffix_ids, "", 0.0
    for _ in range(32):
        best = model.model(torch.tensor([ids]), use_cache=False).logits[0, -1].log_softmax(-1).max(-1)
        ids, logprob = [*ids, best.indices.item()], logprob + best.values.item()
        if (piece := model.chat.decode(ids[-1:])) == "}":
            return (text, logprob) if text else ("", -np.inf)
        text += piece
    return "", -np.inf


def assert_as_plain_passes(model, trace):
    oracle.assert_exact(model.model, trace)
    texts, logprobs = zip(*(greedy_box(model, trace, cut) for cut in trace.cuts), strict=True)
    assert trace.forced_answers == list(texts)
    np.testing.assert_allclose([answer.logprob for answer in trace.short_answers], logprobs, atol=1e-4)


@pytest.mark.parametrize("architecture", tiny.slow_but(["llama", "mistral", "qwen3_5_text", "lfm2"], "llama"))
def test_short_answers_are_greedy_and_leave_the_thinking_alone(architecture):
    model, other = reasoner(architecture), Item("And 5 times 5, if you please?", correct="25")
    traces = list(model.trace([ITEM, other], doses=["off", 6, 13, "natural"], **SETTINGS))
    for trace in traces:
        assert_as_plain_passes(model, trace)
    assert len({answer for trace in traces for answer in trace.short_answers if answer.text}) > 3
    with_options = model.think(Item(ITEM.prompt, ["12", "7"], id=ITEM.id), **SETTINGS)
    assert with_options.token_ids == next(t.token_ids for t in traces if t.id == with_options.id)


def test_a_replay_and_a_fork_write_those_that_they_lack():
    model = reasoner()
    trace = model.think(ITEM, **SETTINGS)
    (finer,) = model.run_replays(plan_replays([trace], Recording(layers=(1,), cut_every=3)))
    assert len(finer.cuts) > len(trace.cuts)
    assert_as_plain_passes(model, finer)
    (outcome,) = Ablator(model).run([trace], [Arm(mode="fresh", start=9, stream=1, stop=18)])
    assert outcome.after.token_ids[9:] != trace.token_ids[9:18]
    assert outcome.after.forced_answers == [greedy_box(model, outcome.after, cut)[0] for cut in outcome.after.cuts]


def test_the_answer_position_cannot_be_steered():
    zeroed = Intervention("zero", "blocks.1.hook_mlp_out", span="answer")
    with pytest.raises(UserError, match="no one position"):
        reasoner().think(ITEM, interventions=zeroed, **SETTINGS)
    with pytest.raises(UserError, match="no one position"):
        list(Ablator(reasoner()).run([reasoner().think(ITEM, **SETTINGS)], [zeroed]))


def halving():
    follows = {"<think>": "Hm", "\n": "Hm", "Hm": "</think>", "</think>": "Half", "Half": "<|end|>"}
    return bigram.reasoner(follows | {"{": {"0.5": 0.7, "1/2": 0.1, "2": 0.2}, "0.5": "}", "1/2": "}", "2": "}"})


def test_another_spelling_of_the_correct_answer_counts():
    trace = halving().think("Halve 1.", correct="1/2", max_thinking=8)
    assert (trace.answer_text, trace.answer, trace.coded_by) == ("Half", "1/2", "model")
    assert set(trace.forced_answers) == {"1/2"} and trace.settled_at == 0
    np.testing.assert_allclose(trace.log_odds, np.log(0.7 / 0.3), atol=1e-3)
    wrong = halving().think("Halve 4.", correct="2", max_thinking=8)
    assert wrong.answer == wrong.forced_answer == "0.5"
    np.testing.assert_allclose(wrong.log_odds, np.log(0.2 / 0.8), atol=1e-3)


def test_a_bare_question_has_yes_and_no_only_if_it_names_them():
    trace = halving().think("Halve 1.", max_thinking=8)
    assert (trace.item.options, trace.answer, trace.forced_answer, trace.has_curve) == ((), "0.5", "0.5", False)
    assert "'0.5' at first" in repr(trace) and "Hm" in trace._repr_html_()
    assert halving().think("Is it odd? Answer yes or no.", max_thinking=8).item.options == ("Yes", "No")
