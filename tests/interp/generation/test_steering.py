"""Steering while the model thinks, against the same hook in TransformerLens and in nnsight."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from secondthoughts.activations import Intervention, UserError
from secondthoughts.interp import Nnsight, Reasoner, TransformerLens
from support import oracle, tiny

SITE, VECTOR = "blocks.1.hook_resid_post", np.random.default_rng(0).normal(size=32)
SETTINGS = {"layers": "all", "max_thinking": 12, "max_answer": 0, "temperature": 0}


@cache
def reasoner():
    model = Reasoner(tiny.model(), tiny.tokenizer())
    model.model.lm_head.weight.data[[*model.chat.stop_ids, *model.chat.encode("</think>")]] = 0
    return model


def bend(values):
    return values.tanh() + torch.tensor(VECTOR, dtype=torch.float32)


def by_transformer_lens(ids, start):
    def hook(values, hook):
        return torch.cat([values[:, :start], bend(values[:, start:])], dim=1)

    return TransformerLens(reasoner()).wrapped.run_with_hooks(ids, fwd_hooks=[(SITE, hook)])


def by_nnsight(ids, start):
    wrapped = Nnsight(reasoner()).wrapped
    with wrapped.trace(ids):
        values = wrapped.model.layers[1].output
        wrapped.model.layers[1].output = torch.cat([values[:, :start], bend(values[:, start:])], dim=1)
        logits = wrapped.output.logits.save()
    return logits  # noqa: RET504  (nnsight runs the block later, and cannot return from it)


@pytest.mark.parametrize("hooked", tiny.slow_but([by_transformer_lens, by_nnsight], by_nnsight))
def test_a_function_acts_as_the_same_hook_does(hooked):
    model = reasoner()
    plain, trace = (model.think(tiny.ITEMS[0], interventions=given, **SETTINGS) for given in ((), (SITE, bend)))
    assert trace.is_steered and not plain.is_steered and trace.token_ids != plain.token_ids
    start = len(trace.prompt_ids)
    with torch.no_grad():
        logits = hooked(torch.tensor([trace.prompt_ids + trace.token_ids]), start)[0, start - 1 :]
        ours = model.model.lm_head(model.model.model.norm(torch.from_numpy(trace.residuals(2))))
    assert logits[:-1].argmax(-1).tolist() == trace.token_ids
    np.testing.assert_allclose(ours, logits, atol=1e-4)


@pytest.mark.parametrize("span", ["trace", "prompt", "3:7", "answer"])
def test_an_intervention_acts_as_in_a_replay_whatever_shares_the_batch(span):
    model, added = reasoner(), Intervention("add", SITE, direction=VECTOR, strength=0.5, span=span)
    traces = list(model.trace(tiny.ITEMS, interventions=[added], **SETTINGS))
    trace = next(each for each in traces if each.item == tiny.ITEMS[0])
    oracle.assert_same(trace, model.think(tiny.ITEMS[0], interventions=added, **SETTINGS))
    unmarked = replace(trace, residual_key="")
    (replayed,) = Nnsight(model).replay(unmarked, added, layers="all")
    np.testing.assert_allclose(replayed.after.option_logprobs, trace.option_logprobs, atol=1e-4)
    assert np.abs(oracle.option_logprobs(model.model, trace, 12) - trace.option_logprobs[-1]).max() > 1e-3


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (f"add {SITE} direction=reading", "fitted or scaled on stored traces"),
        (f"erase {SITE}", "needs stored traces"),
        ("zero blocks.9.hook_mlp_out", "no layer 9"),
        (Intervention("add", SITE, direction=[1.0, 2.0]), "has 2 numbers"),
        ((SITE, lambda values: None), "must return a tensor"),
    ],
)
def test_what_cannot_steer_is_refused(given, complaint):
    with pytest.raises(UserError, match=complaint):
        reasoner().think(tiny.ITEMS[0], interventions=given, **SETTINGS)
